//! Tests for bugs that the simulation found, whose order of events a real client cannot be made to
//! follow.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::process::journal_id;
use crate::authority::{Capabilities, Group, Unconfigured};
use crate::error::ErrorKind;
use crate::journal::{Page, Record};
use crate::protocol::trace::Trace;
use crate::protocol::{Action, Amount, ReservationCreateRequest, Subject, Unit};
use crate::random::Generator;
use crate::settlement::Settle;
use crate::settlement::core::{
    Config, Core, Effect, Input, Job, JobId, ProbeTarget, RetryPolicy, Task, Waiter, WaiterId,
};
use crate::time::Now;

const SECOND: Duration = Duration::from_secs(1);

/// Feeds the inputs to a new core, one second apart. Returns the core and all its effects.
fn core_after(inputs: impl IntoIterator<Item = Input>) -> (Core, Vec<Effect>) {
    let policy = RetryPolicy {
        enabled: true,
        max_attempts: 1,
        initial_delay: SECOND,
        multiplier: 1.0,
        max_delay: SECOND,
    };
    let config = Config { policy, timeout: SECOND, max_requests: 1 };
    let mut now = Now { instant: Instant::now(), unix_ms: 0 };
    let (mut core, mut effects) = (Core::new(config, Generator::seeded(0), now), Vec::new());
    for input in inputs {
        now.instant += SECOND;
        effects.extend(core.handle(now, input));
    }
    (core, effects)
}

fn group_of(record: &Record) -> Group {
    Group::of(&record.subject().unwrap(), Unit::Tokens)
}

#[test]
fn a_calls_own_record_in_the_first_listing_still_goes_before_new_calls() {
    let (record, trace) = (Record::sample("id"), Trace::from_random(1));
    let task = Task::Spend(record.clone());
    let job =
        Job::new(JobId::Call(1), task, Arc::new(Unconfigured), trace, Some(journal_id(0)), None);
    let (core, _) = core_after([
        Input::Serve(journal_id(0), Arc::new(Unconfigured)),
        Input::Settle(job, Settle::Await, Capabilities::SERVER),
        Input::Found(journal_id(0), record.clone()),
        Input::Opened(journal_id(0)),
        // A scan leaves out the records that its process is settling.
        Input::Page(journal_id(0), Some(Page::default())),
    ]);
    assert!(core.is_behind(|| group_of(&record)));
}

#[test]
fn no_call_waits_for_spend_that_a_closed_client_leaves_in_the_journal() {
    let record = Record::sample("id");
    let request =
        ReservationCreateRequest::new(Subject::new(), Action::unknown(), Amount::tokens(1));
    let target = ProbeTarget { authority: Arc::new(Unconfigured), request: request.into() };
    let (core, effects) = core_after([
        Input::Serve(journal_id(0), Arc::new(Unconfigured)),
        Input::Found(journal_id(0), record.clone()),
        Input::Waiting(group_of(&record), WaiterId(1), Waiter { target, saw_expired_holds: false }),
        Input::Close,
        Input::Tick,
    ]);
    let is_refusal = |effect: &Effect| matches!(effect, Effect::Wake(_, Err(error)) if error.kind() == ErrorKind::ShutDown);
    assert!(effects.iter().any(is_refusal));
    assert_eq!(core.next_tick(), None);
}

#[test]
fn spend_that_a_scan_did_not_reach_before_its_client_closed_still_counts() {
    let record = Record::sample("id");
    let (core, _) = core_after([
        Input::Serve(journal_id(0), Arc::new(Unconfigured)),
        Input::Found(journal_id(0), record.clone()),
        Input::Opened(journal_id(0)),
        Input::Close,
        Input::Page(journal_id(0), Some(Page { rest: Some(vec!["id".into()]), ..Page::default() })),
    ]);
    assert!(core.is_behind(|| group_of(&record)));
}
