//! Faults that the simulation found, and whose order of events no test of a real client can force.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::process::journal_id;
use crate::authority::{Authority, Capabilities, Group, Unconfigured};
use crate::journal::{Page, Record};
use crate::protocol::Unit;
use crate::protocol::trace::Trace;
use crate::random::Generator;
use crate::settlement::Settle;
use crate::settlement::core::{Config, Core, Input, Job, JobId, RetryPolicy, Task};
use crate::time::Now;

#[test]
fn a_calls_own_record_in_the_first_listing_still_goes_before_new_calls() {
    let (second, now) = (Duration::from_secs(1), Now { instant: Instant::now(), unix_ms: 0 });
    let policy = RetryPolicy {
        enabled: true,
        max_attempts: 1,
        initial_delay: second,
        multiplier: 1.0,
        max_delay: second,
    };
    let mut core =
        Core::new(Config { policy, timeout: second, max_requests: 1 }, Generator::seeded(0), now);
    let (journal, record) = (journal_id(0), Record::sample("id"));
    let authority: Arc<dyn Authority> = Arc::new(Unconfigured);
    let task = Task::Spend(record.clone());
    let job = Job::new(
        JobId::Call(1),
        task,
        Arc::clone(&authority),
        Trace::from_random(1),
        Some(journal.clone()),
        None,
    );
    for input in [
        Input::Serve(journal.clone(), authority),
        Input::Settle(job, Settle::Await, Capabilities::SERVER),
        Input::Found(journal.clone(), record.clone()),
        Input::Opened(journal.clone()),
        // A scan leaves out the records that its process is settling.
        Input::Page(journal, Some(Page::default())),
    ] {
        core.handle(now, input);
    }
    assert!(core.is_behind(|| Group::of(&record.subject().unwrap(), Unit::Tokens)));
}
