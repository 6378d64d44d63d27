//! Rates that the lists lack: those that providers publish, and those that nothing gives.

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Usd, usd};
use cycles_tests::secs;
use serde_json::{Value, json};

use super::priced_kit::{
    OPENAI, ask, charged, chat, configured, early_november, entry, is_estimate, last_hold,
    lines_to_add,
};
use super::{CHAT, Wire, merged, notices, question_with, refusal};

const RESPONSES: &str = "api.openai.com/v1/responses";
const MESSAGES: &str = "api.anthropic.com/v1/messages";

/// A reply of the Responses API with 100,000 tokens in and 10,000 out.
fn response(fields: &Value) -> Value {
    merged(json!({ "usage": { "input_tokens": 100_000, "output_tokens": 10_000 } }), fields)
}

fn vertex(location: &str) -> String {
    format!(
        "aiplatform.googleapis.com/v1/projects/p/locations/{location}/publishers/google/models/gemini-3.5-flash:generateContent"
    )
}

async fn refused_by_a_hard_limit(kit: &TestKit, url: &str, asked: &Value) -> Option<String> {
    let wire = Wire::new(Meter::new().hard_limit());
    let error = kit.scope(wire.ask_at(url, asked)).await.err()?;
    assert!(wire.received().is_empty() && !refusal(&error).is_ceiling());
    Some(refusal(&error).to_string())
}

#[tokio::test]
async fn published_multipliers_and_fees_are_charged_exactly() {
    let gemini = |tier| json!({ "usageMetadata": { "promptTokenCount": 100_000, "candidatesTokenCount": 10_000, "trafficType": tier } });
    let message = |usage: Value| json!({ "usage": merged(json!({ "input_tokens": 100_000, "output_tokens": 10_000 }), &usage) });
    let details = json!({ "cache_write_tokens": 100_000, "cache_write_tokens_details": { "ttl_12h_tokens": 100_000 } });
    let written = json!({ "usage": { "input_tokens": 100_000, "input_tokens_details": details } });
    let converse =
        json!({ "usage": { "inputTokens": 1_000_000 }, "serviceTier": { "type": "priority" } });
    let nova = "bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-pro-v1:0/converse";
    let searched = json!({ "output": [{ "type": "web_search_call" }] });
    let kit = configured(&[]);
    for (url, model, reply, dollars) in [
        (&*vertex("global"), "", gemini("ON_DEMAND"), "$0.24"),
        (&vertex("global"), "", gemini("ON_DEMAND_FLEX"), "$0.12"),
        (&vertex("global"), "", gemini("ON_DEMAND_PRIORITY"), "$0.432"),
        (&vertex("europe-west4"), "", gemini("ON_DEMAND"), "$0.264"),
        (RESPONSES, "gpt-6-astra", response(&json!({ "service_tier": "ultrafast" })), "$9"),
        (RESPONSES, "gpt-6-astra", written, "$2.50"),
        ("eu.api.openai.com/v1/responses", "gpt-5.5", response(&json!({})), "$0.88"),
        // An older model has no surcharge there.
        ("eu.api.openai.com/v1/responses", "gpt-4o", response(&json!({})), "$0.35"),
        (RESPONSES, "gpt-4.1-nano", response(&searched), "$0.024"),
        (
            OPENAI,
            "gpt-4o-search-preview",
            json!({ "usage": { "prompt_tokens": 1_000 } }),
            "$0.0275",
        ),
        (MESSAGES, "claude-opus-5", message(json!({ "inference_geo": "global" })), "$0.75"),
        (MESSAGES, "claude-opus-5", message(json!({ "inference_geo": "us" })), "$0.825"),
        (MESSAGES, "claude-opus-5", message(json!({ "speed": "fast" })), "$1.50"),
        (nova, "", converse, "$1.40"),
    ] {
        let cost = charged(&kit, url, &json!({ "model": model }), &reply).await;
        assert_eq!(cost, dollars.parse().unwrap(), "{url} {model} {reply}");
        assert!(!is_estimate(&kit), "{url} {model}");
    }
    assert_eq!(notices(&kit), [""; 0]);
}

#[tokio::test]
async fn a_dearer_speed_or_region_is_held_at_its_rate() {
    let (kit, mut holds) = (configured(&[]), Vec::new());
    for [speed, region] in [["standard", "global"], ["fast", "global"], ["standard", "us"]] {
        // The padding gives each request the same size.
        let padding = "a".repeat(20 - speed.len() - region.len());
        let fields = json!({ "model": "claude-opus-5", "speed": speed, "inference_geo": region, "system": padding });
        charged(&kit, MESSAGES, &question_with(&fields), &"{}").await;
        holds.push(last_hold(&kit).microcents());
    }
    assert_eq!([holds[1], holds[2]], [holds[0] * 2, (holds[0] * 11).div_ceil(10)]);
}

