//! Reserve, run, settle: on the wire and on the embedded ledger.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cycles_runtime::testing::Operation::{Commit, Release, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{
    Amount, Budget, Client, Decision, Error, ErrorKind, Metrics, current, cycles, inherit,
};
use cycles_tests::{Inspect, Served, error_reply, on_both_authorities, soon, spend, tokens};
use serde_json::json;

use crate::process::{finish, worker};

#[cycles(estimate = prompt.len() * 2, actual = |reply| reply.chars().count(), unit = "tokens", agent = user,
    action_kind = "llm.completion", ttl = "30s")]
async fn ask(user: &str, prompt: &str, ran: &AtomicUsize) -> anyhow::Result<String> {
    ran.fetch_add(1, Ordering::SeqCst);
    anyhow::ensure!(prompt != "fail", "private detail");
    Ok(prompt.to_uppercase())
}

#[tokio::test]
async fn success_sends_a_reserve_and_a_commit() {
    let served = Served::new(100);
    let reply = served.client().scope(ask("ada", "hello", &0.into())).await.unwrap();
    assert_eq!(reply, "HELLO");

    let [reserve, commit] = &served.kit.requests()[..] else {
        panic!("{:?}", served.kit.operations())
    };
    assert_eq!(reserve.target, "/v1/reservations");
    assert_eq!(
        reserve.body,
        json!({
            "idempotency_key": reserve.headers["x-idempotency-key"],
            "subject": { "tenant": "test", "agent": "ada" },
            "action": { "kind": "llm.completion", "name": "ask" },
            "estimate": { "unit": "TOKENS", "amount": 10 },
            "ttl_ms": 30_000,
        })
    );
    assert_eq!(commit.target, format!("/v1/reservations/{}/commit", served.kit.reserved()[0].id));
    assert_eq!(
        commit.body,
        json!({
            "idempotency_key": commit.headers["x-idempotency-key"],
            "actual": { "unit": "TOKENS", "amount": 5 },
            "metrics": { "latency_ms": commit.body["metrics"]["latency_ms"].as_u64().unwrap() },
        })
    );
    assert_ne!(reserve.body["idempotency_key"], commit.body["idempotency_key"]);
    for request in [reserve, commit] {
        assert_eq!(request.headers["x-cycles-api-key"], "loopback-test-key");
        assert_eq!(request.headers["content-type"], "application/json");
    }
}

#[tokio::test]
async fn an_error_sends_a_release_that_does_not_quote_it() {
    let served = Served::new(100);
    let error = served.client().scope(ask("ada", "fail", &0.into())).await.unwrap_err();
    assert_eq!(error.to_string(), "private detail");
    assert_eq!(served.kit.operations(), [Reserve, Release]);
    let release = &served.kit.sent(Release)[0];
    assert_eq!(
        release.body,
        json!({ "idempotency_key": release.headers["x-idempotency-key"], "reason": "error" })
    );
    assert_eq!(served.kit.spent_and_held().await, (0, 0));
}

#[tokio::test]
async fn a_denial_runs_nothing_and_names_scope_request_and_remainder() {
    on_both_authorities(&[tokens(9)], async |kit, client| {
        let ran = 0.into();
        let error: Error = client.scope(ask("ada", "hello", &ran)).await.unwrap_err().downcast().unwrap();
        assert_eq!((error.kind(), error.is_ceiling(), error.is_outage()), (ErrorKind::BudgetExceeded, true, false));
        let expected = "the budget of tenant:test has too little left: asked for 10 tokens, with 9 tokens left";
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!((ran.into_inner(), kit.operations()), (0, vec![Reserve]));
    })
    .await;
}

#[tokio::test]
async fn a_terse_server_denial_is_filled_in_and_keeps_its_ids() {
    let served = Served::new(100);
    served.kit.script(Reserve, error_reply(409, "BUDGET_EXCEEDED"));
    let error = served.client().scope(spend(10, 10)).await.unwrap_err();
    let trace = &served.kit.sent(Reserve)[0].headers["x-cycles-trace-id"];
    assert_eq!(
        error.to_string(),
        format!(
            "BUDGET_EXCEEDED: scripted; asked 10 tokens for tenant:test [request req-1] [trace {trace}]"
        )
    );
    assert_eq!((error.request_id(), error.trace_id()), (Some("req-1"), Some(trace.as_str())));
}

#[tokio::test]
async fn a_wrong_unit_names_both_units() {
    on_both_authorities(&[Budget::new("tenant:test", Amount::credits(5))], async |_, client| {
        let error = client.scope(spend(1, 1)).await.unwrap_err();
        assert_eq!((error.kind(), error.is_ceiling()), (ErrorKind::UnitMismatch, false));
        assert!(
            ["CREDITS", "TOKENS"].iter().all(|unit| error.to_string().contains(unit)),
            "{error}"
        );
    })
    .await;
}

