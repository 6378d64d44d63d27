//! Periods that run from a billing date.

use std::time::{SystemTime, UNIX_EPOCH};

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Period};
use cycles_tests::{builder_with, in_every_store, monday, ms, secs};

use super::{ADA, BOB, DAY, ada, charge, figures, plan, with_plan};

fn at(time: &str) -> SystemTime {
    UNIX_EPOCH + ms(time.parse::<jiff::Timestamp>().unwrap().as_millisecond().unsigned_abs())
}

#[tokio::test(start_paused = true)]
async fn the_31st_falls_back_in_short_months_and_returns() {
    in_every_store(with_plan(10), async |kit| {
        ada(kit).set_anchor(at("2027-10-31T10:00:07Z")).await.unwrap();
        for end in ["2028-02-29", "2028-03-31", "2028-04-30", "2028-05-31"] {
            let end = at(&format!("{end}T10:00:07Z"));
            charge(kit.client(), ADA, 10).await.unwrap();
            kit.set_time(end - ms(1));
            let refusal = charge(kit.client(), ADA, 1).await.unwrap_err();
            assert_eq!(refusal.retry_after(), Some(ms(1)));
            assert_eq!(ada(kit).standing().await.unwrap().resets_at, Some(end));
            kit.set_time(end);
        }
        let others = kit.client().budget("plan").of(BOB).standing().await.unwrap();
        assert_eq!(others.resets_at, Some(at("2028-06-01T00:00:00Z")));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_period_keeps_the_anchors_time_on_the_budgets_clocks() {
    // New York's clocks go forward on 12 March 2028.
    for (period, anchor, end) in [
        (Period::Hour, "2020-01-01T00:20:00Z", "2028-03-12T12:20:00Z"),
        (Period::Day, "2028-01-05T09:00:00-05:00", "2028-03-12T09:00:00-04:00"),
        (Period::Week, "2028-01-05T09:00:00-05:00", "2028-03-15T09:00:00-04:00"),
        (Period::Month, "2028-01-31T22:00:00-05:00", "2028-03-31T22:00:00-04:00"),
        (Period::Month, "2031-07-20T01:00:00-04:00", "2028-03-20T01:00:00-04:00"),
    ] {
        let kit = TestKit::new([plan(10).period(period).timezone("America/New_York")]);
        kit.set_time(at("2028-03-12T12:00:00Z"));
        assert_eq!(
            ada(&kit).set_anchor(at(anchor)).await.unwrap().resets_at,
            Some(at(end)),
            "{period}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn setting_it_counts_what_was_spent_in_the_new_period_and_no_more() {
    in_every_store(with_plan(10), async |kit| {
        charge(kit.client(), ADA, 3).await.unwrap();
        kit.advance(secs(3_600));
        charge(kit.client(), ADA, 4).await.unwrap();
        for (anchor, spent) in
            [(monday() + secs(60), 4), (monday() - DAY, 7), (monday() + secs(60), 4)]
        {
            assert_eq!(ada(kit).set_anchor(anchor).await.unwrap().spent.amount, spent);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_period_that_spans_two_spent_ones_makes_no_debt_of_them() {
    in_every_store(with_plan(10), async |kit| {
        charge(kit.client(), ADA, 10).await.unwrap();
        kit.advance(DAY * 3);
        charge(kit.client(), ADA, 10).await.unwrap();
        ada(kit).set_anchor(monday() - DAY).await.unwrap();
        ada(kit).credit(Amount::tokens(5), "invoice").await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (20, 5, 5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_anchor_outlasts_a_reset_and_months_of_silence() {
    in_every_store(with_plan(10), async |kit| {
        ada(kit).set_anchor(monday()).await.unwrap();
        charge(kit.client(), ADA, 10).await.unwrap();
        assert_eq!(ada(kit).reset().await.unwrap().left.amount, 10);
        for _ in 0..4 {
            kit.advance(DAY * 50);
            charge(kit.client(), BOB, 1).await.unwrap();
        }
        assert_eq!(ada(kit).standing().await.unwrap().resets_at, Some(at("2028-09-28T10:30:00Z")));
    })
    .await;
}

#[tokio::test]
async fn an_anchor_that_can_have_no_effect_is_refused() {
    let client = builder_with(&[cycles_tests::tokens(1).name("org"), plan(1)]).build().unwrap();
    let never_resets = client.budget("org").set_anchor(monday()).await.unwrap_err();
    assert!(never_resets.to_string().contains("has no period"), "{never_resets}");
    let milliseconds_as_seconds = UNIX_EPOCH + secs(1_800_000_000_000);
    let far = client.budget("plan").of(ADA).set_anchor(milliseconds_as_seconds).await.unwrap_err();
    assert!(far.to_string().contains("9999"), "{far}");
}

#[tokio::test(start_paused = true)]
async fn an_anchor_counts_what_an_idle_account_spent_in_the_period_before() {
    in_every_store(with_plan(10), async |kit| {
        charge(kit.client(), ADA, 7).await.unwrap();
        for _ in 0..4 {
            kit.advance(DAY * 5);
            charge(kit.client(), BOB, 0).await.unwrap();
        }
        ada(kit).set_anchor(monday() - DAY).await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (7, 0, 3));
    })
    .await;
}