#[tokio::test]
async fn an_image_that_a_tool_draws_is_held_and_charged_at_its_own_models_price() {
    let kit = configured(&[]);
    let asking = |tool: Value| json!({ "model": "gpt-5.5", "tools": [tool] });
    let call = |status| json!({ "type": "image_generation_call", "status": status, "quality": "medium", "size": "1024x1536" });
    let counts = json!({ "image_gen": { "input_tokens": 1_000, "output_tokens": 7_000 } });
    let counted = response(
        &json!({ "output": [call("completed")], "tool_usage": counts, "service_tier": "flex" }),
    );

    let named = asking(json!({ "type": "image_generation", "model": "gpt-image-2" }));
    assert_eq!(charged(&kit, RESPONSES, &named, &counted).await, usd!("$0.40") + usd!("$0.215"));
    assert!(!is_estimate(&kit));
    let with_image = last_hold(&kit);
    let other_tool = asking(json!({ "type": "code_interpreter", "model": "gpt-image-2" }));
    charged(&kit, RESPONSES, &other_tool, &"{}").await;
    assert_eq!(with_image.saturating_sub(last_hold(&kit)), usd!("$0.21072"));

    // With no count, 1,584 tokens at $40 a million are the published size of that image.
    let uncounted = response(&json!({ "output": [call("completed"), call("failed")] }));
    let unnamed = asking(json!({ "type": "image_generation" }));
    assert_eq!(charged(&kit, RESPONSES, &unnamed, &uncounted).await, usd!("$0.86336"));
    assert!(is_estimate(&kit) && notices(&kit).is_empty());

    let unpriced = asking(json!({ "type": "image_generation", "model": "next-years" }));
    assert_eq!(charged(&kit, RESPONSES, &unpriced, &counted).await, usd!("$0.40"));
    assert!(is_estimate(&kit) && notices(&kit)[0].contains("\"next-years\""));
}

#[tokio::test]
async fn a_missing_rate_warns_once_is_an_estimate_and_is_closed_by_the_lines_it_gives() {
    let usage = json!({ "prompt_tokens": 100_000 });
    let together = "api.together.ai/v1/chat/completions";
    let in_tier = |model, tier| question_with(&json!({ "model": model, "service_tier": tier }));
    let searched = json!({ "usage": { "prompt_tokens": 100_000, "num_search_queries": 3 } });
    for (url, asked, reply, estimate, closed, hard_limit_refuses) in [
        (
            "api.deepinfra.com/v1/openai/chat/completions",
            ask("deepseek-chat"),
            json!({ "usage": usage }),
            None,
            "$0.03",
            true,
        ),
        (together, ask("openai/gpt-4o"), json!({ "usage": usage }), Some("$0.25"), "$0.03", true),
        (
            "bedrock-runtime.sa-east-1.amazonaws.com/openai/v1/chat/completions",
            ask("openai.gpt-oss-120b-1:0"),
            json!({ "usage": usage }),
            Some("$0.015"),
            "$0.03",
            true,
        ),
        // That is not its fast mode.
        (
            "api.anthropic.com/v1/chat/completions",
            in_tier("claude-opus-5", "priority"),
            json!({ "usage": usage }),
            Some("$0.50"),
            "$0.03",
            true,
        ),
        (
            OPENAI,
            in_tier("gpt-4o", "ultrafast"),
            json!({ "usage": usage }),
            Some("$0.25"),
            "$0.03",
            true,
        ),
        (
            OPENAI,
            ask("gpt-4o"),
            json!({ "usage": usage, "service_tier": "flex" }),
            Some("$0.25"),
            "$0.03",
            false,
        ),
        (
            "api.mistral.ai/v1/chat/completions",
            ask("codestral-2508"),
            searched,
            Some("$0.03"),
            "$0.06",
            false,
        ),
    ] {
        let kit = configured(&[]);
        for _ in 0..2 {
            let cost = charged(&kit, url, &asked, &reply).await;
            assert!(estimate.is_none_or(|it| cost == it.parse().unwrap()), "{url}: {cost}");
            assert!(cost > Usd::default() && is_estimate(&kit), "{url}");
        }
        let [warning] = &notices(&kit)[..] else { panic!("{url}: {:?}", notices(&kit)) };
        let refused = refused_by_a_hard_limit(&kit, url, &asked).await;
        assert_eq!(
            refused.map(|it| lines_to_add(&it)),
            hard_limit_refuses.then(|| lines_to_add(warning))
        );

        let fixed = configured(&[lines_to_add(warning)]);
        assert_eq!(
            charged(&fixed, url, &asked, &reply).await,
            closed.parse().unwrap(),
            "{warning}"
        );
        assert!(!is_estimate(&fixed) && notices(&fixed).is_empty(), "{warning}");
        assert_eq!(refused_by_a_hard_limit(&fixed, url, &asked).await, None);
    }
}

