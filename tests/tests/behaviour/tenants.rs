//! Many tenants and many clients in one process, none of which holds up another.

use std::sync::{Mutex, mpsc};

use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Client, Occurrence};
use cycles_tests::{PATIENCE, Served, soon, spend, tokens};

use crate::process::{Running, finish, worker};

#[tokio::test]
async fn only_so_many_tenants_have_a_log_open_and_the_others_are_journaled_all_the_same() {
    let served = Served::of(TestKit::unlimited());
    let client = served.journaled().retry_enabled(false).read_timeout(PATIENCE).build().unwrap();
    served.kit.intercept(|it| it.body["actual"].is_object().then(Fault::lose_request));
    let tenants = (0..40).map(|n| client.for_tenant(&format!("t{n}"), "key").unwrap());
    futures_util::future::try_join_all(tenants.map(|it| it.scope(spend(1, 1)))).await.unwrap();
    assert!(served.files("wal").len() <= 32);
    assert_eq!(served.records().len(), 40);
}

#[tokio::test]
async fn a_slow_observer_stalls_only_its_own_client() {
    let served = Served::new(100);
    let (unstick, stuck) = mpsc::channel::<()>();
    let (entered, has_entered) = tokio::sync::oneshot::channel();
    let state = Mutex::new((Some(entered), stuck));
    let slow = served.server.client_builder().observer(move |seen| {
        if let (Occurrence::Committed { .. }, (entered, stuck)) =
            (seen, &mut *state.lock().unwrap())
        {
            entered.take().unwrap().send(()).unwrap();
            stuck.recv().unwrap_or_default();
        }
    });
    let stalled = tokio::spawn(slow.build().unwrap().scope(spend(1, 1)));
    has_entered.await.unwrap();
    let plain = Client::builder().tenant("test").base_url(served.server.url()).api_key("key");
    for other in [served.client(), plain.journal_enabled(false).build().unwrap()] {
        soon(other.scope(spend(1, 1))).await.unwrap();
    }
    drop(unstick);
    stalled.await.unwrap().unwrap();
}

fn home(settings: &str) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let budget = "[[budget]]\nscope = 'tenant:test'\nlimit = '100 tokens'";
    std::fs::write(
        dir.path().join("cycles.toml"),
        format!("tenant = 'test'\n{settings}\n{budget}"),
    )
    .unwrap();
    dir
}

#[test]
fn loading_the_default_client_does_not_block_a_worker_on_a_locked_file() {
    let dir = home("ledger.path = 'ledger.db'");
    let path = dir.path().join("ledger.db");
    let other = rusqlite::Connection::open(&path).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let mut running = Running::start(&mut worker("spend-beside-other-work", dir.path()));
    assert_eq!(running.line(), "other work");
    drop(other);
    assert_eq!(running.line(), "7");
    Client::builder().ledger_path(path).budget(tokens(100)).build().unwrap();
}

#[test]
fn a_subscriber_may_ask_for_the_default_client_while_it_loads() {
    let dir = home("journal.sync = false");
    let said = finish(&mut worker("spend-with-curious-subscriber", dir.path()));
    assert_eq!(said, "the subscriber found a client\n7\n");
}
