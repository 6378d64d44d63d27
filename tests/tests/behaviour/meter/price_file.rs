//! A file of prices in LiteLLM's format, and a file that changes while the program runs.

use std::path::PathBuf;

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::usd;
use cycles_tests::secs;
use reqwest::header::AUTHORIZATION;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::priced_kit::{
    OPENAI, ask, assert_input_prices, charged, chat, early_november, from_file, is_estimate,
    last_charge, last_hold,
};
use super::{CHAT, Wire, merged, notices, post, refusal};

const SETTING: &str = "[meter]\nprice_data = 'prices.json'";

/// An entry with so many dollars for a million tokens of input and twice that for output, and `fields`.
fn listed(provider: &str, dollars: f64, fields: &Value) -> Value {
    let entry = json!({
        "litellm_provider": provider, "mode": "chat",
        "input_cost_per_token": dollars / 1e6, "output_cost_per_token": dollars / 5e5,
    });
    merged(entry, fields)
}

fn with_file(list: &Value) -> (TestKit, PathBuf, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("prices.json");
    std::fs::write(&path, format!("\u{feff}{list:#}\r\n")).unwrap();
    let kit = from_file(dir.path(), SETTING).unwrap();
    kit.set_time(early_november());
    (kit, path, dir)
}

#[tokio::test]
async fn a_model_has_the_price_of_its_own_host_and_region() {
    let none = json!({});
    let (kit, ..) = with_file(&json!({
        "sample_spec": { "litellm_provider": "any", "max_output_tokens": "a number" },
        "gpt-4o": listed("openai", 1.0, &json!({ "regional_processing_uplift_multiplier_eu": 1.5 })),
        "azure/gpt-4o": listed("azure", 2.0, &none),
        "deepinfra/Org/Open": listed("deepinfra", 3.0, &none),
        "deepinfra/latest": { "alias_of": "deepinfra/Org/Open" },
        "maker.open": listed("bedrock_converse", 4.0, &none),
        "bedrock/ap-south-1/maker.open": listed("bedrock_converse", 5.0, &none),
        "mistral/new": listed("mistral", 6.0, &none),
        "together_ai/unpriced": { "litellm_provider": "together_ai", "mode": "chat" },
        "together_ai/half": { "litellm_provider": "together_ai", "mode": "chat", "input_cost_per_token": 1 },
        "together_ai/by-the-song": listed("together_ai", 0.0, &json!({ "output_cost_per_image": 0.08 })),
        "together_ai/negative": listed("together_ai", -1.0, &none),
    }));
    let prices = [
        ("api.openai.com", "gpt-4o", "$1"),
        ("api.openai.com", "gpt-4o-2024-08-06", "$1"),
        ("eu.api.openai.com", "gpt-4o", "$1.50"),
        ("a.openai.azure.com", "gpt-4o", "$2"),
        ("api.deepinfra.com", "org/open", "$3"),
        ("api.deepinfra.com", "latest", "$3"),
        ("bedrock-runtime.us-east-1.amazonaws.com", "maker.open", "$4"),
        ("bedrock-runtime.ap-south-1.amazonaws.com", "maker.open", "$5"),
        ("gateway.test", "new", "$6"),
        ("gateway.test", "deepinfra/Org/Open", "$3"),
        // The bundled prices have what the file lacks.
        ("api.openai.com", "gpt-4.1", "$2"),
    ];
    assert_input_prices(&kit, &prices).await;
    for model in ["unpriced", "half", "by-the-song", "negative", "org/open", "sample_spec"] {
        let (wire, url) = (Wire::new(Meter::new()), "api.together.ai/v1/chat/completions");
        let error = kit.scope(wire.ask_at(url, &ask(model))).await.unwrap_err();
        assert!(refusal(&error).to_string().contains("no price"), "{model}: {error}");
    }
}

