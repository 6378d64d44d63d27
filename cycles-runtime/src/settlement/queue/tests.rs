use super::*;
use crate::authority::Unconfigured;
use crate::executor::Executor;
use crate::journal::Record;
use crate::occurrence::Reporter;
use crate::protocol::trace::Trace;
use crate::protocol::{Action, Amount, ReleaseRequest, ReservationCreateRequest, Subject};
use crate::settlement::{Delivery, Phase, RetryPolicy, Route, Tracker};

const HOUR: Duration = Duration::from_secs(3_600);

fn settler() -> Arc<Settler> {
    let policy = RetryPolicy {
        enabled: false,
        max_attempts: 0,
        initial_delay: HOUR,
        multiplier: 1.0,
        max_delay: HOUR,
    };
    Settler::start(&Executor::shared().unwrap(), &Reporter::default(), policy, HOUR, 1, None)
}

fn job(task: Task) -> Job {
    let route = Route { authority: Arc::new(Unconfigured), outbox: None };
    let tracked = Tracker::default().live(Phase::Running);
    Job::new(Delivery::new(route, Trace::fresh(), tracked), task)
}

fn spend(kept: Kept) -> Job {
    Job { kept, ..job(Task::Spend(Record::sample("id"))) }
}

fn release() -> Job {
    let reserve =
        ReservationCreateRequest::new(Subject::new(), Action::unknown(), Amount::tokens(1));
    job(Task::Release {
        id: "id".into(),
        body: ReleaseRequest::new("").into(),
        reserve: reserve.into(),
    })
}

fn fill(settler: &Settler, length: usize, job: impl Fn() -> Job) {
    while settler.queued() < length {
        lock(&settler.queue).push(Box::new(job()), Stage::Resting, Instant::now() + HOUR);
    }
}

#[test]
fn a_long_queue_turns_away_resting_jobs_then_retries_but_never_an_only_copy() {
    let settler = settler();
    for (length, rests, retries) in [
        (ROOM_TO_REST - 1, true, true),
        (ROOM_TO_REST, false, true),
        (ROOM_TO_RETRY - 1, false, true),
        (ROOM_TO_RETRY, false, false),
    ] {
        fill(&settler, length, release);
        let room = |job| [Stage::Resting, Stage::Retrying].map(|at| settler.has_room_for(&job, at));
        assert_eq!(
            [spend(Kept::InJournal), release(), spend(Kept::InMemory)].map(room),
            [[rests, retries], [rests, retries], [true, true]],
            "{length}"
        );
    }
}

#[test]
fn only_spend_that_no_journal_holds_counts_towards_refusing_calls() {
    let settler = settler();
    fill(&settler, MOST_QUEUED - 1, || spend(Kept::InMemory));
    fill(&settler, MOST_QUEUED, || spend(Kept::InJournal));
    assert!(settler.admit().is_ok());
    fill(&settler, MOST_QUEUED + 1, || spend(Kept::InMemory));
    assert_eq!(settler.admit().unwrap_err().kind(), ErrorKind::Unreachable);
}

#[test]
fn retries_are_spaced_out_only_for_a_while_after_a_live_call() {
    let (tracker, began) = (Tracker::default(), Instant::now());
    let mut pacer = Pacer { seen: tracker.mark(), busy_until: began, next_start: began };
    let mut gap_at = |since| {
        pacer.observe(tracker.mark(), began + since);
        pacer.started_one(began + since);
        pacer.next_start - (began + since)
    };
    assert_eq!(gap_at(Duration::ZERO), Duration::ZERO);
    drop(tracker.live(Phase::Running));
    assert_eq!([Duration::ZERO, BUSY_FOR / 2, BUSY_FOR].map(gap_at), [PACE, PACE, Duration::ZERO]);
}
