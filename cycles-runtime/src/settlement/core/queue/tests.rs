use super::*;
use crate::authority::Unconfigured;
use crate::journal::Record;
use crate::protocol::trace::Trace;
use crate::protocol::{Action, Amount, ReleaseRequest, ReservationCreateRequest, Subject};
use crate::random::Generator;
use crate::settlement::core::{Config, RetryPolicy, Task};
use crate::time::Now;

const HOUR: Duration = Duration::from_secs(3_600);
const REST_LIMIT: usize = QueueLimits::FULL_SIZE.to_rest;
const RETRY_LIMIT: usize = QueueLimits::FULL_SIZE.to_retry;

fn core() -> Core {
    let policy = RetryPolicy {
        enabled: true,
        max_attempts: 1,
        initial_delay: HOUR,
        multiplier: 1.0,
        max_delay: HOUR,
    };
    let config = Config { policy, timeout: HOUR, max_requests: 1 };
    Core::new(config, Generator::default(), Now { instant: Instant::now(), unix_ms: 0 })
}

fn job(task: Task, journaled: Journaled) -> Box<Job> {
    let job = Job::new(JobId::Call(0), task, Arc::new(Unconfigured), Trace::fresh(), None, None);
    Box::new(Job { journaled, ..*job })
}

fn spend(journaled: Journaled) -> Box<Job> {
    job(Task::Spend(Record::sample("id")), journaled)
}

fn release() -> Box<Job> {
    let reserve =
        ReservationCreateRequest::new(Subject::new(), Action::unknown(), Amount::tokens(1));
    let body = ReleaseRequest::new("").into();
    job(Task::Release { id: "id".into(), body, reserve: reserve.into() }, Journaled::No)
}

fn fill(core: &mut Core, length: usize, job: impl Fn() -> Box<Job>) {
    for number in core.queue.len()..length {
        let job = Job { id: JobId::Replayed(number as u64), ..*job() };
        core.enqueue(Box::new(job), State::Resting, core.now.instant + HOUR);
    }
}

#[test]
fn a_long_queue_rejects_resting_jobs_then_retries_but_never_an_only_copy() {
    let mut core = core();
    for (length, rests, retries) in [
        (REST_LIMIT - 1, true, true),
        (REST_LIMIT, false, true),
        (RETRY_LIMIT - 1, false, true),
        (RETRY_LIMIT, false, false),
    ] {
        fill(&mut core, length, release);
        let fits =
            |job: Box<Job>| [REST_LIMIT, RETRY_LIMIT].map(|at| core.queue.has_capacity(&job, at));
        assert_eq!(
            [spend(Journaled::Yes), release(), spend(Journaled::Maybe)].map(fits),
            [[rests, retries], [rests, retries], [true, true]],
            "{length}"
        );
    }
}

#[test]
fn only_spend_that_no_journal_holds_counts_towards_refusing_calls() {
    let mut core = core();
    fill(&mut core, MAX_UNJOURNALED - 1, || spend(Journaled::No));
    fill(&mut core, MAX_UNJOURNALED, || spend(Journaled::Yes));
    assert!(core.admit().is_ok());
    fill(&mut core, MAX_UNJOURNALED + 1, || spend(Journaled::No));
    assert_eq!(core.admit().unwrap_err().kind(), ErrorKind::Unreachable);
}

#[test]
fn retries_are_spaced_out_only_for_a_while_after_a_live_call() {
    let began = Instant::now();
    let gap_at = |queue: &mut Queue, since| {
        queue.started(JobId::Call(0), began + since);
        queue.next_paced_start - (began + since)
    };
    let mut queue = Queue::new(began);
    assert_eq!(gap_at(&mut queue, Duration::ZERO), Duration::ZERO);
    queue.start_pacing(began);
    let gaps = [Duration::ZERO, BUSY_FOR / 2, BUSY_FOR].map(|since| gap_at(&mut queue, since));
    assert_eq!(gaps, [PACE, PACE, Duration::ZERO]);
}
