use futures_util::future::join_all;
use tokio::time::sleep;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(5);
const LATENCY: Duration = Duration::from_millis(200);

/// Makes one request, and returns when its response arrived.
async fn request(turns: &Turns, priority: Priority) -> Result<Instant, NoTurn> {
    let deadline = Instant::now() + TIMEOUT;
    let mut turn = turns.take(priority, deadline, TIMEOUT).await?;
    sleep(LATENCY).await;
    assert!(Instant::now() <= deadline, "a request was sent that could not finish in time");
    turn.answered_after(LATENCY);
    Ok(Instant::now())
}

#[tokio::test(start_paused = true)]
async fn at_three_times_capacity_every_turn_goes_to_a_call_that_finishes() {
    // Eight turns of 200 ms carry 20 calls a second, of two requests each.
    let (turns, began) = (&Turns::new(8), Instant::now());
    let call = async |n: u32| {
        sleep(Duration::from_secs(1) * n / 60).await;
        request(turns, Priority::Starting).await?;
        Ok(request(turns, Priority::Finishing).await.expect("a settlement was shed"))
    };
    let ends: Vec<Result<Instant, NoTurn>> = join_all((0..60 * 30).map(call)).await;
    let steady = began + Duration::from_secs(10)..began + Duration::from_secs(30);
    let finished = ends.iter().flatten().filter(|at| steady.contains(at)).count();
    assert!((392..=408).contains(&finished), "{finished}");
    assert!(!ends.contains(&Err(NoTurn::Unanswered)) && ends.contains(&Err(NoTurn::Overloaded)));
    assert_eq!(lock(&turns.0).free, 8);
}

#[tokio::test(start_paused = true)]
async fn a_queue_behind_a_silent_server_is_not_called_overload() {
    let turns = Turns::new(1);
    let _hung = turns.take(Priority::Starting, Instant::now() + TIMEOUT, TIMEOUT).await;
    assert_eq!(request(&turns, Priority::Starting).await, Err(NoTurn::Unanswered));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_dropped_as_it_is_woken_passes_its_turn_on() {
    let turns = Turns::new(1);
    let first = turns.take(Priority::Starting, Instant::now() + TIMEOUT, TIMEOUT).await;
    let mut second = Box::pin(request(&turns, Priority::Starting));
    assert!(futures_util::FutureExt::now_or_never(&mut second).is_none());
    drop(first);
    drop(second);
    assert_eq!(lock(&turns.0).free, 1);
}
