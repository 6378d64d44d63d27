//! Removing a value from the ledger, with no gain for whoever it names.

use cycles_runtime::protocol::{
    CommitRequest, DecisionRequest, EventCreateRequest, ReservationQuery,
};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Client, ClientBuilder, ErrorKind, OnExpiry, id};
use cycles_tests::database::Schema;
use cycles_tests::{
    builder_with, files_under, in_every_store, monday, reserve_request, secs, tokens,
};

use super::{
    ADA, BOB, DAY, USER, ada, call, charge, figures, org_spent, plan, story, whole_feed, with_plan,
};

fn warning_and_charging() -> ClientBuilder {
    builder_with(&[tokens(100_000).name("org"), plan(500).warn_at(1)])
        .ledger_on_expiry(OnExpiry::Charge)
}

/// Leaves `user` in every sort of row, among those of others. It spends 154 tokens.
async fn leave_traces(kit: &TestKit, user: &str) {
    let (client, account) = (kit.client(), kit.client().budget("plan").of(user));
    account
        .credit_until(Amount::tokens(3), format!("welcome {user}"), monday() + secs(1))
        .await
        .unwrap();
    account.set_limit(Amount::tokens(400)).await.unwrap();
    for _ in 0..140 {
        let guard = call(client, user, 1).await.unwrap();
        guard.call().set_metadata("to", user);
        guard.commit(1).await;
        charge(client, BOB, 0).await.unwrap();
    }
    client.refund(&charge(client, user, 2).await.unwrap()).await.unwrap();
    call(client, user, 1).await.unwrap().release().await;
    call(client, user, 1).shadow().await.unwrap().commit(1).await;
    let mut asked = reserve_request(7);
    asked.subject = asked.subject.dimension("user", user);
    asked.idempotency_key = format!("for {user}");
    let (subject, action) = (asked.subject.clone(), asked.action.clone());
    let mut event = EventCreateRequest::new(subject.clone(), action.clone(), asked.estimate);
    event.idempotency_key.clone_from(&asked.idempotency_key);
    client.api().create_event(&event).await.unwrap();
    client.api().decide(&DecisionRequest::new(subject, action, asked.estimate)).await.unwrap();
    client.api().create_reservation(&asked).await.unwrap();
    client.freeze(USER, user).await.unwrap();
    kit.advance(secs(70));
}

/// All that the API shows.
async fn all_that_is_shown(client: &Client) -> String {
    let holds = client.api().reservations(ReservationQuery::default());
    let holds: Vec<_> = futures_util::TryStreamExt::try_collect(holds).await.unwrap();
    let (real, shadow) = (client.spend().by(USER).await, client.spend().shadow().by(USER).await);
    format!(
        "{holds:?} {real:?} {shadow:?} {:?} {}",
        whole_feed(client).await,
        client.status().await
    )
}