#[tokio::test]
async fn tiers_long_context_and_the_cache_have_the_files_rates() {
    let (kit, ..) = with_file(&json!({
        "x": listed("openai", 1.0, &json!({
            "output_cost_per_reasoning_token": 2e-6, "cache_read_input_token_cost": 1e-7,
            "input_cost_per_token_above_200k_tokens": 3e-6, "output_cost_per_token_above_200k_tokens": 4e-6,
            "input_cost_per_token_priority": 2e-6, "output_cost_per_token_priority": 5e-6,
            "input_cost_per_token_flex": 5e-7, "output_cost_per_token_flex": 1e-6,
        })),
        "stepped": { "litellm_provider": "openai", "mode": "chat", "tiered_pricing": [
            { "range": [0, 200_000.0], "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6 },
            { "range": [200_000.0, 1e6], "input_cost_per_token": 7e-6, "output_cost_per_token": 8e-6 },
        ] },
    }));
    for (model, tier, input, dollars) in [
        ("x", "default", 200_000, "$0.31"),
        ("x", "default", 200_001, "$0.710003"),
        ("x", "priority", 200_000, "$0.72"),
        ("x", "fast", 200_000, "$0.72"),
        ("x", "flex", 200_000, "$0.16"),
        // The file has no priority rates for long context, so the standard ones are doubled too.
        ("x", "priority", 300_000, "$2.02"),
        ("stepped", "default", 200_000, "$0.40"),
        ("stepped", "default", 300_000, "$2.90"),
    ] {
        let usage = json!({
            "prompt_tokens": input, "prompt_tokens_details": { "cached_tokens": 100_000 },
            "completion_tokens": 100_000, "completion_tokens_details": { "reasoning_tokens": 50_000 },
        });
        let cost =
            charged(&kit, OPENAI, &ask(model), &json!({ "service_tier": tier, "usage": usage }))
                .await;
        assert_eq!(cost, dollars.parse().unwrap(), "{model} {tier} {input}");
        assert!(!is_estimate(&kit));
    }
}

#[tokio::test]
async fn a_price_follows_the_files_schedule_and_its_hours() {
    let windows = json!([{ "hours_utc": ["23:00-01:00"], "weekdays": [1, 2] }, { "hours_utc": "00:00-00:00", "weekdays": [7] }]);
    let (kit, ..) = with_file(&json!({ "x": listed("openai", 4.0, &json!({
        "off_peak_pricing": { "windows": windows, "input_cost_per_token": 1e-6 },
        "scheduled_pricing": [{ "effective_at": "2026-11-04T00:00:00Z", "input_cost_per_token": 9e-6 }],
    })) }));
    // The hours are from noon on a Monday.
    for (hours, dollars) in
        [(0, "$4"), (11, "$1"), (12, "$1"), (13, "$4"), (36, "$9"), (6 * 24, "$1")]
    {
        kit.set_time(early_november() + secs(hours * 3_600));
        assert_eq!(
            chat(&kit, OPENAI, "x", [1_000_000, 0]).await,
            dollars.parse().unwrap(),
            "{hours}"
        );
    }
}

#[tokio::test]
async fn an_image_has_the_files_price_for_its_size_and_quality() {
    let image = |field: &str, dollars: f64| json!({ "litellm_provider": "openai", "mode": "image_generation", field: dollars });
    let (kit, ..) = with_file(&json!({
        "draws": image("output_cost_per_image", 0.04),
        "hd/1792-x-1024/draws": image("input_cost_per_image", 0.12),
        "by-pixel": image("input_cost_per_pixel", 1e-7),
    }));
    for (asked, dollars) in [
        (json!({ "model": "draws", "n": 2 }), "$0.08"),
        (json!({ "model": "draws", "n": 2, "quality": "hd", "size": "1792x1024" }), "$0.24"),
        (json!({ "model": "by-pixel", "n": 2, "width": 500, "height": 200 }), "$0.02"),
    ] {
        let cost =
            charged(&kit, "api.openai.com/v1/images/generations", &asked, &r#"{"data":[{},{}]}"#)
                .await;
        assert_eq!((cost, last_hold(&kit)), (dollars.parse().unwrap(), cost), "{asked}");
    }
}

#[tokio::test]
async fn no_more_output_is_held_than_the_model_can_write() {
    let free_input = json!({ "input_cost_per_token": 0, "max_output_tokens": 500 });
    let (kit, ..) = with_file(
        &json!({ "x": listed("openai", 1.0, &free_input), "maker.x": listed("bedrock", 1.0, &free_input) }),
    );
    // A hard limit does not cut a request's own limit on the file's word, which can be wrong.
    let hard = Wire::new(Meter::new().hard_limit());
    for (limit, held, held_by_a_hard_limit) in
        [(Value::Null, 500, 500), (json!(9_000), 500, 9_000), (json!(200), 200, 200)]
    {
        let asked = json!({ "model": "x", "max_completion_tokens": limit });
        kit.scope(Wire::new(Meter::new()).ask_at(OPENAI, &asked)).await.unwrap();
        assert_eq!(last_hold(&kit).microcents(), held * 200, "{asked}");
        kit.scope(hard.ask_at(OPENAI, &asked)).await.unwrap();
        assert_eq!(last_hold(&kit).microcents(), held_by_a_hard_limit * 200, "{asked}");
        assert_eq!(hard.last()["max_completion_tokens"], held_by_a_hard_limit);
    }

    let mut signed = post("bedrock-runtime.us-east-1.amazonaws.com/model/maker.x/converse", "{}");
    signed.headers_mut().insert(AUTHORIZATION, "AWS4-HMAC-SHA256 made-up".parse().unwrap());
    kit.scope(hard.send(signed)).await.unwrap();
    assert_eq!((last_hold(&kit).microcents(), hard.last()), (500 * 200, json!({})));
}

#[tokio::test]
async fn a_new_file_is_used_within_a_minute_and_a_bad_one_is_not() {
    let at = |dollars| json!({ "x": listed("openai", dollars, &json!({})) });
    let (kit, path, _dir) = with_file(&at(1.0));
    let after_a_minute = async || {
        kit.advance(secs(60));
        chat(&kit, OPENAI, "x", [1_000_000, 0]).await
    };
    // A request is charged by the prices that it was held by.
    let wire = Wire::giving(Meter::new(), json!({ "usage": { "prompt_tokens": 1_000_000 } }));
    let unread = kit.scope(wire.send(post(OPENAI, ask("x").to_string()))).await.unwrap();
    std::fs::write(&path, at(20.0).to_string()).unwrap();
    assert_eq!(after_a_minute().await, usd!("$20"));
    unread.text().await.unwrap();
    assert_eq!(last_charge(&kit), usd!("$1"));

    let whole = at(3.0).to_string();
    for (warnings, bad) in (1..).zip([&whole[..40], "", "[]", "<html>", r#"{"a":{"b":1}}"#]) {
        std::fs::write(&path, bad).unwrap();
        assert_eq!([after_a_minute().await, after_a_minute().await], [usd!("$20"); 2], "{bad}");
        assert_eq!(notices(&kit).len(), warnings, "{bad}");
    }
    std::fs::remove_file(&path).unwrap();
    assert_eq!(after_a_minute().await, usd!("$20"));
    assert!(
        notices(&kit).iter().all(|it| it.contains("prices.json") && it.contains("stay in use"))
    );
    std::fs::write(&path, whole).unwrap();
    assert_eq!(after_a_minute().await, usd!("$3"));
}

#[tokio::test]
async fn an_entry_can_give_a_host_the_whole_list_of_one_provider() {
    let (_, _, dir) = with_file(&json!({ "small_host/x": listed("small_host", 7.0, &json!({})) }));
    let entry = "[[price]]\nmodel = '*'\nhost = 'provider.test'\nlike = 'small_host/*'";
    let kit = from_file(dir.path(), &format!("{SETTING}\n{entry}")).unwrap();
    assert_eq!(chat(&kit, CHAT, "x", [1_000_000, 0]).await, usd!("$7"));
    assert_eq!(notices(&kit), [""; 0]);
}
