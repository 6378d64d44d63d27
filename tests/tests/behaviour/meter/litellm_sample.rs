//! Charges a sample of the models in LiteLLM's own file.

use std::collections::BTreeMap;

use cycles_runtime::testing::TestKit;
use cycles_tests::builder_with;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Map, Value, json};

use super::notices;
use super::priced_kit::{ask, charged, early_november, is_estimate};

/// Each provider's id in the file, and its host.
const HOSTS: [(&str, &str); 20] = [
    ("openai", "api.openai.com"),
    ("anthropic", "api.anthropic.com"),
    ("azure", "a.openai.azure.com"),
    ("gemini", "generativelanguage.googleapis.com"),
    ("vertex_ai", "aiplatform.googleapis.com"),
    ("bedrock_converse", "bedrock-runtime.us-east-2.amazonaws.com"),
    ("bedrock_mantle", "bedrock-mantle.us-east-2.api.aws"),
    ("mistral", "api.mistral.ai"),
    ("xai", "api.x.ai"),
    ("groq", "api.groq.com"),
    ("together_ai", "api.together.ai"),
    ("fireworks_ai", "api.fireworks.ai"),
    ("deepinfra", "api.deepinfra.com"),
    ("novita", "api.novita.ai"),
    ("nebius", "api.tokenfactory.nebius.com"),
    ("sambanova", "api.sambanova.ai"),
    ("baseten", "inference.baseten.co"),
    ("databricks", "a.cloud.databricks.com"),
    ("vercel_ai_gateway", "ai-gateway.vercel.sh"),
    ("gmi", "api.gmi-serving.com"),
];
const SAMPLED_AT_EACH: usize = 25;
/// Under any threshold for long context.
const INPUT: f64 = 20_000.0;
const CACHED: f64 = 4_000.0;
const OUTPUT: f64 = 3_000.0;

pub(super) fn with_litellms_file() -> (TestKit, String) {
    let path = std::env::var("CYCLES_LITELLM_PRICES").expect("CYCLES_LITELLM_PRICES is not set");
    let budget = cycles_runtime::Budget::new("tenant:test", cycles_runtime::usd!("$100,000"));
    let kit = TestKit::from_builder(builder_with(&[budget]).meter_price_data(&path)).unwrap();
    kit.set_time(early_november());
    (kit, path)
}

/// The host and the model's name there, for an entry that has one price at all hours.
fn request_for(key: &str, entry: &Value) -> Option<(String, String)> {
    let (id, host) = HOSTS.into_iter().find(|(id, _)| entry["litellm_provider"] == *id)?;
    let varies = ["tiered_pricing", "scheduled_pricing", "off_peak_pricing"]
        .iter()
        .any(|it| !entry[it].is_null());
    if entry["mode"] != "chat" || varies || entry["output_cost_per_token"].as_f64()? == 0.0 {
        return None;
    }
    let name = key.strip_prefix(&format!("{}/", id.trim_end_matches("_converse"))).unwrap_or(key);
    match name.split_once('/') {
        Some((region, name)) if id.starts_with("bedrock") && region.ends_with(char::is_numeric) => {
            Some((host.replace("us-east-2", region), name.to_owned()))
        }
        // These are other routes and types of deployment, which no URL shows.
        Some(_) if id.starts_with("bedrock") || id == "azure" => None,
        _ => Some((host.to_owned(), name.to_owned())),
    }
}

#[tokio::test]
#[ignore = "needs LiteLLM's price list, in CYCLES_LITELLM_PRICES"]
async fn a_sample_of_its_models_is_charged_as_the_file_says() {
    let (kit, path) = with_litellms_file();
    let file: Map<String, Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut by_provider: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (key, entry) in &file {
        if let Some(request) = request_for(key, entry) {
            let provider = entry["litellm_provider"].as_str().unwrap();
            by_provider.entry(provider).or_default().push((request, entry));
        }
    }
    let (mut rng, mut count, mut wrong) = (StdRng::seed_from_u64(200), 0, Vec::new());
    for ((host, model), entry) in
        by_provider.values().flat_map(|all| all.sample(&mut rng, SAMPLED_AT_EACH))
    {
        let rate = |field: &str| entry[field].as_f64();
        let input_rate = rate("input_cost_per_token").unwrap();
        let cached_rate =
            rate("cache_read_input_token_cost").or(rate("input_cost_per_token_cache_hit"));
        let dollars = (INPUT - CACHED) * input_rate
            + CACHED * cached_rate.unwrap_or(input_rate)
            + OUTPUT * rate("output_cost_per_token").unwrap();
        let usage = json!({ "prompt_tokens": INPUT, "prompt_tokens_details": { "cached_tokens": CACHED }, "completion_tokens": OUTPUT });
        let (url, reply) =
            (format!("{host}/v1/chat/completions"), json!({ "model": model, "usage": usage }));
        let cost = charged(&kit, &url, &ask(model), &reply).await;
        let search_fee =
            entry["search_context_cost_per_query"]["search_context_size_medium"].as_f64();
        let fee = search_fee.filter(|_| model.contains("-search-")).unwrap_or(0.0);
        let expected = cycles_runtime::Usd::from_dollars(dollars + fee).unwrap();
        if cost.microcents().abs_diff(expected.microcents()) > 1 || is_estimate(&kit) {
            wrong.push(format!("{model} at {host}: {cost}, not {expected}"));
        }
        count += 1;
    }
    println!("{count} models of {} providers", by_provider.len());
    assert!(
        count >= 200 && by_provider.len() == HOSTS.len(),
        "{count} of {:?}",
        by_provider.keys()
    );
    assert_eq!((wrong, notices(&kit)), (Vec::new(), Vec::new()));
}