#[tokio::test(start_paused = true)]
async fn the_value_is_shown_nowhere_and_totals_keep_its_spend() {
    in_every_store(warning_and_charging(), async |kit| {
        let (client, neighbour) = (kit.client(), "ada@example.community");
        leave_traces(kit, ADA).await;
        charge(client, neighbour, 5).await.unwrap();
        let before = whole_feed(client).await;
        assert!(client.erase(USER, ADA).await.unwrap());
        assert!(!client.erase(USER, ADA).await.unwrap());

        let shown = all_that_is_shown(client).await;
        assert!(shown.contains(neighbour) && !shown.replace(neighbour, "").contains("ada@"));
        assert_eq!(
            (org_spent(client).await, client.spend().await.unwrap().rows[0].amount),
            (159, 159)
        );
        // Readers go on from where they were, and are told that something was erased.
        let after = client.feed().after(&before[0].cursor).await.unwrap().entries;
        assert!(
            before[1..]
                .iter()
                .map(|it| &it.id)
                .eq(after[..before.len() - 1].iter().map(|it| &it.id))
        );
        assert_eq!(story(client).await[before.len()..], ["erase"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn no_byte_of_a_file_or_its_log_has_the_value() {
    let dir = tempfile::tempdir().unwrap();
    let builder = warning_and_charging().ledger_path(dir.path().join("ledger.db"));
    let kit = TestKit::from_builder(builder).unwrap();
    kit.set_time(monday());
    let is_on_disk = |value: &str| {
        // A copy is read, since closing the file itself would drop this process's locks.
        let copy = tempfile::tempdir().unwrap();
        let copied =
            std::process::Command::new("cp").arg("-R").args([dir.path(), copy.path()]).status();
        assert!(copied.unwrap().success());
        let files = files_under(copy.path()).into_iter().map(|it| std::fs::read(it).unwrap());
        files.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains(value))
    };
    leave_traces(&kit, ADA).await;
    assert!(is_on_disk(ADA));
    kit.client().erase(USER, ADA).await.unwrap();
    assert!(!is_on_disk(ADA) && is_on_disk(BOB));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn no_row_of_a_schema_has_the_value() {
    let schema = Schema::required();
    let kit = TestKit::from_builder(schema.of(warning_and_charging())).unwrap();
    kit.set_time(monday());
    let tables_with_value = || {
        let has = |table: &&str| {
            !schema.sql(&format!("SELECT 1 FROM {table} t WHERE t::text LIKE '%zoe%'")).is_empty()
        };
        ["accounts", "segments", "holds", "answers", "history", "ledger"]
            .into_iter()
            .filter(has)
            .count()
    };
    let awkward = "zoe \"é\" \\ 100%/*'\0";
    leave_traces(&kit, awkward).await;
    assert_eq!(tables_with_value(), 5);
    kit.client().erase(USER, awkward).await.unwrap();
    assert_eq!(tables_with_value(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_freeze_the_periods_spend_and_an_own_limit_still_apply() {
    in_every_store(with_plan(100), async |kit| {
        let client = kit.client();
        ada(kit).set_limit(Amount::tokens(10)).await.unwrap();
        for left in [6, 2] {
            charge(client, ADA, 4).await.unwrap();
            client.freeze(USER, ADA).await.unwrap();
            client.erase(USER, ADA).await.unwrap();
            assert_eq!(charge(client, ADA, 1).await.unwrap_err().kind(), ErrorKind::BudgetFrozen);
            // Nothing that was refused has brought the value back.
            assert!(!client.erase(USER, ADA).await.unwrap());
            client.unfreeze(USER, ADA).await.unwrap();
            assert_eq!(figures(&ada(kit)).await.2, left);
            assert_eq!(charge(client, ADA, 7).await.unwrap_err().kind(), ErrorKind::BudgetExceeded);
        }
        kit.advance(DAY * 3);
        charge(client, ADA, 10).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn debt_and_used_keys_still_apply() {
    in_every_store(with_plan(0), async |kit| {
        ada(kit).credit(Amount::tokens(10), "welcome").await.unwrap();
        charge(kit.client(), ADA, 10).await.unwrap();
        kit.client().erase(USER, ADA).await.unwrap();
        assert_eq!(ada(kit).credit(Amount::tokens(10), "welcome").await.unwrap().left.amount, 0);
        // A chargeback may come after the erasure.
        assert_eq!(ada(kit).revoke("welcome").await.unwrap().left.amount, -10);
        kit.client().erase(USER, ADA).await.unwrap();
        for _ in 0..3 {
            kit.advance(DAY * 50);
            charge(kit.client(), BOB, 0).await.unwrap();
        }
        assert_eq!(ada(kit).credit(Amount::tokens(15), "new").await.unwrap().left.amount, 5);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_or_an_event_that_is_sent_again_is_not_charged_again() {
    in_every_store(with_plan(100), async |kit| {
        let (api, mut asked) = (kit.client().api(), reserve_request(5));
        asked.subject = asked.subject.dimension("user", ADA);
        let id = api.create_reservation(&asked).await.unwrap().body.reservation_id.unwrap();
        let mut commit = CommitRequest::new(asked.estimate);
        commit.metadata.insert("for".into(), ADA.into());
        let event = EventCreateRequest::new(asked.subject, asked.action, asked.estimate);
        api.commit_reservation(&id, &commit).await.unwrap();
        api.create_event(&event).await.unwrap();
        kit.client().erase(USER, ADA).await.unwrap();
        let again = [
            api.commit_reservation(&id, &commit).await.map(drop),
            api.create_event(&event).await.map(drop),
        ];
        // Settlement takes this error to mean that the spend is charged already.
        assert_eq!(again.map(|it| it.unwrap_err().kind()), [ErrorKind::IdempotencyMismatch; 2]);
        assert_eq!(org_spent(kit.client()).await, 10);
        // The wider budget can still have the charge back.
        kit.client().refund(&id).await.unwrap();
        assert_eq!(org_spent(kit.client()).await, 5);
        assert_eq!(kit.client().spend().await.unwrap().rows[0].amount, 5);
    })
    .await;
}

#[tokio::test]
async fn it_is_refused_while_there_are_holds_or_credit_and_then_changes_nothing() {
    in_every_store(with_plan(10), async |kit| {
        let refusal =
            async |key, value| kit.client().erase(key, value).await.unwrap_err().to_string();
        charge(kit.client(), ADA, 1).await.unwrap();
        let running = call(kit.client(), ADA, 0).agent("bot").await.unwrap();
        for (key, value) in [(USER, ADA), ("agent", "bot")] {
            assert!(refusal(key, value).await.contains("calls running"));
        }
        running.commit(1).await;
        ada(kit).credit(Amount::tokens(3), "invoice").await.unwrap();
        assert!(refusal(USER, ADA).await.contains("3 tokens of credit"));
        assert_eq!(kit.client().spend().filter(USER, ADA).await.unwrap().rows[0].calls, 2);
        ada(kit).revoke("invoice").await.unwrap();
        assert!(kit.client().erase(USER, ADA).await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn two_keys_of_the_same_calls_can_be_erased_at_once() {
    let each_agent = cycles_runtime::Budget::new("tenant:test/agent:*", Amount::tokens(10));
    in_every_store(with_plan(100).budget(each_agent), async |kit| {
        let client = kit.client();
        for agent in [id(ADA), "Grace".to_owned()] {
            call(client, ADA, 6).agent(agent).await.unwrap().commit(6).await;
        }
        let erasures =
            [client.erase(USER, ADA), client.erase("agent", ADA), client.erase("agent", "GRACE")];
        assert_eq!(futures_util::future::try_join_all(erasures).await.unwrap(), [true; 3]);
        let shown = all_that_is_shown(client).await.to_lowercase();
        assert!(!shown.contains("example") && !shown.contains("grace\""), "{shown}");
        call(client, BOB, 5).agent("grace").await.unwrap_err();
    })
    .await;
}
