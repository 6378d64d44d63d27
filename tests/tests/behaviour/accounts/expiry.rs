//! `ledger.on_expiry = "charge"`: a hold that nobody settles is charged, and nothing is charged twice.

use cycles_runtime::protocol::{
    CommitRequest, EventCreateRequest, ReleaseRequest, ReservationCreateRequest,
};
use cycles_runtime::testing::{Fault, Operation, TestKit};
use cycles_runtime::{Amount, ClientBuilder, ErrorKind, OnExpiry, OveragePolicy};
use cycles_tests::{
    Inspect, PATIENCE, Served, builder_with, in_every_store, on_file, reserve_request, secs, tokens,
};

use super::{ADA, BOB, DAY, ada, call, charge, figures, org_spent, story, whole_feed, with_plan};
use crate::ledger_file::home;
use crate::process::{Running, worker};

fn charging(limit: u64) -> ClientBuilder {
    with_plan(limit).ledger_on_expiry(OnExpiry::Charge)
}

fn of_ada(estimate: u64) -> ReservationCreateRequest {
    let mut request = reserve_request(estimate);
    request.subject = request.subject.dimension("user", ADA);
    request
}

/// Takes a hold that nothing keeps alive, and lets it expire. Gives its id.
async fn abandon(kit: &TestKit, request: &ReservationCreateRequest) -> String {
    let created = kit.client().api().create_reservation(request).await.unwrap();
    kit.advance(secs(70));
    created.body.reservation_id.unwrap()
}

async fn commit(kit: &TestKit, id: &str, amount: u64) -> Result<(), cycles_runtime::Error> {
    let request = CommitRequest::new(Amount::tokens(amount));
    kit.client().api().commit_reservation(id, &request).await?;
    kit.client().api().commit_reservation(id, &request).await.map(drop)
}

