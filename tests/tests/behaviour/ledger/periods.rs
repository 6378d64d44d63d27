//! What the end of a period does to spend, holds and debt.

use std::time::UNIX_EPOCH;

use cycles_runtime::{Amount, Budget, ErrorKind, OveragePolicy, Period};
use cycles_tests::{Inspect, ms, spend, tokens};

use super::{DAY, refusal, under_the_servers_rules, with_budgets};

#[tokio::test(start_paused = true)]
async fn a_period_ends_when_the_denial_says() {
    for (period, resets) in [
        (Period::Hour, "2028-02-28T11:00:00Z"),
        (Period::Day, "2028-02-29T00:00:00Z"),
        (Period::Week, "2028-03-06T00:00:00Z"),
        (Period::Month, "2028-03-01T00:00:00Z"),
    ] {
        with_budgets(&[tokens(10).period(period)], async |kit| {
            kit.scope(spend(10, 10)).await.unwrap();
            let error = refusal(kit, 1).await;
            assert!(error.to_string().ends_with(&format!("it resets at {resets}")), "{error}");
            kit.advance(error.retry_after().unwrap().saturating_sub(ms(1)));
            refusal(kit, 1).await;
            kit.advance(ms(1));
            kit.scope(spend(10, 10)).await.unwrap();
            refusal(kit, 1).await;
        })
        .await;
    }
}

#[tokio::test]
async fn a_hold_that_crosses_a_periods_end_is_charged_to_the_new_one() {
    with_budgets(&[tokens(10).period(Period::Day)], async |kit| {
        kit.scope(spend(4, 4)).await.unwrap();
        let guard = kit.client().reserve(Amount::tokens(6)).ttl(DAY).await.unwrap();
        kit.advance(DAY * 3 / 4);
        assert_eq!(kit.spent_and_held().await, (0, 6));
        guard.commit(5).await;
        assert_eq!(kit.spent_and_held().await, (5, 0));
    })
    .await;
}

#[tokio::test]
async fn debt_is_repaid_from_later_periods_and_the_over_limit_block_lifts() {
    under_the_servers_rules(
        &[tokens(10).period(Period::Day).overdraft_limit(Amount::tokens(50))],
        async |kit| {
            let remaining = async || kit.balance("tenant:test").await.remaining.amount;
            kit.scope(spend(10, 11)).await.unwrap();
            assert_eq!(refusal(kit, 0).await.kind(), ErrorKind::OverdraftLimitExceeded);
            kit.advance(DAY);
            let overdrawing = kit
                .client()
                .reserve(Amount::tokens(10))
                .overage_policy(OveragePolicy::AllowWithOverdraft);
            overdrawing.await.unwrap().commit(44).await;
            assert_eq!(remaining().await, -34);
            kit.advance(DAY);
            assert_eq!(remaining().await, -24);
            kit.advance(DAY * 3);
            assert_eq!((remaining().await, kit.balance("tenant:test").await.debt), (6, None));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_monthly_budget_repays_debt_once_a_month_through_the_turn_of_a_year() {
    let each = Budget::new("tenant:test/agent:*", Amount::tokens(10)).period(Period::Month);
    with_budgets(&[each.overdraft_limit(Amount::tokens(200))], async |kit| {
        let asked = kit.client().reserve(Amount::tokens(1)).agent("ada");
        asked.overage_policy(OveragePolicy::AllowWithOverdraft).await.unwrap().commit(210).await;
        for months in 0..14 {
            let balance = kit.balance("tenant:test/agent:ada").await;
            assert_eq!(
                (&*balance.scope, balance.debt, balance.overdraft_limit),
                ("agent:ada", Some(Amount::tokens(200 - months * 10)), Some(Amount::tokens(200)))
            );
            let refused = kit.client().reserve(Amount::tokens(1)).agent("ada").await.unwrap_err();
            kit.set_time(UNIX_EPOCH + ms(refused.details()["resets_at_ms"].as_u64().unwrap()));
        }
    })
    .await;
}
