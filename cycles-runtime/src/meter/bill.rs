//! Turns what a reply said into tokens and dollars.

#![expect(clippy::cast_precision_loss, reason = "genai-prices counts in floats")]

use std::time::SystemTime;

use genai_prices::{ExtractRequest, Usage, UsageKey};
use serde_json::{Value, json};

use super::endpoint::ModelApi;
use super::reply::Said;
use crate::money::Usd;
use crate::pricing::{Model, Pricing, Seller, count};
use crate::protocol::Metrics;

/// xAI counts ten billion of these to the dollar.
const TICKS: f64 = 1e10;

#[derive(Debug)]
pub(super) struct Bill {
    pub(super) metrics: Metrics,
    pub(super) dollars: Option<Usd>,
}

/// The provider and the flavour whose extractor reads a shape.
fn canonical(api: ModelApi) -> (&'static str, &'static str) {
    match api {
        ModelApi::Chat | ModelApi::Ollama => ("openai", "chat"),
        ModelApi::Responses => ("openai", "responses"),
        ModelApi::Embeddings | ModelApi::OllamaEmbeddings => ("openai", "embeddings"),
        ModelApi::Anthropic => ("anthropic", "default"),
        ModelApi::Gemini | ModelApi::GeminiEmbeddings => ("google", "default"),
        ModelApi::Converse => ("aws", "default"),
    }
}

fn add(usage: &mut Usage, key: UsageKey, more: u64) {
    if more > 0 {
        let total = count(usage, &key).saturating_add(more);
        usage.insert(key, total as f64);
    }
}

fn tokens(usage: &Usage) -> u64 {
    count(usage, &UsageKey::INPUT_TOKENS).saturating_add(count(usage, &UsageKey::OUTPUT_TOKENS))
}

/// The provider's own figure.
fn reported(usage: &Value) -> Option<Usd> {
    let cost = usage["cost"].as_f64().or_else(|| usage["cost"]["total_cost"].as_f64());
    let cost = cost.or_else(|| Some(usage["cost_in_usd_ticks"].as_f64()? / TICKS))?;
    // With the user's own key at the provider, OpenRouter's figure is only its fee.
    let upstream = if usage["is_byok"] == true {
        usage["cost_details"]["upstream_inference_cost"].as_f64()?
    } else {
        0.0
    };
    Usd::from_dollars(cost + upstream).filter(|cost| cost.microcents() > 0)
}

pub(super) struct Biller<'a> {
    pub(super) pricing: &'a Pricing,
    /// The one that was asked for.
    pub(super) model: &'a Model,
    pub(super) at: SystemTime,
}

impl Biller<'_> {
    fn extract(&self, api: ModelApi, counts: &Value) -> Usage {
        let (provider, flavor) = canonical(api);
        let reply = json!({ if provider == "google" { "usageMetadata" } else { "usage" }: counts });
        let by = |provider: &str, flavor: &str| {
            let request = ExtractRequest::from_value(&reply)
                .with_provider_id(provider)
                .with_api_flavor(flavor);
            self.pricing.look_up(|data| Some(data.extract_provider_usage(&request).ok()?.usage))
        };
        let own = match (&self.model.seller, api) {
            (Seller::Known(id), ModelApi::Chat) => by(id, flavor).or_else(|| by(id, "default")),
            (Seller::Known(id), ModelApi::Responses) => by(id, flavor),
            _ => None,
        };
        let mut usage = own.or_else(|| by(provider, flavor)).unwrap_or_default();
        // Some hosts show sound, or thinking, only in the total.
        let unseen = counts["total_tokens"].as_u64().unwrap_or(0).saturating_sub(tokens(&usage));
        let is_input =
            api.is_embedding() || counts["prompt_tokens_details"]["audio_tokens"] == unseen;
        add(
            &mut usage,
            if is_input { UsageKey::INPUT_TOKENS } else { UsageKey::OUTPUT_TOKENS },
            unseen,
        );
        usage
    }

    /// By the model that answered if that has a price, unless the user priced the one asked for.
    fn cost(&self, answered: Option<&str>, tier: Option<&str>, usage: &Usage) -> Option<Usd> {
        let asked = &*self.model.name;
        let answered = answered
            .filter(|it| self.pricing.own(it).is_some() || self.pricing.own(asked).is_none());
        let (tier, seller) =
            (tier.map(Into::into).or_else(|| self.model.tier.clone()), self.model.seller.clone());
        let mut model = Model { name: String::new(), seller, tier };
        let mut by_name = |usage: &Usage| {
            answered.into_iter().chain([asked]).find_map(|name| {
                name.clone_into(&mut model.name);
                self.pricing.cost(&model, usage, self.at)
            })
        };
        by_name(usage).or_else(|| {
            // Details that contradict the totals are left out.
            let totals = [UsageKey::INPUT_TOKENS, UsageKey::OUTPUT_TOKENS];
            by_name(
                &totals.into_iter().map(|key| (key.clone(), count(usage, &key) as f64)).collect(),
            )
        })
    }

    /// `None` if the reply counted nothing.
    pub(super) fn bill(&self, said: &mut Said) -> Option<Bill> {
        let counts = Value::Object(std::mem::take(&mut said.usage));
        let (mut usage, answered) = (self.extract(said.api, &counts), said.model.as_deref());
        if !said.is_final {
            let unseen =
                u64::from(said.deltas).saturating_sub(count(&usage, &UsageKey::OUTPUT_TOKENS));
            add(&mut usage, UsageKey::OUTPUT_TOKENS, unseen);
        }
        if tokens(&usage) == 0 {
            return None;
        }
        // Before its third generation, Gemini charges for a prompt that searches, not for each search.
        let by_prompt = answered.is_some_and(|model| model.contains("gemini-2"));
        if !usage.contains_key(UsageKey::WEB_SEARCHES) {
            add(
                &mut usage,
                UsageKey::WEB_SEARCHES,
                said.web_searches.min(if by_prompt { 1 } else { u32::MAX }).into(),
            );
        }
        add(&mut usage, UsageKey::STORAGE_SEARCHES, said.file_searches.into());
        let tier = said.tier.as_deref().filter(|tier| *tier != "auto");
        let mut dollars = reported(&counts).or_else(|| self.cost(answered, tier, &usage));

        // What Anthropic spent on compaction or an advisor is in no other count.
        let steps = counts["iterations"].as_array().into_iter().flatten();
        for step in
            steps.filter(|step| said.api == ModelApi::Anthropic && step["type"] != "message")
        {
            let more = self.extract(said.api, step);
            if reported(&counts).is_none() {
                dollars = dollars
                    .zip(self.cost(step["model"].as_str().or(answered), tier, &more))
                    .map(|(a, b)| a + b);
            }
            for key in [
                UsageKey::INPUT_TOKENS,
                UsageKey::OUTPUT_TOKENS,
                UsageKey::CACHE_READ_TOKENS,
                UsageKey::CACHE_WRITE_TOKENS,
            ] {
                add(&mut usage, key.clone(), count(&more, &key));
            }
        }
        let mut metrics = Metrics::new()
            .tokens_input(count(&usage, &UsageKey::INPUT_TOKENS))
            .tokens_output(count(&usage, &UsageKey::OUTPUT_TOKENS))
            .model_version(answered.unwrap_or(&self.model.name));
        for key in [UsageKey::CACHE_READ_TOKENS, UsageKey::CACHE_WRITE_TOKENS]
            .iter()
            .filter(|key| count(&usage, key) > 0)
        {
            metrics = metrics.custom(key.as_str(), count(&usage, key));
        }
        Some(Bill { metrics, dollars })
    }
}
