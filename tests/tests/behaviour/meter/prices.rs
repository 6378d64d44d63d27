//! Where a model's price comes from.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Price, usd};
use cycles_tests::{Inspect, secs};
use serde_json::{Value, json};

use super::priced_kit::from_file;
use super::{ANSWER, CHAT, COST, Wire, kit, priced, question_with, refusal, reply, whole};

/// The charge for a reply from `answered`, with a million tokens each way, of which half the input is cached.
async fn charge(kit: &TestKit, url: &str, asked: &str, answered: &str) -> Amount {
    let details = json!({ "cached_tokens": 500_000 });
    let usage = json!({ "prompt_tokens": 1_000_000, "completion_tokens": 1_000_000, "prompt_tokens_details": details });
    let text = json!({ "model": answered, "usage": usage }).to_string();
    let wire =
        Wire::answering(Meter::new(), move || Ok(reply(200, "application/json", whole(&text))));
    kit.scope(wire.ask_at(url, &question_with(&json!({ "model": asked })))).await.unwrap();
    kit.committed().last().unwrap().amount
}

#[tokio::test]
async fn an_unpriced_model_is_refused_with_lines_that_price_it() {
    let (kit, wire) = (kit(100_000), Wire::new(Meter::new()));
    let body = question_with(&json!({ "model": "my \"own\"" }));
    let error = refusal(&kit.scope(wire.ask_at(CHAT, &body)).await.unwrap_err());
    assert!(!error.is_ceiling() && wire.received().is_empty());

    let text = error.to_string();
    let lines: Vec<_> = text.lines().filter(|line| line.starts_with("    ")).collect();
    let mended = from_file(tempfile::tempdir().unwrap().path(), &lines.join("\n")).unwrap();
    assert_eq!(charge(&mended, CHAT, "my \"own\"", "other").await, usd!("$1.50").into());

    let unlimited = TestKit::unlimited();
    unlimited.scope(Wire::new(Meter::new().in_tokens()).ask_at(CHAT, &body)).await.unwrap();
    assert_eq!(unlimited.committed()[0].amount, Amount::tokens(37));
}

