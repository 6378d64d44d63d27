//! The ledger counts what was really spent, in the period that it was spent in.

use std::collections::BTreeSet;
use std::time::Duration;

use cycles_runtime::protocol::{
    BalanceQuery, DecisionRequest, ReservationQuery, SortBy, SortDirection,
};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, Error, ErrorKind, OveragePolicy, Period, Subject};
use cycles_tests::{
    Inspect, builder_with, in_every_store, monday, ms, on_file, reserve_request, secs, spend,
    tokens,
};
use futures_util::{StreamExt, TryStreamExt};
use rusqlite::Connection;

use crate::ledger_file::home;

const HOUR: Duration = secs(3_600);
const DAY: Duration = secs(86_400);

fn each(limit: u64) -> Budget {
    Budget::new("tenant:test/agent:*", Amount::tokens(limit))
}

async fn spend_as(
    kit: &TestKit,
    agent: impl ToString,
    estimate: u64,
    actual: u64,
) -> Result<u64, Error> {
    kit.client()
        .with_subject(Subject::new().agent(agent.to_string()))
        .scope(spend(estimate, actual))
        .await
}

#[tokio::test]
async fn an_overshoot_counts_in_full_on_every_budget() {
    in_every_store(builder_with(&[tokens(1_000), each(10)]), async |kit| {
        let mut paid = 0;
        for user in 0..50 {
            paid += spend_as(kit, user, 5, 500).await.unwrap_or(0);
        }
        assert_eq!((paid, kit.spent_and_held().await), (1_000, (1_000, 0)));
        let user = kit.balance("tenant:test/agent:0").await;
        assert_eq!((user.remaining.amount, user.is_over_limit, user.debt), (-490, false, None));
        assert!(!kit.reported().contains(&"Capped".to_owned()));
    })
    .await;
}

#[tokio::test]
async fn an_overshoot_beside_another_hold_leaves_no_block_unless_the_call_asks_for_that() {
    for (policy, is_blocked) in [(None, false), (Some(OveragePolicy::AllowIfAvailable), true)] {
        in_every_store(builder_with(&[tokens(1_000)]), async |kit| {
            let (large, small) = (
                kit.client().reserve(Amount::tokens(990)),
                kit.client().reserve(Amount::tokens(10)),
            );
            let small =
                policy.into_iter().fold(small, cycles_runtime::ReserveBuilder::overage_policy);
            let (large, small) = (large.await.unwrap(), small.await.unwrap());
            small.commit(11).await;
            large.commit(4).await;
            assert_eq!(kit.scope(spend(985, 0)).await.is_err(), is_blocked);
        })
        .await;
    }
}

#[tokio::test]
async fn raising_a_limit_forgives_nothing() {
    let (_dir, path) = home(0);
    on_file(&path, tokens(100)).scope(spend(10, 500)).await.unwrap();
    assert_eq!(on_file(&path, tokens(200)).balance("tenant:test").await.remaining.amount, -300);
}

