use super::*;
use crate::protocol::ReplyInfo;

#[test]
fn the_status_outranks_the_code_and_only_a_known_code_is_a_refusal() {
    use ErrorKind as Kind;
    for (kind, status, commit, event) in [
        (Kind::Unreachable, None, Verdict::Retry, Verdict::Retry),
        (Kind::Storage, None, Verdict::Retry, Verdict::Retry),
        (Kind::NotFound, Some(500), Verdict::Retry, Verdict::Retry),
        (Kind::InternalError, Some(400), Verdict::Retry, Verdict::Retry),
        (Kind::BudgetExceeded, Some(429), Verdict::Retry, Verdict::Retry),
        (Kind::BudgetExceeded, Some(403), Verdict::RetryNextRound, Verdict::RetryNextRound),
        (Kind::Unauthorized, Some(400), Verdict::RetryNextRound, Verdict::RetryNextRound),
        (Kind::UnexpectedReply, Some(404), Verdict::RetryNextRound, Verdict::RetryNextRound),
        (Kind::Unknown, Some(410), Verdict::Expired, Verdict::RetryNextRound),
        (Kind::ReservationExpired, None, Verdict::Expired, Verdict::RetryNextRound),
        (Kind::NotFound, Some(404), Verdict::Unknowable, Verdict::Unknowable),
        (Kind::TenantClosed, Some(409), Verdict::Refused, Verdict::Refused),
    ] {
        let error = Error::new(kind, "").with_info(ReplyInfo { status, ..ReplyInfo::default() });
        assert_eq!(
            [classify(&error, RecordMode::Commit), classify(&error, RecordMode::Event)],
            [commit, event],
            "{kind:?} {status:?}"
        );
    }
}

#[test]
fn a_retry_after_lasts_at_most_an_hour_and_an_event_is_repeated_for_seven_days() {
    let mut record = Record::sample("id");
    (record.recorded_at_ms, record.not_before_ms) = (5, Some(4_000_000));
    assert_eq!(
        [0, 3_999_000, 4_000_001].map(|now| throttle_remaining(&record, now).as_secs()),
        [3_600, 1, 0]
    );
    assert_eq!(
        [0, 604_800_005, 604_800_006].map(|now| is_too_old_to_repeat(&record, now)),
        [false, false, true]
    );
    record.mode = RecordMode::Commit;
    assert!(!is_too_old_to_repeat(&record, u64::MAX));
}

#[test]
fn backoff_grows_to_its_limit_loses_up_to_a_quarter_and_ends_with_the_round() {
    let (initial_delay, max_delay) = (Duration::from_secs(2), Duration::from_secs(20));
    let policy =
        RetryPolicy { enabled: true, max_attempts: 4, initial_delay, multiplier: 3.0, max_delay };
    let seconds = |policy: RetryPolicy, failures, jitter| {
        policy.backoff(failures, jitter).map(|d| d.as_secs())
    };
    assert_eq!(
        [1, 2, 3, 4, 5].map(|n| seconds(policy, n, 0.0)),
        [Some(2), Some(6), Some(18), Some(20), None]
    );
    assert_eq!(seconds(policy, 4, 1.0), Some(15));
    assert_eq!(seconds(RetryPolicy { max_attempts: u64::MAX, ..policy }, u32::MAX, 0.0), Some(20));
    assert_eq!(seconds(RetryPolicy { enabled: false, ..policy }, 1, 0.0), None);
    assert_eq!(policy.rest(), Duration::from_secs(40));
}

#[test]
fn a_stored_retry_after_is_never_early() {
    assert_eq!(throttled_until_ms(Duration::from_micros(2_999), 1_000), 1_003);
}
