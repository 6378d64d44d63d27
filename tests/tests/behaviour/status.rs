//! Status, from inside a program.

use cycles_runtime::testing::Operation::{Balances, Commit};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Budget, Client, Period, RunLimits, Subject, usd};
use cycles_tests::{Inspect, Served, secs, spend, tokens};
use serde_json::json;

#[tokio::test(start_paused = true)]
async fn the_page_and_line_in_the_docs_are_the_real_ones() {
    let builder = Client::builder()
        .tenant("acme")
        .run_limits(RunLimits::new().max_steps(40))
        .budget(Budget::new("tenant:acme", usd!("$50")))
        .budget(Budget::new("tenant:acme/agent:*", usd!("$5")).period(Period::Day));
    let kit = TestKit::from_builder(builder).unwrap();
    kit.set_time(std::time::UNIX_EPOCH + secs(1_800_000_000));
    kit.client().reserve(usd!("$4")).agent("ada").await.unwrap().commit(usd!("$3.75")).await;
    let _running = kit.client().reserve(usd!("$0.25")).agent("ada").await.unwrap();

    let status = kit.client().status().await;
    let page: Vec<String> = status.to_string().lines().map(str::to_owned).collect();
    let shown = page[..page.iter().position(|row| row == "Settings:").unwrap() + 3].join("\n");
    let docs = include_str!("../../../docs/command.md");
    assert!(docs.contains(&format!("```text\n{shown}\n  ...\n```")), "{shown}");
    assert!(docs.contains(&format!("```text\n{}\n```", status.line())), "{}", status.line());
    let row = json!({ "scope": "tenant:acme/agent:ada", "unit": "USD_MICROCENTS", "limit": "$5.00", "left": "$1.00",
        "percent_left": 20, "spent": "$3.75", "held": "$0.25", "period": "day", "resets": "2027-01-16T00:00:00Z",
        "budget": "tenant:acme/agent:*", "account": "ada", "numbers": { "limit": 500_000_000, "left": 100_000_000,
        "spent": 375_000_000, "held": 25_000_000, "debt": 0, "credit": 0, "resets_at_ms": 1_800_057_600_000_u64 } });
    assert_eq!(status.to_json()["budgets"][0], row);
}

#[tokio::test]
async fn it_is_complete_before_the_first_call_and_only_reads() {
    cycles_tests::on_both_authorities(&[tokens(100)], async |kit, client| {
        let status = client.with_subject(Subject::new().agent("ada")).status().await.to_json();
        assert_eq!(
            (&status["budgets"][0]["left"], &status["pending_records"]),
            (&json!("100 tokens"), &json!(0))
        );
        assert_eq!(
            (&status["settings"][4]["value"], &status["settings"][4]["source"]),
            (&json!("ada"), &json!("derived client"))
        );
        assert!(kit.operations().iter().all(|operation| *operation == Balances));
    })
    .await;
}

#[tokio::test]
async fn what_is_not_known_is_said_in_words_and_a_servers_text_is_made_safe() {
    let served = Served::new(100);
    let client = served.journaled().retry_enabled(false).build().unwrap();
    served.kit.script(Commit, Fault::lose_request());
    client.scope(spend(1, 1)).await.unwrap();
    served.kit.script(Balances, Fault::lose_request());
    let page = client.status().await.to_string();
    assert!(
        page.contains("Budgets: not known: could not reach")
            && page.contains("Pending records: 1\n"),
        "{page}"
    );

    let balance = json!({ "scope": "a", "scope_path": "a\u{1b}[2J\nMode: off", "remaining": { "unit": "TOKENS", "amount": -5 } });
    served
        .kit
        .script(Balances, Fault::reply(200, &[], json!({ "balances": [balance] }).to_string()));
    let page = client.status().await.to_string();
    assert!(
        page.contains("  a\\u{1b}[2J\\nMode: off\n    left: -5 tokens\n    limit: not known"),
        "{page}"
    );
}

#[tokio::test]
async fn of_many_budgets_the_most_used_come_first_and_a_filter_finds_the_rest() {
    cycles_tests::on_both_authorities(
        &[Budget::new("tenant:test/agent:*", Amount::tokens(1_000))],
        async |_, client| {
            for n in 1..=250 {
                client
                    .reserve(Amount::tokens(n * 4 - 1))
                    .agent(format!("a{n}"))
                    .await
                    .unwrap()
                    .commit(n * 4 - 1)
                    .await;
            }
            let status = client.status().await.to_json();
            assert_eq!(
                (&status["budgets"][0]["scope"], &status["budgets"][0]["percent_left"]),
                (&json!("tenant:test/agent:a250"), &json!(1))
            );
            assert_eq!(
                (&status["budgets"][19]["scope"], &status["budgets_not_shown"]),
                (&json!("tenant:test/agent:a231"), &json!(230))
            );
            let found = client.status_of("Agent:A1").await.to_json();
            assert_eq!(
                (found["budgets"].as_array().unwrap().len(), &found["budgets"][0]["left"]),
                (1, &json!("997 tokens"))
            );
        },
    )
    .await;
}
