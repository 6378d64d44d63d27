//! A clock that was wrong for a while.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Period};
use cycles_tests::{Inspect, monday, on_file, spend, tokens};

use super::{DAY, refusal, with_budgets};
use crate::ledger_file::home;

async fn spend_on(kit: &TestKit, day: u32, amount: u64) {
    kit.set_time(monday() + DAY * day);
    kit.scope(spend(amount, amount)).await.unwrap();
}

/// Whether enforcing would have allowed it.
async fn shadow_call(kit: &TestKit, amount: u64) -> bool {
    let guard = kit.client().reserve(Amount::tokens(amount)).shadow().await.unwrap();
    let is_allowed = guard.call().decision().is_allowed();
    guard.commit(amount).await;
    is_allowed
}

#[tokio::test]
async fn a_clock_that_steps_back_never_refills_a_budget() {
    with_budgets(&[tokens(10).period(Period::Day)], async |kit| {
        kit.scope(spend(6, 6)).await.unwrap();
        kit.set_time(monday() - DAY * 2);
        kit.scope(spend(4, 4)).await.unwrap();
        kit.advance(DAY * 2);
        refusal(kit, 1).await;
        kit.advance(DAY);
        kit.scope(spend(10, 10)).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_call_with_the_clock_a_year_ahead_does_not_stop_resets() {
    with_budgets(&[tokens(10).period(Period::Day)], async |kit| {
        kit.scope(spend(4, 4)).await.unwrap();
        kit.set_time(monday() + DAY * 365);
        kit.scope(spend(3, 3)).await.unwrap();
        kit.set_time(monday());
        kit.scope(spend(3, 3)).await.unwrap();
        for _ in 0..3 {
            let wait = kit.scope(spend(1, 1)).await.unwrap_err().retry_after().unwrap();
            assert!(wait <= DAY);
            kit.advance(wait);
            kit.scope(spend(10, 10)).await.unwrap();
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn spend_dated_far_ahead_belongs_with_the_call_before_it_if_that_was_recent() {
    // The clock jumps from day 0 to `ahead`, and is put right on day `now`.
    for (ahead, now, spent_today) in [(365, 1, 0), (365, 39, 0), (365, 41, 3), (40, 1, 3)] {
        with_budgets(&[tokens(10).period(Period::Day)], async |kit| {
            spend_on(kit, 0, 4).await;
            spend_on(kit, ahead, 3).await;
            kit.set_time(monday() + DAY * now);
            assert_eq!(kit.spent_and_held().await, (spent_today, 0), "{ahead} {now}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn credit_and_shadow_spend_dated_far_ahead_move_back_with_the_rest() {
    with_budgets(&[tokens(10).name("daily").period(Period::Day)], async |kit| {
        let account = kit.client().budget("daily");
        account.credit(Amount::tokens(5), "invoice").await.unwrap();
        spend_on(kit, 0, 1).await;
        spend_on(kit, 365, 13).await;
        assert!(shadow_call(kit, 2).await);

        spend_on(kit, 1, 4).await;
        assert_eq!(account.standing().await.unwrap().left.amount, 6 + 2);
        assert!(!shadow_call(kit, 9).await && shadow_call(kit, 8).await);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn moving_spend_back_loses_none_of_what_came_before() {
    let (_dir, path) = home(0);
    let daily = on_file(&path, tokens(10).period(Period::Day));
    for (day, amount) in [(0, 1), (1, 2), (365, 3), (2, 4)] {
        spend_on(&daily, day, amount).await;
    }
    assert_eq!(on_file(&path, tokens(100)).spent_and_held().await, (10, 0));
}