#[tokio::test]
async fn with_nothing_configured_calls_are_refused_with_both_ways_to_start() {
    let error = Client::builder().build().unwrap().scope(spend(1, 1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotConfigured);
    let home = tempfile::tempdir().unwrap();
    let implicit =
        String::from_utf8(worker("spend", home.path()).output().unwrap().stderr).unwrap();
    for message in [error.to_string(), implicit] {
        assert!(message.contains("[[budget]]") && message.contains("CYCLES_BASE_URL"), "{message}");
    }
}

#[test]
fn a_call_with_no_client_loads_one() {
    let home = tempfile::tempdir().unwrap();
    let file = "tenant = 'a'\n[[budget]]\nscope = 'tenant:a'\nlimit = '3 tokens'";
    std::fs::write(home.path().join("cycles.toml"), file).unwrap();
    assert_eq!(finish(&mut worker("spend-until-refused", home.path())).lines().count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_concurrent_calls_with_room_for_ten_run_ten_bodies() {
    on_both_authorities(&[tokens(100)], async |kit, client| {
        #[cycles(estimate = 10, unit = "tokens")]
        async fn work(ran: Arc<AtomicUsize>) -> Result<(), Error> {
            ran.fetch_add(1, Ordering::SeqCst);
            tokio::task::yield_now().await;
            Ok(())
        }
        let ran = Arc::new(AtomicUsize::new(0));
        let calls = (0..200).map(|_| tokio::spawn(client.scope(work(Arc::clone(&ran)))));
        let results = soon(futures_util::future::try_join_all(calls)).await.unwrap();
        assert_eq!(
            results.iter().filter(|r| r.as_ref().is_err_and(Error::is_ceiling)).count(),
            190
        );
        assert_eq!((ran.load(Ordering::SeqCst), kit.spent_and_held().await), (10, (100, 0)));
    })
    .await;
}

#[tokio::test]
async fn current_describes_the_call_and_takes_its_notes() {
    #[cycles(estimate = 30, unit = "tokens", agent = "Ada", metadata = { "step": 1, "kept": true })]
    async fn noting(kit: &TestKit) -> Result<(), Error> {
        let call = current().unwrap();
        assert_eq!(call.id(), Some(kit.reserved()[0].id.as_str()));
        assert_eq!((call.decision(), call.caps(), call.spend()), (Decision::Allow, None, None));
        assert_eq!(call.scopes(), ["tenant:test", "tenant:test/agent:ada"]);
        assert_eq!(
            (call.balances()[0].remaining.amount, call.estimate()),
            (70, Amount::tokens(30))
        );
        call.set_spend(5);
        call.add_spend(2_usize);
        assert_eq!(call.spend(), Some(Amount::tokens(7)));
        call.set_metrics(Metrics::new().tokens_input(1).tokens_output(9).model_version("m"));
        call.set_metrics(Metrics::new().tokens_output(2).custom("cached", true));
        call.set_metadata("step", 2);
        Ok(())
    }
    on_both_authorities(&[tokens(100)], async |kit, client| {
        client.scope(noting(kit)).await.unwrap();
        let mut commit = kit.sent(Commit).remove(0).body;
        commit["metrics"]["latency_ms"].take();
        assert_eq!(commit["actual"]["amount"], 7);
        assert_eq!(commit["metadata"], json!({ "step": 2, "kept": true }));
        let metrics = json!({ "tokens_input": 1, "tokens_output": 2, "model_version": "m",
            "latency_ms": null, "custom": { "cached": true } });
        assert_eq!(commit["metrics"], metrics);
    })
    .await;
}

#[tokio::test]
async fn current_is_right_under_nesting_concurrency_and_spawning() {
    #[cycles(estimate = own, unit = "tokens")]
    async fn level(own: u64) -> Result<(), Error> {
        let is_own = move || assert_eq!(current().unwrap().estimate().amount, own);
        for _ in 0..3 {
            tokio::task::yield_now().await;
            is_own();
        }
        if own < 100 {
            tokio::try_join!(Box::pin(level(own * 10)), Box::pin(level(own * 10 + 1)))?;
        }
        is_own();
        assert!(tokio::spawn(async { current() }).await.unwrap().is_none());
        tokio::spawn(inherit(async move { is_own() })).await.unwrap();
        Ok(())
    }
    let kit = TestKit::unlimited();
    kit.scope(level(1)).await.unwrap();
    assert!(current().is_none());
    let mut charges = kit.charges();
    charges.sort_unstable();
    assert_eq!(charges, [1, 10, 11, 100, 101, 110, 111]);
}

#[tokio::test]
async fn the_client_is_the_options_then_the_enclosing_calls_then_the_scopes() {
    #[cycles(estimate = 1, unit = "tokens", client = client)]
    async fn outer(client: &Client) -> Result<u64, Error> {
        tokio::spawn(inherit(spend(2, 2))).await.unwrap()?;
        spend(3, 3).await
    }
    let (named, scoped, wider) = (TestKit::unlimited(), TestKit::unlimited(), TestKit::unlimited());
    let calls = async {
        outer(named.client()).await.unwrap();
        Client::current().unwrap().reserve(Amount::tokens(4)).await.unwrap().commit(4).await;
    };
    wider.scope(scoped.scope(calls)).await;
    assert_eq!(
        [named.charges(), scoped.charges(), wider.charges()],
        [vec![2, 3, 1], vec![4], vec![]]
    );
}

#[tokio::test]
async fn an_ambiguous_reserve_is_repeated_once_with_its_key() {
    on_both_authorities(&[tokens(100)], async |kit, client| {
        kit.script(Reserve, Fault::lose_reply());
        client.scope(spend(10, 7)).await.unwrap();
        let reserves = kit.sent(Reserve);
        assert_eq!((reserves.len(), &reserves[0].text), (2, &reserves[1].text));
        assert_eq!(kit.spent_and_held().await, (7, 0));

        kit.script(Reserve, error_reply(500, "INTERNAL_ERROR"));
        kit.script(Reserve, Fault::lose_request());
        let error = client.scope(spend(10, 7)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_outage(), error.is_ceiling()),
            (ErrorKind::Unreachable, true, false)
        );
        assert_eq!(kit.sent(Reserve).len(), 4);

        kit.script(Reserve, Fault::throttle(3));
        let error = client.scope(spend(10, 7)).await.unwrap_err();
        assert_eq!(
            (error.retry_after(), kit.sent(Reserve).len()),
            (Some(cycles_tests::secs(3)), 5)
        );
    })
    .await;
}

#[tokio::test]
async fn an_unknown_decision_is_no_allow_and_its_hold_is_released() {
    let served = Served::new(100);
    served.kit.script(Reserve, Fault::edit_reply(|reply| reply["decision"] = json!("ALLOW_LATER")));
    let client = served.client();
    assert_eq!(client.scope(spend(10, 7)).await.unwrap_err().kind(), ErrorKind::UnexpectedReply);
    client.flush(None).await;
    assert_eq!(served.kit.operations(), [Reserve, Release]);
}

#[tokio::test]
async fn an_allow_without_a_hold_is_refused_as_observe_mode() {
    let served = Served::new(100);
    served
        .kit
        .script(Reserve, Fault::reply(200, &[], r#"{"decision":"ALLOW","affected_scopes":[]}"#));
    let error = served.client().scope(spend(10, 7)).await.unwrap_err();
    assert!(error.to_string().contains("observe mode"), "{error}");
}

#[tokio::test]
async fn a_client_for_another_tenant_has_its_own_key_and_journal_and_shares_connections() {
    let served = Served::of(TestKit::unlimited());
    let client = served.journaled().agent("bot").retry_enabled(false).build().unwrap();
    served.kit.intercept(|request| {
        (request.operation == Commit).then(|| error_reply(500, "INTERNAL_ERROR"))
    });
    client.scope(spend(1, 1)).await.unwrap();
    client.for_tenant("other", "other-key").unwrap().scope(spend(1, 1)).await.unwrap();

    let reserve = &served.kit.sent(Reserve)[1];
    assert_eq!(reserve.body["subject"], json!({ "tenant": "other", "agent": "bot" }));
    assert_eq!(reserve.headers["x-cycles-api-key"], "other-key");
    let files = served.files("json");
    assert_ne!(files[0].parent(), files[1].parent());
    assert!(served.server.connections() <= 2, "{}", served.server.connections());
    assert!(
        client.for_tenant("no/slash", "key").is_err() && client.for_tenant("other", " ").is_err()
    );

    served.kit.intercept(|_| None);
    assert!(client.flush(None).await.is_settled());
    assert_eq!(served.kit.charges(), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn no_body_starts_on_a_hold_that_expired_while_its_answer_was_lost() {
    let kit = TestKit::new([tokens(100)]);
    kit.script(Reserve, Fault::hold_reply(&cycles_runtime::testing::Gate::new()));
    let error =
        kit.client().reserve(Amount::tokens(10)).ttl(cycles_tests::secs(2)).await.unwrap_err();
    assert!(error.is_outage() && error.to_string().contains("expired"), "{error}");
    assert_eq!(kit.spent_and_held().await, (0, 0));
}
