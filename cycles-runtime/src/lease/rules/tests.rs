use super::*;
use crate::protocol::ReplyInfo;

fn reported(remaining: u64, rtt: u64) -> LeaseTerms {
    LeaseTerms {
        remaining_ttl_ms: Some(remaining),
        expires_at_ms: Some(0),
        round_trip: Duration::from_millis(rtt),
    }
}

fn unreported(expires_at: u64) -> LeaseTerms {
    LeaseTerms {
        remaining_ttl_ms: None,
        expires_at_ms: Some(expires_at),
        round_trip: Duration::ZERO,
    }
}

fn reply(kind: ErrorKind, status: u16, retry_after: Option<u64>) -> Error {
    let retry_after = retry_after.map(Duration::from_secs);
    Error::new(kind, "").with_info(ReplyInfo {
        status: Some(status),
        retry_after,
        ..ReplyInfo::default()
    })
}

fn lost() -> Error {
    Error::new(ErrorKind::Unreachable, "")
}

/// A one-minute lease with attempts of 10 s and a margin of 1 s. Its first beat is at 39 s.
fn minute() -> Heartbeat {
    Heartbeat::start(60_000, 10_000, reported(60_000, 0)).0
}

#[test]
fn the_delay_is_the_lead_less_two_attempts_and_a_margin() {
    let first_delay = |timeout, grant| Heartbeat::start(60_000, timeout, grant).1;
    assert_eq!(first_delay(10_000, reported(61_500, 1_500)), 37_000);
    assert_eq!(first_delay(10_000, reported(60_000, 0)), 39_000);
    assert_eq!(first_delay(200, reported(60_000, 0)), 57_000);
    assert_eq!(first_delay(200, reported(60_000, 4_000)), 32_000);
    assert_eq!(first_delay(200, reported(u64::MAX, u64::MAX)), 0);
    assert_eq!(
        first_delay(200, LeaseTerms { round_trip: Duration::from_nanos(1), ..reported(60_000, 0) }),
        56_999
    );
}

#[test]
fn the_slowest_round_trip_so_far_sets_the_margin() {
    let mut heartbeat = minute();
    assert_eq!(heartbeat.on_success(reported(62_000, 2_000), 40_000), Ok(36_000));
    assert_eq!(heartbeat.on_success(reported(60_000, 0), 80_000), Ok(36_000));
}

#[test]
fn the_timeout_is_sized_from_the_lease_that_was_granted() {
    let timeout = |ttl, limit, grant| Heartbeat::start(ttl, limit, grant).0.timeout();
    assert_eq!(timeout(60_000, 5_000, reported(60_000, 0)), 5_000);
    assert_eq!(timeout(60_000, 5_000, reported(12_000, 0)), 2_000);
    assert_eq!(timeout(12_000, 5_000, reported(60_000, 0)), 2_000);
    assert_eq!(timeout(12_000, 5_000, unreported(0)), 2_000);
    assert_eq!(timeout(2_000, 5_000, reported(2_000, 0)), 1_000);
    assert_eq!(timeout(2_000, 300, reported(2_000, 0)), 300);
}

#[test]
fn only_two_zero_delays_in_a_row_stop_it() {
    let (mut heartbeat, delay) = Heartbeat::start(2_000, 5_000, reported(2_000, 0));
    assert_eq!((delay, heartbeat.on_success(reported(4_000, 0), 0)), (0, Ok(1_000)));
    assert_eq!(heartbeat.on_success(reported(3_000, 0), 1_000), Ok(0));
    assert_eq!(heartbeat.on_success(reported(3_000, 0), 1_000), Err(Halt::LeaseTooShort));
}

#[test]
fn a_retry_waits_a_quarter_of_the_lead_within_the_window() {
    let mut heartbeat = minute();
    assert_eq!(heartbeat.on_failure(&lost(), 40_000), Ok(5_000));
    assert_eq!(
        heartbeat.on_failure(&reply(ErrorKind::InternalError, 503, Some(9)), 48_000),
        Ok(1_000)
    );
    assert_eq!(heartbeat.on_failure(&reply(ErrorKind::UnexpectedReply, 202, None), 49_000), Ok(0));
    assert_eq!(heartbeat.on_failure(&lost(), 49_000), Err(Halt::NoTimeToRetry));
    assert_eq!(minute().on_failure(&lost(), 49_001), Err(Halt::NoTimeToRetry));

    let mut long = Heartbeat::start(3_600_000, 5_000, reported(3_600_000, 0)).0;
    assert_eq!(long.on_failure(&lost(), 1), Ok(30_000));
}

#[test]
fn failures_with_no_time_between_them_stop_it_unless_a_success_came_between() {
    let mut heartbeat = minute();
    assert!(heartbeat.on_failure(&lost(), 40_000).is_ok());
    assert_eq!({ heartbeat }.on_failure(&lost(), 40_000), Err(Halt::NoTimeToRetry));
    heartbeat.on_success(reported(60_000, 0), 40_000).unwrap();
    assert_eq!(heartbeat.on_failure(&lost(), 40_000), Ok(15_000));
}

#[test]
fn retry_after_is_obeyed_exactly_or_not_retried_at_all() {
    let throttled = |wait| minute().on_failure(&reply(ErrorKind::LimitExceeded, 429, wait), 40_000);
    assert_eq!([throttled(Some(0)), throttled(Some(9))], [Ok(0), Ok(9_000)]);
    assert_eq!([None, Some(10), Some(u64::MAX)].map(throttled), [Err(Halt::NoTimeToRetry); 3]);
}

