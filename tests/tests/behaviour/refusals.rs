//! A refusal never erases spend.

use cycles_runtime::OveragePolicy::{AllowIfAvailable, AllowWithOverdraft, Reject};
use cycles_runtime::testing::Operation::{Commit, Event, Get, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, ErrorKind, Guard, Occurrence, OveragePolicy};
use cycles_tests::{Inspect, PATIENCE, Served, error_reply, quick, secs, spend, tokens};

fn kit_with_overdraft(overdraft: u64) -> TestKit {
    TestKit::new([tokens(100).overdraft_limit(Amount::tokens(overdraft))])
}

async fn hold(kit: &TestKit, estimate: u64, policy: OveragePolicy) -> Guard {
    kit.client().reserve(Amount::tokens(estimate)).overage_policy(policy).await.unwrap()
}

/// What was spent and what was charged, of each call that a budget did not cover.
fn capped(kit: &TestKit) -> Vec<(u64, u64)> {
    let amounts = |seen| match seen {
        Occurrence::Capped { actual, charged, .. } => Some((actual.amount, charged.amount)),
        _ => None,
    };
    kit.occurrences().into_iter().filter_map(amounts).collect()
}

#[tokio::test]
async fn when_only_the_overage_is_refused_the_held_part_is_charged() {
    for (policy, actual) in [(Reject, 11), (AllowWithOverdraft, 500)] {
        let kit = kit_with_overdraft(50);
        hold(&kit, 10, policy).await.commit(actual).await;
        assert_eq!((kit.spent_and_held().await, capped(&kit)), ((10, 0), vec![(actual, 10)]));
        let commits = kit.sent(Commit);
        assert_ne!(commits[0].body["idempotency_key"], commits[1].body["idempotency_key"]);
    }
}

#[tokio::test]
async fn a_replayed_record_learns_its_held_part_and_survives_a_lost_reply() {
    let served = Served::new(100);
    let restart = || served.journaled().retry_enabled(false).build().unwrap();
    let first = restart();
    served.kit.script(Commit, Fault::lose_request());
    first.reserve(Amount::tokens(10)).overage_policy(Reject).await.unwrap().commit(11).await;
    served.kit.intercept(|it| (it.body["actual"]["amount"] == 10).then(Fault::lose_reply));
    assert_eq!(restart().shutdown(PATIENCE).await.pending, 1);

    served.kit.intercept(|_| None);
    let left = restart().shutdown(PATIENCE).await;
    assert_eq!((left.pending, left.set_aside), (0, 0));
    assert_eq!(served.kit.operations(), [Reserve, Commit, Commit, Get, Commit, Commit]);
    assert_eq!((served.kit.charges(), capped(&served.kit)), (vec![10], vec![(11, 10)]));
}

#[tokio::test(start_paused = true)]
async fn spend_refused_by_a_freeze_is_charged_after_it() {
    let kit = kit_with_overdraft(0);
    let guard = hold(&kit, 10, AllowIfAvailable).await;
    kit.advance(secs(70));
    kit.intercept(|it| (it.operation == Event).then(|| Fault::deny(ErrorKind::BudgetFrozen)));
    guard.commit(7).await;
    assert_eq!(kit.client().flush(secs(2)).await.pending, 1);
    kit.intercept(|_| None);
    tokio::time::sleep(secs(61)).await;
    assert_eq!(kit.charges(), [7]);
}

#[tokio::test]
async fn any_other_refused_record_is_set_aside_and_a_flush_counts_it() {
    for journaled in [true, false] {
        let served = Served::new(100);
        let client = quick(served.journaled()).journal_enabled(journaled).build().unwrap();
        served.kit.script(Commit, error_reply(409, "BUDGET_CLOSED"));
        client.scope(spend(10, 7)).await.unwrap();
        assert_eq!(client.flush(PATIENCE).await.set_aside, 1);
        assert_eq!(served.files("unresolved").len(), usize::from(journaled));
    }
}

#[tokio::test]
async fn a_fallback_or_late_event_is_charged_as_its_commit_would_have_been() {
    let owed = async |kit: &TestKit| {
        let balance = kit.balance("tenant:test").await;
        100 - balance.remaining.amount
    };
    let kit = kit_with_overdraft(1_000);
    let guard = hold(&kit, 50, AllowWithOverdraft).await;
    let call = guard.call().clone();
    kit.advance(secs(70));
    guard.commit(600).await;
    assert_eq!(owed(&kit).await, 600);
    call.set_spend(700);
    kit.client().flush(PATIENCE).await;
    assert_eq!(owed(&kit).await, 700);
}

#[tokio::test]
async fn an_event_that_is_refused_for_its_size_takes_what_fits() {
    let kit = kit_with_overdraft(50);
    let guard = hold(&kit, 10, AllowWithOverdraft).await;
    kit.advance(secs(70));
    guard.commit(500).await;
    assert_eq!((kit.charges(), capped(&kit)), (vec![100], vec![(500, 100)]));
}

#[tokio::test]
async fn a_mismatch_on_a_commit_is_reported_as_already_charged() {
    let served = Served::new(100);
    let client = served.journaled().build().unwrap();
    served.kit.script(Commit, error_reply(409, "IDEMPOTENCY_MISMATCH"));
    client.scope(spend(10, 7)).await.unwrap();
    let left = client.flush(PATIENCE).await;
    assert_eq!((left.pending, left.set_aside), (0, 0));
    assert_eq!(served.kit.reported(), ["AlreadyCharged"]);
}
