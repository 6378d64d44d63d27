//! Plain functions, which block their thread and need no runtime.

use std::sync::{Arc, OnceLock, mpsc};

use cycles_runtime::testing::Operation::{Commit, Extend, Reserve};
use cycles_runtime::testing::{Fault, Gate, TestKit};
use cycles_runtime::{Client, Context, Error, ErrorKind, RunLimits, current, cycles};
use cycles_tests::{Inspect, PATIENCE, Served, ms, on_file, tokens};

use crate::process::{finish, served_worker};

#[cycles(estimate = 10, actual = spent, unit = "tokens")]
fn spend(spent: u64) -> Result<(), Error> {
    Ok(())
}

/// Blocks until `future` is done.
fn wait(future: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future);
}

#[test]
fn its_hold_is_kept_alive_and_can_grow_while_the_body_blocks() {
    #[cycles(estimate = 10, unit = "tokens", ttl = "2s")]
    fn slow(kit: &TestKit) -> Result<(), Error> {
        wait(kit.wait_for(Extend, 1));
        current().unwrap().grow_blocking(5)
    }
    let served = Served::new(100);
    served.client().scope_blocking(|| slow(&served.kit)).unwrap();
    assert_eq!(served.kit.charges().iter().sum::<u64>(), 15);
}

#[test]
fn its_spend_is_journaled_through_an_outage_and_a_flush_settles_it() {
    let served = Served::new(100);
    let client = served.journaled().build().unwrap();
    served.kit.intercept(|it| (it.operation == Commit).then(Fault::lose_request));
    client.scope_blocking(|| spend(7)).unwrap();
    assert_eq!((served.records().len(), client.flush_blocking(ms(0)).pending), (1, 1));
    served.kit.intercept(|_| None);
    assert!(client.shutdown_blocking(PATIENCE).is_settled());
    assert_eq!(served.kit.charges(), [7]);
    assert_eq!(client.scope_blocking(|| spend(1)).unwrap_err().kind(), ErrorKind::ShutDown);
}

#[test]
fn a_program_with_no_runtime_does_not_outrun_its_spend() {
    for job in ["plain-in-background", "plain-panic"] {
        let served = Served::new(100);
        served.kit.script(Commit, Fault::delay(ms(100)));
        finish(served_worker(job, &served).env("CYCLES_JOURNAL_ENABLED", "false"));
        assert_eq!(served.kit.charges(), [7], "{job}");
    }
}

#[test]
fn it_waits_only_for_its_own_spend() {
    let (served, gate) = (Served::new(100), Gate::new());
    let client = served.server.client_builder().read_timeout(PATIENCE).build().unwrap();
    served.kit.script(Commit, Fault::hold_request(&gate));
    std::thread::scope(|threads| {
        let first = threads.spawn(|| client.scope_blocking(|| spend(1)));
        wait(served.kit.wait_for(Commit, 1));
        client.scope_blocking(|| spend(2)).unwrap();
        assert_eq!((first.is_finished(), served.kit.charges()), (false, vec![2]));
        gate.open();
    });
    assert_eq!(served.kit.charges(), [2, 1]);
}

#[test]
fn it_does_not_deadlock_on_a_runtimes_only_thread() {
    let task = async {
        let (served, dir) = (Served::new(1_000), tempfile::tempdir().unwrap());
        let kit = on_file(&dir.path().join("ledger.db"), tokens(1_000));
        kit.script(Reserve, Fault::delay(ms(1)));
        for client in [kit.client(), &served.client()] {
            // More than a task may do before tokio makes it yield.
            client.scope(async { (0..200).try_for_each(|_| spend(1)) }).await.unwrap();
            assert!(client.flush_blocking(None).is_settled());
        }
        (kit.charges().len(), served.kit.charges().len())
    };
    let (done, result) = mpsc::channel();
    std::thread::spawn(move || wait(async { done.send(task.await).unwrap() }));
    assert_eq!(result.recv_timeout(PATIENCE), Ok((200, 200)));
}

#[test]
fn in_an_observer_it_is_refused_instead_of_waiting_for_itself() {
    #[cycles(estimate = 1, shadow)]
    fn in_shadow() -> Result<(), Error> {
        Ok(())
    }
    let (served, shared) = (Served::new(100), Arc::new(OnceLock::<Client>::new()));
    let ((sender, refusal), own) = (mpsc::channel(), Arc::downgrade(&shared));
    let builder = served.server.client_builder().observer(move |seen| {
        if let cycles_runtime::Occurrence::Committed { .. } = seen {
            let shared = own.upgrade().unwrap();
            let client = shared.get().unwrap();
            assert!(client.scope_blocking(in_shadow).is_ok());
            sender.send(client.scope_blocking(|| spend(1))).unwrap();
        }
    });
    shared.get_or_init(|| builder.build().unwrap()).scope_blocking(|| spend(7)).unwrap();
    assert!(
        refusal.recv_timeout(PATIENCE).unwrap().unwrap_err().to_string().contains("another thread")
    );
}

#[test]
fn a_context_carries_the_run_and_the_call_into_other_threads() {
    #[cycles(estimate = 1, unit = "tokens")]
    fn batch() -> Result<usize, Error> {
        let context = &Context::current();
        let job = move || {
            assert!(current().is_none());
            context.enter(|| spend(2).map(|()| current().unwrap().add_spend(5)))
        };
        let results =
            std::thread::scope(|all| [(); 6].map(|()| all.spawn(job)).map(|it| it.join().unwrap()));
        Ok(results.iter().flatten().count())
    }
    let kit = TestKit::unlimited();
    assert_eq!(kit.client().run_blocking(RunLimits::new().max_steps(4), batch).unwrap(), 3);
    assert_eq!(kit.charges(), [2, 2, 2, 15]);
}

#[tokio::test]
async fn it_does_not_wait_for_good_for_a_retry_that_a_tests_runtime_cannot_make() {
    let dir = tempfile::tempdir().unwrap();
    let builder = cycles_tests::builder_with(&[tokens(100)]).read_timeout(ms(300));
    let kit = TestKit::from_builder(builder.ledger_path(dir.path().join("ledger.db"))).unwrap();
    kit.script(Commit, Fault::lose_request());
    kit.scope_blocking(|| spend(20)).unwrap();
    assert!(!kit.scope_blocking(|| spend(1)).unwrap_err().is_ceiling());
    assert!(kit.client().flush(PATIENCE).await.is_settled());
    assert_eq!(kit.charges(), [20]);
}