#[test]
fn refusals_are_permanent() {
    use ErrorKind::{
        Forbidden, MaxExtensionsExceeded, NotFound, ReservationExpired, ReservationFinalized,
        TenantClosed, Unknown,
    };
    for mut heartbeat in [minute(), Heartbeat::start(60_000, 5_000, unreported(0)).0] {
        for (kind, status) in [
            (ReservationExpired, 410),
            (ReservationFinalized, 409),
            (MaxExtensionsExceeded, 409),
            (TenantClosed, 500),
            (NotFound, 404),
            (Forbidden, 403),
            (Unknown, 418),
        ] {
            assert_eq!(heartbeat.on_failure(&reply(kind, status, None), 1), Err(Halt::Refused));
        }
    }
}

#[test]
fn the_fallback_beats_at_half_a_grant_and_skips_while_the_lead_is_ample() {
    let (mut heartbeat, delay) = Heartbeat::start(10_000, 5_000, unreported(10_000));
    assert_eq!((delay, heartbeat.on_success(unreported(20_000), 500)), (500, Ok(5_000)));
    assert_eq!(heartbeat.on_success(unreported(30_000), 5_500), Ok(5_000));
    assert_eq!({ heartbeat }.on_success(unreported(40_000), 10_001), Ok(5_000));
    assert_eq!({ heartbeat }.on_success(unreported(40_000), 10_000), Ok(10_000));
    assert_eq!({ heartbeat }.on_success(unreported(38_000), 6_000), Ok(12_000));
    assert_eq!(heartbeat.on_failure(&lost(), 99_000), Ok(1_250));
    assert_eq!(
        heartbeat.on_failure(&reply(ErrorKind::LimitExceeded, 429, Some(7)), 99_000),
        Ok(7_000)
    );
}

#[test]
fn the_fallback_takes_a_grant_that_echoes_the_wait_for_a_clamp_on_the_lead() {
    let after = |ttl, grant: u64, elapsed| {
        let mut heartbeat = Heartbeat::start(ttl, 5_000, unreported(1)).0;
        (heartbeat.on_success(unreported(1 + grant), elapsed).unwrap(), heartbeat.seems_clamped())
    };
    assert_eq!([0, 3_000, 5_000].map(|grant| after(40_000, grant, 4_000)), [(20_000, true); 3]);
    assert_eq!(
        [after(40_000, 2_998, 4_000), after(40_000, 5_002, 4_000)],
        [(1_499, false), (2_501, false)]
    );
    assert_eq!(
        [after(40_000, 35_999, 36_000), after(40_000, 36_000, 36_000)],
        [(20_000, true), (18_000, false)]
    );
    assert_eq!([after(600_000, 0, 500), after(40_000, 10, 4_000)], [(30_000, true), (500, false)]);
}

#[test]
fn the_fallback_skips_no_beat_once_the_lead_seems_clamped() {
    let mut heartbeat = Heartbeat::start(10_000, 5_000, unreported(10_000)).0;
    heartbeat.on_success(unreported(200_000), 500).unwrap();
    assert_eq!(heartbeat.on_success(unreported(200_000), 1_000), Ok(5_000));
}

/// Simulates ten minutes against a server that sets each new expiry to `extend(expiry, now)`.
/// Returns the number of extensions, or `None` if the lease expired.
fn simulate(
    ttl: u64,
    first_expiry: u64,
    reports_ttl: bool,
    extend: impl Fn(u64, u64) -> u64,
) -> Option<u64> {
    const RTT: u64 = 20;
    let grant = |expiry: u64, now: u64| LeaseTerms {
        remaining_ttl_ms: reports_ttl.then_some(expiry - now),
        round_trip: Duration::from_millis(RTT),
        ..unreported(expiry)
    };
    let (mut heartbeat, mut now) = Heartbeat::start(ttl, 5_000, grant(first_expiry, 0));
    let (mut expiry, mut extensions) = (first_expiry, 0);
    while now <= expiry && now < 600_000 {
        now += RTT;
        (expiry, extensions) = (extend(expiry, now), extensions + 1);
        now += heartbeat.on_success(grant(expiry, now), now).ok()?;
    }
    (now <= expiry).then_some(extensions)
}

#[test]
fn servers_that_clamp_the_grant_or_the_lead_keep_the_lease_without_wasting_extensions() {
    for reports_ttl in [true, false] {
        let at_most = |most, found: Option<u64>| {
            assert!(found.is_some_and(|n| n <= most), "{reports_ttl}: {found:?}");
        };
        at_most(13, simulate(60_000, 60_000, reports_ttl, |expiry, _| expiry + 60_000));
        at_most(63, simulate(24_000, 10_000, reports_ttl, |expiry, _| expiry + 10_000));
        at_most(123, simulate(86_400_000, 5_000, reports_ttl, |expiry, _| expiry + 5_000));
        at_most(21, simulate(3_600_000, 60_000, reports_ttl, |_, now| now + 60_000));
    }
    assert!(simulate(3_600_000, 9_000, true, |_, now| now + 9_000).is_some());
    assert_eq!(simulate(3_600_000, 3_000, true, |_, now| now + 3_000), None);
}
