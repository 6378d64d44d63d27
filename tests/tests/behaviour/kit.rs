//! The test kit itself.

use cycles_runtime::testing::Operation::Reserve;
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Caps, ClientBuilder, Decision, ErrorKind};
use cycles_tests::{Inspect, Served, ms, spend};

#[tokio::test]
async fn it_scripts_caps_and_denials_and_records_each_effect_once() {
    let kit = TestKit::unlimited();
    let caps = Caps::new().cooldown(ms(5)).max_steps_remaining(2).allow_tool("a");
    let sent =
        serde_json::json!({ "cooldown_ms": 5, "max_steps_remaining": 2, "tool_allowlist": ["a"] });
    assert_eq!(serde_json::json!(caps), sent);
    kit.script(Reserve, Fault::caps(caps.clone()));
    kit.script(Reserve, Fault::deny(ErrorKind::BudgetFrozen));
    kit.script(Reserve, Fault::deny(ErrorKind::DebtOutstanding));
    kit.script(Reserve, Fault::lose_reply());

    let guard =
        kit.client().reserve(Amount::credits(4)).agent("ada").action_name("n").await.unwrap();
    assert_eq!(
        (guard.call().decision(), guard.call().caps()),
        (Decision::AllowWithCaps, Some(&caps))
    );
    assert_eq!(kit.scope(spend(1, 1)).await.unwrap_err().kind(), ErrorKind::BudgetFrozen);
    assert_eq!(
        kit.client().reserve(Amount::credits(1)).shadow().await.unwrap().call().decision(),
        Decision::Deny
    );
    kit.scope(spend(3, 2)).await.unwrap();
    guard.release().await;

    assert_eq!(
        (kit.reserved().len(), kit.charges(), kit.released()),
        (2, vec![2], kit.reserved()[..1].to_vec())
    );
    assert_eq!(
        (kit.released()[0].subject.agent.as_deref(), kit.released()[0].action.name.as_str()),
        (Some("ada"), "n")
    );
}

#[tokio::test]
async fn it_takes_a_programs_budgets_and_leaves_its_server_and_ledger_alone() {
    let dir = tempfile::tempdir().unwrap();
    let file = "tenant = 'a'\nserver.base_url = 'http://127.0.0.1:9'\nledger.path = 'real.db'\n\
        [[budget]]\nscope = 'tenant:a'\nlimit = '5 tokens'";
    std::fs::write(dir.path().join("cycles.toml"), file).unwrap();
    let kit =
        TestKit::from_builder(ClientBuilder::from_file(dir.path().join("cycles.toml")).unwrap())
            .unwrap();
    assert!(kit.scope(spend(6, 6)).await.unwrap_err().is_ceiling());
    assert!(!dir.path().join("real.db").exists());
}

#[tokio::test]
async fn its_server_refuses_what_a_real_one_would() {
    let served = Served::new(10);
    let client = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
    let post = || client.post(format!("{}/v1/reservations", served.server.url()));
    let valid = serde_json::json!(cycles_tests::reserve_request(1)).to_string();
    for (request, status) in [
        (post().body(valid.clone()), 401),
        (post().header("x-cycles-api-key", "k").body("{"), 400),
        (post().header("x-cycles-api-key", "k").body(valid.replace("test", "a b")), 400),
        (
            post()
                .header("x-cycles-api-key", "k")
                .header("x-idempotency-key", "other")
                .body(valid.clone()),
            400,
        ),
        (post().header("x-cycles-api-key", "k").body(valid), 200),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}
