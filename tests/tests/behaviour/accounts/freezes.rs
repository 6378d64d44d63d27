//! Refusing every call that has a key's value.

use cycles_runtime::protocol::DecisionRequest;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, ErrorKind, id};
use cycles_tests::database::Schema;
use cycles_tests::{Inspect, in_every_store, reserve_request};

use super::{ADA, BOB, USER, ada, call, charge, figures, story, with_plan};

#[tokio::test]
async fn new_calls_are_refused_whatever_the_credit_and_running_ones_are_charged() {
    in_every_store(with_plan(10), async |kit| {
        let client = kit.client();
        ada(kit).credit(Amount::tokens(100), "stolen").await.unwrap();
        let running = call(client, ADA, 5).await.unwrap();
        assert!(client.freeze(USER, ADA).await.unwrap());
        assert!(!client.freeze(USER, ADA).await.unwrap());
        for estimate in [0, 1] {
            let error = call(client, ADA, estimate).agent("new").await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BudgetFrozen);
            assert!(error.is_ceiling() && !error.is_busy() && error.to_string().contains(ADA));
        }
        assert_eq!(running.call().grow(1).await.unwrap_err().kind(), ErrorKind::BudgetFrozen);
        running.commit(7).await;
        assert_eq!(figures(&ada(kit)).await.0, 7);
        charge(client, BOB, 1).await.unwrap();

        assert!(client.unfreeze(USER, ADA).await.unwrap());
        assert!(!client.unfreeze(USER, ADA).await.unwrap());
        charge(client, ADA, 2).await.unwrap();
        assert_eq!(
            story(client).await[1..],
            ["freeze", "charge 7", "charge 1", "unfreeze", "charge 2"]
        );
    })
    .await;
}

#[tokio::test]
async fn any_key_can_be_frozen_though_no_budget_has_it() {
    in_every_store(with_plan(10), async |kit| {
        let client = kit.client();
        for (key, value) in [("agent", "Rogue"), ("app", "a/b@c"), ("action_name", "big: *")] {
            client.freeze(key, value).await.unwrap();
        }
        let asking = || call(client, ADA, 1);
        for frozen in
            [asking().agent("ROGUE"), asking().app(id("a/b@c")), asking().action_name("big: *")]
        {
            assert_eq!(frozen.await.unwrap_err().kind(), ErrorKind::BudgetFrozen);
        }
        asking().app("rogue").action_name("big: x").await.unwrap().commit(1).await;
        let misspelt = client.freeze("user", ADA).await.unwrap_err();
        assert!(misspelt.to_string().contains("the nearest is \"dimensions.user\""));
    })
    .await;
}

#[tokio::test]
async fn a_decision_and_a_shadow_call_foresee_a_freeze() {
    in_every_store(with_plan(10), async |kit| {
        kit.client().freeze(USER, ADA).await.unwrap();
        let asked = reserve_request(1);
        let question = DecisionRequest::new(
            asked.subject.dimension("user", ADA),
            asked.action,
            asked.estimate,
        );
        let decision = kit.client().api().decide(&question).await.unwrap();
        assert_eq!(decision.reason_code.as_deref(), Some("BUDGET_FROZEN"));
        call(kit.client(), ADA, 1).shadow().await.unwrap().commit(1).await;
        assert!(kit.reported().contains(&"ShadowDenied".to_owned()));
    })
    .await;
}

#[tokio::test]
async fn another_replica_sees_each_freeze_at_its_next_call() {
    let (dir, schema) = (tempfile::tempdir().unwrap(), Schema::if_available());
    let on_file = with_plan(100).ledger_path(dir.path().join("ledger.db"));
    for builder in [on_file].into_iter().chain(schema.as_ref().map(|it| it.of(with_plan(100)))) {
        let [ours, theirs] = [(); 2].map(|()| TestKit::from_builder(builder.clone()).unwrap());
        let is_admitted = async || call(theirs.client(), ADA, 0).agent("bot").await.is_ok();
        for (key, value) in [(USER, ADA), ("agent", "bot"), (USER, ADA)] {
            assert!(is_admitted().await);
            ours.client().freeze(key, value).await.unwrap();
            assert!(!is_admitted().await);
            ours.client().unfreeze(key, value).await.unwrap();
        }
    }
}