#[tokio::test(start_paused = true)]
async fn after_a_change_of_period_a_budget_counts_what_was_spent_in_the_new_one() {
    let (_dir, path) = home(0);
    let at = |budget, later| {
        let kit = on_file(&path, budget);
        kit.set_time(monday() + later);
        kit
    };
    // One a day, from the 28th of February to Wednesday the 15th of March, and then two more.
    for day in 0..17 {
        at(tokens(100).period(Period::Day), DAY * day).scope(spend(1, 1)).await.unwrap();
    }
    let now = DAY * 16 + HOUR;
    at(tokens(100).period(Period::Day), now).scope(spend(2, 2)).await.unwrap();
    for (period, spent) in [
        (Some(Period::Hour), 2),
        (Some(Period::Day), 3),
        (Some(Period::Week), 5),
        (Some(Period::Month), 17),
        (None, 19),
    ] {
        let kit = at(period.into_iter().fold(tokens(100), Budget::period), now);
        kit.scope(spend(0, 0)).await.unwrap();
        assert_eq!(kit.spent_and_held().await, (spent, 0), "{period:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn processes_with_different_budgets_neither_wipe_nor_refill_and_name_the_difference_once() {
    let (_dir, path) = home(0);
    let kits = [tokens(10).period(Period::Hour), tokens(25).period(Period::Month)]
        .map(|it| on_file(&path, it));
    let mut paid = [0; 2];
    for hour in 0..10 {
        for (kit, paid) in kits.iter().zip(&mut paid) {
            kit.set_time(monday() + HOUR * hour);
            *paid += kit.scope(spend(4, 4)).await.unwrap_or(0);
        }
    }
    assert_eq!((paid, kits[1].spent_and_held().await), ([40, 12], (52, 0)));
    for kit in &kits {
        let said: Vec<String> = kit.occurrences().iter().map(ToString::to_string).collect();
        let named: Vec<&String> = said.iter().filter(|it| it.contains("other budgets")).collect();
        assert!(
            named.len() == 1
                && named[0].contains("period hour")
                && named[0].contains("limit 25 tokens"),
            "{said:?}"
        );
    }
}

#[tokio::test]
async fn a_notice_names_five_budgets_that_differ_and_counts_the_rest() {
    for (others, ending) in [(5, "there. All"), (7, "there; and 2 more. All")] {
        let (_dir, path) = home(0);
        let mut budgets = vec![tokens(10)];
        budgets.extend((0..others).map(|n| tokens(10).name(format!("other{n}"))));
        let theirs = builder_with(&budgets).ledger_path(&path).build().unwrap();
        theirs.scope(spend(1, 1)).await.unwrap();
        let ours = on_file(&path, tokens(10));
        ours.scope(spend(1, 1)).await.unwrap();
        let notice = ours.news()[0].to_string();
        assert!(
            notice.matches("is missing here").count() == 5 && notice.contains(ending),
            "{notice}"
        );
    }
}

#[tokio::test]
async fn a_decision_that_is_asked_again_keeps_its_first_answer() {
    in_every_store(builder_with(&[tokens(10)]), async |kit| {
        let (api, asked) = (kit.client().api(), reserve_request(10));
        let mut question = DecisionRequest::new(asked.subject, asked.action, asked.estimate);
        for _ in 0..2 {
            assert!(api.decide(&question).await.unwrap().decision.is_allowed());
            kit.scope(spend(1, 1)).await.unwrap();
        }
        question.estimate.amount = 9;
        assert_eq!(api.decide(&question).await.unwrap_err().kind(), ErrorKind::IdempotencyMismatch);
    })
    .await;
}

#[tokio::test]
async fn a_page_of_a_filtered_list_is_full_however_many_other_rows_lie_between() {
    in_every_store(builder_with(&[tokens(100)]), async |kit| {
        for call in 0..12 {
            spend_as(kit, call % 4, 1, 1).await.unwrap();
        }
        let mut query = ReservationQuery::default();
        (query.agent, query.limit) = (Some("0".into()), Some(2));
        let page = kit.client().api().list_reservations(&query).await.unwrap();
        assert_eq!((page.reservations.len(), page.has_more), (2, Some(true)));
    })
    .await;
}

#[tokio::test]
async fn pages_of_balances_have_each_budget_once_whether_or_not_it_was_used() {
    let agents = ["a", "b", "c", "d", "e"].map(|name| format!("tenant:test/agent:{name}"));
    let budgets = agents.each_ref().map(|scope| Budget::new(scope, Amount::tokens(1)));
    in_every_store(builder_with(&budgets), async |kit| {
        spend_as(kit, "d", 1, 1).await.unwrap();
        let mut query = BalanceQuery::from(Subject::new().tenant("test"));
        query.limit = Some(2);
        let rows = kit.client().api().balances(query).map_ok(|row| row.scope_path);
        assert_eq!(rows.take(9).try_collect::<Vec<_>>().await.unwrap(), agents);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_when_the_call_fits_every_budget_or_is_absent() {
    let budgets = [
        tokens(20).period(Period::Hour),
        each(10).period(Period::Day),
        Budget::new("tenant:test/agent:once", Amount::tokens(10)),
    ];
    in_every_store(builder_with(&budgets), async |kit| {
        for agent in ["ada", "once"] {
            spend_as(kit, agent, 10, 10).await.unwrap();
        }
        let wait = async |agent, estimate| {
            spend_as(kit, agent, estimate, 0).await.unwrap_err().retry_after()
        };
        assert_eq!(
            [wait("once", 1).await, wait("ada", 11).await, wait("bob", 1).await],
            [None, None, Some(HOUR / 2)]
        );
        kit.advance(wait("ada", 1).await.unwrap().saturating_sub(ms(1)));
        assert_eq!(wait("ada", 1).await, Some(ms(1)));
        kit.advance(ms(1));
        spend_as(kit, "ada", 10, 0).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_list_gives_each_row_once_in_any_order_while_calls_go_on() {
    in_every_store(builder_with(&[tokens(1 << 40), each(100)]), async |kit| {
        for agent in 0..30 {
            spend_as(kit, agent, agent % 3, 1).await.unwrap();
        }
        let (api, mut query) = (kit.client().api(), ReservationQuery::default());
        for (by, direction) in [
            (SortBy::CreatedAtMs, SortDirection::Desc),
            (SortBy::Reserved, SortDirection::Asc),
            (SortBy::ScopePath, SortDirection::Desc),
        ] {
            (query.limit, query.sort_by, query.sort_dir) = (Some(7), Some(by), Some(direction));
            let (mut rows, mut seen, before) =
                (api.reservations(query.clone()), BTreeSet::new(), kit.reserved());
            while let Some(row) = rows.try_next().await.unwrap() {
                assert!(seen.insert(row.reservation_id), "{by:?}");
                if seen.len() % 5 == 0 {
                    spend_as(kit, "5", 0, 0).await.unwrap();
                }
            }
            assert!(before.iter().all(|entry| seen.contains(&entry.id)), "{by:?}");
        }
        let mut query = BalanceQuery::from(Subject::new().tenant("test"));
        query.limit = Some(7);
        let (mut rows, mut seen) = (api.balances(query), BTreeSet::new());
        while let Some(row) = rows.try_next().await.unwrap() {
            assert!(seen.insert(row.scope_path));
            spend_as(kit, format!("-{}", seen.len() % 9), 0, 0).await.unwrap();
        }
        assert!(seen.len() >= 31);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_call_fits_however_many_expired_holds_have_to_be_swept_first() {
    in_every_store(builder_with(&[tokens(600)]), async |kit| {
        let api = kit.client().api();
        let hold = async |_| drop(api.create_reservation(&reserve_request(1)).await.unwrap());
        futures_util::future::join_all((0..600).map(hold)).await;
        kit.advance(secs(66));
        let shadow = kit.client().reserve(Amount::tokens(600)).shadow().await.unwrap();
        assert!(shadow.call().decision().is_allowed());
        shadow.release().await;

        futures_util::future::join_all((0..600).map(hold)).await;
        kit.advance(secs(66));
        kit.scope(spend(600, 600)).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn accounts_that_a_periods_end_has_emptied_are_dropped() {
    let (_dir, path) = home(0);
    let budget = each(10).period(Period::Day).overdraft_limit(Amount::tokens(10_000));
    let test = async |kit: &TestKit| {
        kit.set_time(monday());
        spend_as(kit, "idle", 5, 5).await.unwrap();
        let owing = kit.client().reserve(Amount::tokens(1)).agent("owing");
        owing.overage_policy(OveragePolicy::AllowWithOverdraft).await.unwrap().commit(5_000).await;
        for wait in [DAY * 42, HOUR, HOUR] {
            kit.advance(wait);
            spend_as(kit, "busy", 1, 1).await.unwrap();
        }
        let left: Vec<String> =
            kit.balances().await.unwrap().into_iter().map(|it| it.scope).collect();
        assert_eq!(left, ["agent:busy", "agent:owing"]);
    };
    test(&TestKit::new([budget.clone()])).await;
    test(&on_file(&path, budget)).await;
    let sql = "SELECT (SELECT count(*) FROM balances), (SELECT count(*) FROM segments)";
    assert_eq!(
        Connection::open(&path).unwrap().query_row(sql, [], |row| row.try_into()),
        Ok((2, 4))
    );
}