#[tokio::test]
async fn a_model_priced_at_zero_runs_on_a_spent_budget() {
    let free = Price::per_million_tokens(usd!("$0"), usd!("$0"));
    let kit = TestKit::from_builder(priced(10).price("local", free)).unwrap();
    kit.client().reserve(usd!("$0.0000001")).await.unwrap().commit(50).await;
    let body = question_with(&json!({ "model": "local" }));
    for (answered_by, spent) in [("local", 50), ("m", 50 + COST)] {
        let answer = ANSWER.replace(r#""m""#, &format!("{answered_by:?}"));
        kit.scope(Wire::giving(Meter::new(), answer).ask_at(CHAT, &body)).await.unwrap();
        assert_eq!(kit.spent_and_held().await, (spent, 0));
    }
}

#[tokio::test]
async fn the_model_that_answered_is_priced_and_an_entry_overrides_the_data() {
    let (dir, url) = (tempfile::tempdir().unwrap(), "api.openai.com/v1/chat/completions");
    let kit = from_file(dir.path(), "").unwrap();
    assert_eq!(charge(&kit, url, "gpt-4o-mini", "gpt-4o-2024-08-06").await, usd!("$11.875").into());
    assert!(kit.client().status().await.to_string().contains("bundled, as of 2026-10-20"));

    let own = "[[price]]\nmodel = 'GPT-4o'\ninput_per_million = '$2'\noutput_per_million = '$4'\ncached_input_per_million = '$1'";
    let kit = from_file(dir.path(), own).unwrap();
    assert_eq!(charge(&kit, url, "gpt-4o", "gpt-4o-2024-08-06").await, usd!("$5.50").into());
}

#[tokio::test]
async fn a_newer_data_file_overrides_the_bundled_prices() {
    let dir = tempfile::tempdir().unwrap();
    let prices = json!({ "input_mtok": 1, "output_mtok": 2 });
    let models = json!([{ "id": "next", "match": { "equals": "next" }, "prices": prices }]);
    let data = json!([{ "id": "openai", "name": "OpenAI", "api_pattern": "https://api\\.openai\\.com", "models": models }]);
    std::fs::write(dir.path().join("data.json"), format!("\u{feff}{data}")).unwrap();
    let kit = from_file(dir.path(), "[meter]\nprice_data = 'data.json'").unwrap();
    let url = "api.openai.com/v1/chat/completions";
    assert_eq!(charge(&kit, url, "next", "next").await, usd!("$3").into());
    assert!(kit.client().status().await.to_string().contains("data.json, as of"));
}

#[test]
fn a_wrong_price_is_refused_with_its_line() {
    for (text, said) in [
        (
            "[[price]]\nmodel = 'm'\ninput_per_million = '$1'",
            ":2: price: it needs `output_per_million`",
        ),
        ("[[price]]\ninput_per_milion = '$1'", "the nearest is price.input_per_million"),
        ("[[price]]\ninput_per_million = '3 tokens'", ":3: price.input_per_million"),
        ("[meter]\nprice_data = 'cycles.toml'", "meter.price_data: cannot use"),
    ] {
        let error = from_file(tempfile::tempdir().unwrap().path(), text).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn cached_tokens_are_part_of_the_input_and_cost_their_own_rate() {
    let plain = Price::per_million_tokens(usd!("$4"), usd!("$10"));
    let caching = plain.cached_input(usd!("$1")).cache_write(usd!("$5"));
    let cost = |price: Price| price.cost_with_cache(4_000_000, 2_000_000, 1_000_000, 1_000_000);
    assert_eq!((cost(plain), cost(caching)), (usd!("$26"), usd!("$21")));
}

/// What is held for each token of input and of output, in microcents.
async fn rates_held(kit: &TestKit, url: &str, members: Value) -> (u64, u64) {
    let held = async |padding: usize, limit: u64| {
        let mut body = question_with(&members);
        (body["user"], body["max_tokens"]) = ("a".repeat(padding).into(), limit.into());
        kit.scope(Wire::new(Meter::new()).ask_at(url, &body)).await.unwrap();
        kit.reserved().last().unwrap().amount.amount
    };
    let base = held(0, 1_000).await;
    // The prices are floats, so a hold may be a microcent over.
    let per_token = |more: u64| (more - base + 1) / 1_000;
    (per_token(held(1_000, 1_000).await), per_token(held(0, 2_000).await))
}

#[tokio::test]
async fn a_listed_model_is_held_at_the_dearest_rate_that_the_request_can_meet() {
    let kit = TestKit::unlimited();
    let (anthropic, sonnet) = ("api.anthropic.com/v1/messages", "claude-sonnet-4-5");
    let for_an_hour = json!([{ "name": "add", "cache_control": { "ttl": "1h" } }]);
    for (url, members, rates) in [
        ("api.openai.com/v1/chat/completions", json!({ "model": "gpt-4o" }), (250, 1_000)),
        (anthropic, json!({ "model": sonnet }), (375, 1_500)),
        (anthropic, json!({ "model": sonnet, "tools": for_an_hour }), (600, 1_500)),
        (anthropic, json!({ "model": sonnet, "system": for_an_hour }), (600, 1_500)),
        (anthropic, json!({ "model": sonnet, "system": "a".repeat(200_000) }), (750, 2_250)),
        ("openrouter.ai/api/v1/chat/completions", json!({ "model": "any/gpt-4o" }), (250, 1_000)),
        // This one has a fee for each request, which is no part of its rates.
        ("api.perplexity.ai/chat/completions", json!({ "model": "sonar" }), (100, 100)),
    ] {
        assert_eq!(rates_held(&kit, url, members).await, rates, "{url}");
    }
}

#[tokio::test]
async fn a_hold_follows_a_price_that_changes_while_the_program_runs() {
    let (kit, url) = (TestKit::unlimited(), "api.openai.com/v1/chat/completions");
    // These days are the 9th and the 11th of June 2025.
    for (day, rates) in [(20_248, (1_000, 4_000)), (20_250, (200, 800))] {
        kit.set_time(SystemTime::UNIX_EPOCH + secs(day * 86_400));
        assert_eq!(rates_held(&kit, url, json!({ "model": "o3" })).await, rates);
    }
}

#[tokio::test]
async fn a_model_with_one_rate_of_zero_is_not_free() {
    for (input, output) in [(usd!("$0"), usd!("$1")), (usd!("$1"), usd!("$0"))] {
        let price = Price::per_million_tokens(input, output);
        let kit = TestKit::from_builder(priced(10).price("half", price)).unwrap();
        let body = question_with(&json!({ "model": "half" }));
        let error = kit.scope(Wire::new(Meter::new()).ask_at(CHAT, &body)).await.unwrap_err();
        assert!(refusal(&error).is_ceiling());
    }
}

#[tokio::test]
async fn a_server_of_open_models_does_not_take_a_makers_price() {
    let (kit, wire) = (TestKit::unlimited(), Wire::new(Meter::new()));
    let body = question_with(&json!({ "model": "gpt-4o" }));
    for url in ["provider.test/api/chat", "provider.test:11434/v1/chat/completions"] {
        let error = refusal(&kit.scope(wire.ask_at(url, &body)).await.unwrap_err());
        assert!(error.to_string().contains("no price"), "{error}");
    }
}

#[tokio::test]
async fn status_gives_the_age_of_a_data_file_and_one_too_large_is_refused_unread() {
    let (dir, setting) = (tempfile::tempdir().unwrap(), "[meter]\nprice_data = 'data.json'");
    let mut file = File::create(dir.path().join("data.json")).unwrap();
    file.write_all(br#"[{ "id": "a", "name": "A", "api_pattern": "a", "models": [] }]"#).unwrap();
    file.set_modified(SystemTime::now() - secs(3 * 86_400 + 60)).unwrap();
    let status = from_file(dir.path(), setting).unwrap().client().status().await.to_string();
    assert!(status.contains("3 days old"), "{status}");

    file.set_len((64 << 20) + 1).unwrap();
    let error = from_file(dir.path(), setting).unwrap_err().to_string();
    assert!(error.contains("at most 64 MiB"), "{error}");
}
