//! Thousands of calls under random faults. The ledger must end with exactly the known spend.
//!
//! The seed fixes the mix of calls and faults; threads and sockets still vary their order.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use cycles_runtime::testing::Operation::{Commit, Event, Release, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Client, current, cycles};
use cycles_tests::{Inspect, Served, error_reply, ms, quick, secs};
use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const CALLS_A_LIFE: u64 = 250;

#[derive(Clone, Copy)]
struct Plan {
    recorded: Option<u64>,
    /// The body fails without one.
    actual: Option<u64>,
    /// The call is dropped after this many polls.
    polls: u32,
    expire_holds: bool,
}

#[cycles(estimate = 10, actual = |spent| *spent, unit = "tokens")]
async fn call(plan: Plan, known: &AtomicU64, kit: &TestKit) -> anyhow::Result<u64> {
    tokio::task::yield_now().await;
    if let Some(spent) = plan.recorded {
        current().unwrap().add_spend(spent);
        known.store(spent, Ordering::SeqCst);
    }
    tokio::task::yield_now().await;
    if plan.expire_holds {
        kit.advance(secs(70));
    }
    let actual = plan.actual.ok_or_else(|| anyhow::anyhow!("failed"))?;
    known.store(actual, Ordering::SeqCst);
    Ok(actual)
}

/// Gives the spend that the call came to know.
async fn run(plan: Plan, client: &Client, kit: &TestKit) -> u64 {
    let known = AtomicU64::new(0);
    let (mut call, mut polls) = (Box::pin(client.scope(call(plan, &known, kit))), 0);
    std::future::poll_fn(|cx| {
        polls += 1;
        if call.as_mut().poll(cx).is_ready() || polls >= plan.polls {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    drop(call);
    known.into_inner()
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test]
async fn under_random_faults_the_ledger_ends_with_exactly_the_known_spend() {
    let (calls, seed) = (setting("CHAOS_CALLS", 3_000), setting("CHAOS_SEED", 1));
    let (served, mut rng) = (Served::new(1 << 40), StdRng::seed_from_u64(seed));
    let faults = Arc::new(Mutex::new(StdRng::seed_from_u64(!seed)));
    let mut known = 0;
    for life in 0..calls / CALLS_A_LIFE {
        let faults = Arc::clone(&faults);
        served.kit.intercept(move |_| match faults.lock().unwrap().random_range(0..30) {
            0..2 => Some(Fault::lose_request()),
            2..4 => Some(Fault::lose_reply()),
            4 => Some(error_reply(503, "INTERNAL_ERROR")),
            5 => Some(Fault::throttle(0)),
            6 => Some(Fault::edit_reply(|reply| *reply = "garbled".into())),
            7 => Some(Fault::delay(ms(3))),
            _ => None,
        });
        let client = quick(served.journaled()).retry_max_attempts(life % 3).build().unwrap();
        let plans = (0..CALLS_A_LIFE).map(|_| Plan {
            recorded: rng.random_bool(0.5).then(|| rng.random_range(1..20)),
            actual: rng.random_bool(0.7).then(|| rng.random_range(1..20)),
            polls: if rng.random_bool(0.4) { rng.random_range(1..6) } else { u32::MAX },
            expire_holds: rng.random_bool(0.01),
        });
        let spends =
            stream::iter(plans).map(|plan| run(plan, &client, &served.kit)).buffer_unordered(16);
        known += spends.collect::<Vec<_>>().await.iter().sum::<u64>();
        // A restart: what has not landed is left in the journal for the next client.
        client.shutdown(ms(0)).await;
    }
    served.kit.intercept(|_| None);
    let last = quick(served.journaled()).build().unwrap();
    assert!(last.flush(secs(300)).await.is_settled());

    // A reserve that got no answer twice may have left a hold whose id nobody knows, and a
    // release is not journaled. Only expiry ends those.
    let (_, stranded) = served.kit.spent_and_held().await;
    assert!(stranded / 10 < calls / 20, "{stranded}");
    served.kit.advance(secs(70));
    assert_eq!(served.kit.spent_and_held().await, (known, 0), "seed {seed}");
    assert_eq!(
        cycles_tests::records_under(served.dir.path()).len() + served.files("unresolved").len(),
        0
    );
    let counts =
        [Reserve, Commit, Event, Release].map(|operation| served.kit.sent(operation).len());
    assert!(counts.iter().all(|&count| count > 0));
    println!(
        "{calls} calls spent {known} tokens; reserves, commits, events, releases sent: {counts:?}"
    );
}
