//! Futures dropped at every await point, and runtimes that come and go.

use std::future::pending;
use std::pin::pin;
use std::task::Poll;

use cycles_runtime::testing::Operation::{Commit, Release, Reserve};
use cycles_runtime::testing::{Fault, Gate, TestKit};
use cycles_runtime::{Amount, Client, Error, ErrorKind, current, cycles};
use cycles_tests::{
    Inspect, PATIENCE, Served, error_reply, ms, on_both_authorities, soon, spend, tokens,
};
use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};

use crate::process::{finish, served_worker};

/// Drives `call` until `reached` resolves, and drops it there.
async fn drop_when(call: impl Future, reached: impl Future) {
    tokio::select! {
        _ = call => panic!("the call finished"),
        _ = reached => {}
    }
}

#[tokio::test]
async fn dropped_while_reserving_releases_the_hold_even_under_on_cancel_estimate() {
    #[cycles(estimate = 10, unit = "tokens", on_cancel = "estimate")]
    async fn ask() -> Result<(), Error> {
        unreachable!("it is dropped first")
    }
    on_both_authorities(&[tokens(100)], async |kit, client| {
        let gate = Gate::new();
        kit.script(Reserve, Fault::hold_reply(&gate));
        drop_when(client.scope(ask()), kit.wait_for(Reserve, 1)).await;
        gate.open();
        assert!(client.flush(PATIENCE).await.is_settled());
        assert_eq!(
            (kit.operations(), kit.spent_and_held().await),
            (vec![Reserve, Release], (0, 0))
        );
    })
    .await;
}

#[tokio::test]
async fn dropped_while_committing_still_settles_without_a_flush() {
    let served = Served::new(100);
    let client = cycles_tests::quick(served.journaled()).read_timeout(ms(300)).build().unwrap();
    served.kit.script(Commit, Fault::hang());
    drop_when(client.scope(spend(10, 7)), served.kit.wait_for(Commit, 1)).await;
    served.kit.wait_until_reported("Committed").await;
    assert_eq!(served.kit.spent_and_held().await, (7, 0));
}

#[tokio::test]
async fn dropped_after_any_number_of_polls_leaves_no_hold_and_loses_no_spend() {
    #[cycles(estimate = 10, actual = 7, unit = "tokens")]
    async fn ask(known: &std::cell::Cell<u64>) -> Result<(), Error> {
        tokio::task::yield_now().await;
        current().unwrap().add_spend(3);
        known.set(3);
        tokio::task::yield_now().await;
        known.set(7);
        Ok(())
    }
    let served = Served::new(1_000);
    let (client, mut total) = (served.journaled().build().unwrap(), 0);
    for most in 0..8 {
        let known = 0.into();
        {
            let (mut call, mut polls) = (pin!(client.scope(ask(&known))), 0);
            let polled = std::future::poll_fn(|cx| {
                polls += 1;
                let done = most == 0 || call.as_mut().poll(cx).is_ready() || polls == most;
                if done { Poll::Ready(()) } else { Poll::Pending }
            });
            soon(polled).await;
        }
        total += known.get();
        assert!(client.flush(PATIENCE).await.is_settled());
        assert_eq!(served.kit.spent_and_held().await, (total, 0), "after {most} polls");
    }
    assert!(served.kit.charges().contains(&3) && served.kit.charges().contains(&7));
}