#[tokio::test]
async fn processes_that_are_killed_use_up_the_budget_whoever_sweeps() {
    let (dir, path) = home(25);
    for _ in 0..2 {
        let mut holder =
            Running::start(worker("hold", dir.path()).env("CYCLES_LEDGER_ON_EXPIRY", "charge"));
        assert_eq!(holder.line(), "held");
        holder.kill();
    }
    let without_the_setting = on_file(&path, tokens(25));
    without_the_setting.advance(secs(600));
    without_the_setting.client().reserve(Amount::tokens(10)).await.unwrap_err();
    assert_eq!(story(without_the_setting.client()).await, ["estimate 10"; 2]);
    assert_eq!(without_the_setting.spent_and_held().await, (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_read_finds_the_estimate_in_the_period_in_which_the_hold_expired() {
    in_every_store(charging(10), async |kit| {
        abandon(kit, &of_ada(7)).await;
        kit.advance(DAY * 3);
        assert_eq!((figures(&ada(kit)).await, org_spent(kit.client()).await), ((0, 0, 10), 7));
        let row = &kit.client().spend().by("month").await.unwrap().rows[0];
        assert_eq!((row.by["month"].as_deref(), row.amount_estimated), (Some("2028-02"), 7));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_late_commit_takes_the_place_of_the_estimate() {
    for is_swept_first in [false, true] {
        in_every_store(charging(4), async |kit| {
            ada(kit).credit(Amount::tokens(10), "invoice").await.unwrap();
            let id = abandon(kit, &of_ada(9)).await;
            if is_swept_first {
                assert_eq!(figures(&ada(kit)).await, (9, 5, 5));
            }
            commit(kit, &id, 3).await.unwrap();
            assert_eq!((figures(&ada(kit)).await, org_spent(kit.client()).await), ((3, 10, 11), 3));
            assert_eq!(story(kit.client()).await[1..], ["estimate 9", "correction 9", "charge 3"]);
            let row = &kit.client().spend().await.unwrap().rows[0];
            assert_eq!((row.amount, row.calls, row.calls_estimated), (3, 1, 0));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_release_takes_the_estimate_back_once() {
    in_every_store(charging(10), async |kit| {
        charge(kit.client(), ADA, 2).await.unwrap();
        let (id, release) = (abandon(kit, &of_ada(7)).await, ReleaseRequest::new("error"));
        for _ in 0..2 {
            kit.client().api().release_reservation(&id, &release).await.unwrap();
        }
        assert_eq!(figures(&ada(kit)).await, (2, 0, 8));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_recovered_event_corrects_it_and_later_spend_does_not() {
    for (reason, spent) in [("commit_after_reservation_expired", 3), ("spend_after_settlement", 10)]
    {
        in_every_store(charging(10), async |kit| {
            let asked = of_ada(7);
            let id = abandon(kit, &asked).await;
            let mut event = EventCreateRequest::new(asked.subject, asked.action, Amount::tokens(3));
            event.metadata.insert("recovered_reservation_id".into(), id.into());
            event.metadata.insert("recovery_reason".into(), reason.into());
            for _ in 0..2 {
                kit.client().api().create_event(&event).await.unwrap();
            }
            assert_eq!((figures(&ada(kit)).await.0, org_spent(kit.client()).await), (spent, spent));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_refused_leaves_the_estimate_charged() {
    in_every_store(charging(10), async |kit| {
        let mut asked = of_ada(7);
        asked.overage_policy = Some(OveragePolicy::Reject);
        let id = abandon(kit, &asked).await;
        assert_eq!(commit(kit, &id, 8).await.unwrap_err().kind(), ErrorKind::BudgetExceeded);
        assert_eq!(figures(&ada(kit)).await, (7, 0, 3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_estimate_that_was_refunded_is_not_given_back_again() {
    in_every_store(charging(10), async |kit| {
        charge(kit.client(), ADA, 2).await.unwrap();
        let id = abandon(kit, &of_ada(7)).await;
        kit.client().refund(&whole_feed(kit.client()).await[1].id).await.unwrap();
        commit(kit, &id, 3).await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (5, 0, 5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn it_is_corrected_even_after_the_history_has_forgotten_it() {
    in_every_store(charging(10).ledger_keep_history(secs(3_600)), async |kit| {
        let id = abandon(kit, &of_ada(7)).await;
        for _ in 0..4 {
            charge(kit.client(), BOB, 0).await.unwrap();
            kit.advance(secs(7_200));
        }
        commit(kit, &id, 3).await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (3, 0, 7));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_replaces_it_needs_no_second_room_and_no_release() {
    let kit = TestKit::from_builder(builder_with(&[tokens(10)]).ledger_on_expiry(OnExpiry::Charge))
        .unwrap();
    kit.intercept(|it| (it.operation == Operation::Release).then(Fault::lose_request));
    let guard = kit.client().reserve(Amount::tokens(8)).await.unwrap();
    kit.advance(secs(600));
    kit.wait_for(Operation::Extend, 1).await;
    tokio::time::sleep(secs(1)).await;
    kit.client().reserve(Amount::tokens(1)).await.unwrap().commit(1).await;
    assert!(kit.reported().contains(&"HoldReplaced".to_owned()));
    assert_eq!(kit.spent_and_held().await, (1, 8));
    guard.commit(5).await;
    assert_eq!(story(kit.client()).await, ["estimate 8", "correction 8", "charge 1", "charge 5"]);
}

#[tokio::test(start_paused = true)]
async fn the_commit_of_a_call_that_grew_covers_all_its_holds() {
    for has_expired in [false, true] {
        let kit = TestKit::from_builder(charging(100).retry_enabled(false)).unwrap();
        // As if the process died between the commit and the releases.
        kit.intercept(|it| (it.operation == Operation::Release).then(Fault::lose_request));
        let guard = call(kit.client(), ADA, 10).await.unwrap();
        guard.call().grow(20).await.unwrap();
        if has_expired {
            kit.advance(secs(600));
            assert_eq!(org_spent(kit.client()).await, 30);
        }
        guard.commit(25).await;
        kit.advance(secs(600));
        assert_eq!(org_spent(kit.client()).await, 25);
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_outlasts_an_outage_and_takes_the_estimate_back() {
    let kit =
        TestKit::from_builder(builder_with(&[tokens(100)]).ledger_on_expiry(OnExpiry::Charge))
            .unwrap();
    let guard = kit.client().reserve(Amount::tokens(7)).await.unwrap();
    kit.intercept(|_| Some(Fault::lose_request()));
    drop(guard);
    tokio::time::sleep(secs(300)).await;
    assert_eq!(kit.spent_and_held().await, (7, 0));
    kit.intercept(|_| None);
    tokio::time::sleep(secs(300)).await;
    assert_eq!(kit.spent_and_held().await, (0, 0));
}

/// An event in its place could be charged beside the commit of another process that replays it.
#[tokio::test]
async fn a_replayed_commit_whose_overage_is_refused_settles_the_held_part() {
    use Operation::{Commit, Get, Reserve};
    let builder = builder_with(&[tokens(100)]).ledger_on_expiry(OnExpiry::Charge);
    let served = Served::of(TestKit::from_builder(builder).unwrap());
    let restart = || served.journaled().retry_enabled(false).build().unwrap();
    served.kit.script(Commit, Fault::lose_request());
    let first = restart();
    let guard = first.reserve(Amount::tokens(7)).overage_policy(OveragePolicy::Reject).await;
    guard.unwrap().commit(8).await;
    served.kit.advance(secs(70));
    assert!(restart().shutdown(PATIENCE).await.is_settled());
    assert_eq!(served.kit.operations(), [Reserve, Commit, Commit, Get, Commit]);
    assert_eq!((served.kit.spent_and_held().await, served.records().len()), ((7, 0), 0));
}
