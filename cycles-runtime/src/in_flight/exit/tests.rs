use std::sync::mpsc;

use super::*;
use crate::authority::http::ApiKey;
use crate::journal::{Durability, Journal, Owner};
use crate::occurrence::Reporter;

fn gave_up(shared: &Shared) -> Option<Instant> {
    *lock(&shared.gave_up)
}

#[test]
fn a_wait_that_runs_out_is_not_repeated_until_later() {
    let Exit { shared, .. } = Exit::new(Tracker::default(), None, |_| true);
    let long_ago = Instant::now().checked_sub(NO_WAIT_FOR);
    *lock(&shared.gave_up) = long_ago;
    shared.wait();
    let first = gave_up(&shared);
    assert!(first > long_ago);
    shared.wait();
    assert_eq!(gave_up(&shared), first);
}

#[test]
fn it_waits_for_the_journals_thread_only_while_that_is_busy() {
    let ((unstick, stuck), mut reporter) = (mpsc::channel::<()>(), Reporter::default());
    let stuck = Mutex::new(stuck);
    reporter.add(move |_| lock(&stuck).recv().unwrap_or_default());
    let writer = Writer::start(Durability::ProcessCrash, reporter).unwrap();
    let Exit { shared, .. } = Exit::new(Tracker::default(), Some(writer.clone()), |_| false);
    shared.wait();
    assert_eq!(gave_up(&shared), None);

    // The thread reports that it cannot use this directory, and blocks in the observer.
    let owner = Owner::new(None, &ApiKey::new("key").unwrap());
    Journal::new(writer, "\0".into(), "", owner).remove("id");
    shared.wait();
    assert!(gave_up(&shared).is_some());
    drop(unstick);
}

#[tokio::test]
async fn a_client_that_ends_before_its_runtime_does_not_block_it() {
    let exit = Exit::new(Tracker::default(), None, |_| true);
    let shared = Arc::clone(&exit.shared);
    exit.guard();
    drop(exit);
    while Arc::strong_count(&shared) > 1 {
        tokio::task::yield_now().await;
    }
    assert_eq!(gave_up(&shared), None);
}