#[cycles(estimate = 10, unit = "tokens")]
async fn stall(started: tokio::sync::oneshot::Sender<()>) -> Result<(), Error> {
    current().unwrap().add_spend(7);
    started.send(()).unwrap();
    pending().await
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// A server that takes no commits, so that whatever was journaled stays there.
fn refusing() -> (Served, Client) {
    let served = Served::new(100);
    served.kit.intercept(|request| {
        (request.operation == Commit).then(|| error_reply(503, "INTERNAL_ERROR"))
    });
    let client = served.journaled().build().unwrap();
    (served, client)
}

#[test]
fn dropped_outside_any_runtime_is_journaled_before_the_drop_returns() {
    let ((served, client), (started, has_started)) = (refusing(), tokio::sync::oneshot::channel());
    let mut call = client.scope(stall(started)).boxed();
    runtime().block_on(drop_when(&mut call, has_started));
    drop(call);
    assert_eq!(served.records()[0]["commit_body"]["actual"]["amount"], 7);
}

#[test]
fn dropped_by_a_runtime_shutting_down_is_journaled_before_it_is_gone() {
    for runtime in [runtime(), Runtime::new().unwrap()] {
        let (served, client) = refusing();
        for _ in 0..3 {
            let (started, has_started) = tokio::sync::oneshot::channel();
            runtime.spawn(client.scope(stall(started)));
            runtime.block_on(has_started).unwrap();
        }
        drop(runtime);
        assert_eq!(served.records().len(), 3);
    }
}

#[test]
fn dropped_by_a_thread_local_destructor_does_not_panic() {
    thread_local!(static KEPT: std::cell::Cell<Option<cycles_runtime::Guard>> = const { std::cell::Cell::new(None) });
    let (served, client) = refusing();
    let thread = std::thread::spawn(move || {
        KEPT.set(None);
        let guard = runtime().block_on(client.reserve(Amount::tokens(10)).into_future()).unwrap();
        guard.call().add_spend(7);
        KEPT.set(Some(guard));
    });
    thread.join().unwrap();
    assert_eq!(served.records().len(), 1);
}

#[test]
fn a_program_that_ends_right_after_a_drop_loses_nothing() {
    for job in ["cancel-and-exit", "exit-while-running"] {
        for journal in ["true", "false"] {
            let served = Served::new(100);
            finish(served_worker(job, &served).env("CYCLES_JOURNAL_ENABLED", journal));
            finish(served_worker("flush", &served).env("CYCLES_JOURNAL_ENABLED", journal));
            assert_eq!(served.kit.charges(), [7], "{job}, journal {journal}");
        }
    }
}

#[test]
fn a_program_that_ends_normally_leaves_no_record() {
    let served = Served::new(100);
    finish(&mut served_worker("spend", &served));
    assert_eq!((served.kit.charges(), served.records()), (vec![7], vec![]));
}

#[test]
fn one_client_serves_runtime_after_runtime_from_before_the_first() {
    let served = Served::new(100);
    let embedded = Client::builder().tenant("test").budget(tokens(100)).build().unwrap();
    for client in [served.journaled().build().unwrap(), embedded] {
        let idle = runtime();
        idle.block_on(client.scope(spend(10, 7))).unwrap();
        for _ in 0..3 {
            runtime().block_on(client.scope(spend(10, 7))).unwrap();
        }
        assert!(runtime().block_on(client.status()).line().contains("left: 72 tokens"));
    }
    assert_eq!(served.kit.sent(Reserve).len(), 4);
}

#[tokio::test]
async fn shutdown_refuses_new_calls_and_waits_for_running_ones_and_releases() {
    let served = Served::new(100);
    let (client, gate) = (served.client(), Gate::new());
    served.kit.script(Release, Fault::hold_request(&gate));
    let running = client.reserve(Amount::tokens(10)).await.unwrap();
    drop(client.reserve(Amount::tokens(10)).await.unwrap());

    let left = client.shutdown(ms(20)).await;
    assert_eq!((left.calls_in_flight, left.releases, left.is_settled()), (1, 1, false));
    assert_eq!(client.scope(spend(1, 1)).await.unwrap_err().kind(), ErrorKind::ShutDown);

    served.kit.script(Commit, Fault::lose_request());
    let (left, ()) = tokio::join!(client.shutdown(PATIENCE), async {
        gate.open();
        served.kit.wait_until_reported("Released").await;
        running.commit(7).await;
    });
    assert_eq!(left, cycles_runtime::FlushReport::default());
    assert_eq!(served.kit.spent_and_held().await, (7, 0));
}

#[tokio::test]
async fn a_short_call_costs_no_task_and_no_extend() {
    let kit = TestKit::unlimited();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let guards = futures_util::future::try_join_all(
        (0..50).map(|_| kit.client().reserve(Amount::tokens(1)).into_future()),
    );
    let guards = guards.await.unwrap();
    tokio::task::yield_now().await;
    assert_eq!(tasks(), before);
    drop(guards);
    assert_eq!(kit.requests().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_that_runs_out_of_time_on_a_running_call_is_not_settled() {
    let kit = TestKit::unlimited();
    let running = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    assert!(!kit.client().shutdown(ms(20)).await.is_settled());
    running.commit(7).await;
    assert!(kit.client().shutdown(ms(20)).await.is_settled());
}