#[tokio::test]
async fn an_entry_stands_for_a_dearer_tier_with_a_warning_even_under_a_hard_limit() {
    let kit =
        configured(&[entry("model = 'x'; input_per_million = '$1'; output_per_million = '$1'")]);
    let asked = question_with(&json!({ "model": "x", "service_tier": "priority" }));
    let reply = json!({ "usage": { "prompt_tokens": 1_000_000 } });
    assert_eq!(charged(&kit, OPENAI, &asked, &reply).await, usd!("$1"));
    assert!(is_estimate(&kit) && notices(&kit)[0].contains("tier = \"priority\""));
    assert_eq!(refused_by_a_hard_limit(&kit, OPENAI, &asked).await, None);
}

#[tokio::test]
async fn a_fee_that_no_reply_can_give_is_warned_of() {
    let kit = configured(&[]);
    let reply = response(&json!({ "output": [{ "type": "code_interpreter_call" }] }));
    assert_eq!(
        charged(&kit, RESPONSES, &json!({ "model": "gpt-5.5" }), &reply).await,
        usd!("$0.80")
    );
    assert!(is_estimate(&kit) && notices(&kit)[0].contains("code interpreter"));
}

#[tokio::test]
async fn a_gateway_keeps_the_makers_price_with_one_warning_even_under_a_hard_limit() {
    let kit = configured(&[]);
    for (model, dollars) in [("gpt-4o", usd!("$2.50")), ("anthropic/claude-haiku-4-5", usd!("$1"))]
    {
        assert_eq!(chat(&kit, CHAT, model, [1_000_000, 0]).await, dollars);
        assert!(!is_estimate(&kit));
        assert_eq!(refused_by_a_hard_limit(&kit, CHAT, &ask(model)).await, None);
    }
    let [warning] = &notices(&kit)[..] else { panic!("{:?}", notices(&kit)) };
    let confirmed = configured(&[lines_to_add(warning)]);
    assert_eq!(chat(&confirmed, CHAT, "gpt-4o", [1_000_000, 0]).await, usd!("$2.50"));
    assert_eq!(notices(&confirmed), [""; 0]);

    // A host that gives its own figure needs no price.
    let reporting = configured(&[]);
    charged(
        &reporting,
        CHAT,
        &ask("gpt-4o"),
        &json!({ "usage": { "prompt_tokens": 1, "cost": 1 } }),
    )
    .await;
    assert_eq!(notices(&reporting), [""; 0]);
}

#[tokio::test]
async fn a_model_that_its_maker_gives_away_is_not_free_at_another_host() {
    let (kit, wire) = (configured(&[]), Wire::new(Meter::new()));
    for host in ["api.together.ai", "api.deepinfra.com", "gateway.test"] {
        let url = format!("{host}/v1/chat/completions");
        let error = kit.scope(wire.ask_at(&url, &ask("google/gemma-4-31B-it"))).await.unwrap_err();
        assert!(refusal(&error).to_string().contains("no price"), "{error}");
    }
    let at_google = "generativelanguage.googleapis.com/v1beta/openai/chat/completions";
    assert_eq!(chat(&kit, at_google, "gemma-4-31b-it", [9, 9]).await, Usd::default());
}

#[tokio::test]
async fn old_prices_are_warned_of_once_and_only_when_a_model_is_missing() {
    let (kit, wire) = (configured(&[]), Wire::new(Meter::new()));
    kit.scope(wire.ask_at(OPENAI, &ask("next-years"))).await.unwrap_err();
    kit.set_time(early_november() + secs(60 * 86_400));
    chat(&kit, OPENAI, "gpt-4o", [9, 9]).await;
    kit.scope(wire.ask_at("localhost:11434/api/chat", &json!({ "model": "own" })))
        .await
        .unwrap_err();
    assert_eq!(notices(&kit), [""; 0]);
    for model in ["next-years", "the-year-afters"] {
        kit.scope(wire.ask_at(OPENAI, &ask(model))).await.unwrap_err();
    }
    let [warning] = &notices(&kit)[..] else { panic!("{:?}", notices(&kit)) };
    assert!(
        warning.contains("73 days old") && warning.contains("cycles prices update"),
        "{warning}"
    );
}

#[tokio::test]
async fn a_hard_limit_holds_for_a_region_that_a_workspace_may_have_chosen() {
    let (kit, mut holds) = (configured(&[]), Vec::new());
    // Both requests have the same size.
    for field in ["inference_geo", "output_format"] {
        let asked = question_with(&json!({ "model": "claude-opus-5", field: "global" }));
        kit.scope(Wire::new(Meter::new().hard_limit()).ask_at(MESSAGES, &asked)).await.unwrap();
        holds.push(last_hold(&kit).microcents());
    }
    assert_eq!(holds[1], (holds[0] * 11).div_ceil(10));
}
