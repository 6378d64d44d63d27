//! Where a model's price comes from.

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, ClientBuilder, Error, Price, usd};
use cycles_tests::Inspect;
use serde_json::json;

use super::{CHAT, Wire, kit, priced, question_with, refusal, reply, whole};

fn from_file(dir: &std::path::Path, text: &str) -> Result<TestKit, Error> {
    let path = dir.join("cycles.toml");
    let budget = "[[budget]]\nscope = 'tenant:test'\nlimit = '$100'";
    std::fs::write(&path, format!("tenant = 'test'\n{text}\n{budget}")).unwrap();
    TestKit::from_builder(ClientBuilder::from_file(path)?)
}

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
    kit.scope(Wire::new(Meter::new()).ask_at(CHAT, &body)).await.unwrap();
    assert_eq!(kit.spent_and_held().await, (50, 0));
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
