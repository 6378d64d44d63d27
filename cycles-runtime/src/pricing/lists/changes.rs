//! Compares the prices of two files.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use super::litellm::SAMPLE_KEY;
use super::split;
use crate::money::Usd;
use crate::text::{excerpt, printable};

/// How many models are listed by name for each kind of change.
const MAX_NAMED: usize = 10;

/// What a list says of one model's price.
#[derive(PartialEq)]
struct Listed {
    /// Every field that affects the price.
    terms: Vec<Value>,
    /// The input and output rates, in dollars per million tokens.
    headline: [Option<f64>; 2],
}

impl Listed {
    fn from_genai(model: &Value) -> Self {
        let prices = &model["prices"];
        // A list has the prices of each period, and the latest is last.
        let latest =
            prices.as_array().and_then(|all| all.last()).map_or(prices, |it| &it["prices"]);
        let rate = |key: &str| latest[key].as_f64().or(latest[key]["base"].as_f64());
        Self {
            terms: vec![prices.clone(), model["price_variants"].clone()],
            headline: [rate("input_mtok"), rate("output_mtok")],
        }
    }

    fn from_litellm(entry: &Value) -> Self {
        let affects_price = |field: &str| {
            ["cost", "pricing", "multiplier", "alias_of"].iter().any(|word| field.contains(word))
        };
        let fields: BTreeMap<&String, &Value> = entry.as_object().into_iter().flatten().collect();
        let terms = fields.into_iter().filter(|(field, _)| affects_price(field));
        let rate = |key: &str| entry[key].as_f64().map(|dollars| dollars * 1e6);
        Self {
            terms: terms.flat_map(|(field, value)| [field.clone().into(), value.clone()]).collect(),
            headline: [rate("input_cost_per_token"), rate("output_cost_per_token")],
        }
    }

    fn shown(&self) -> String {
        let dollars = |rate: Option<f64>| {
            rate.and_then(Usd::from_dollars)
                .map_or_else(|| "none".to_owned(), |usd| usd.to_string())
        };
        format!("{} in and {} out", dollars(self.headline[0]), dollars(self.headline[1]))
    }
}

/// Returns a file's models, keyed by model and list name. An invalid file has none.
fn models_in(text: &str) -> BTreeMap<String, Listed> {
    let mut models = BTreeMap::new();
    for list in split(text).unwrap_or_default() {
        match serde_json::from_str(list) {
            Ok(Value::Array(providers)) => {
                for provider in &providers {
                    for model in provider["models"].as_array().into_iter().flatten() {
                        let [provider, id] =
                            [provider, model].map(|it| it["id"].as_str().unwrap_or_default());
                        models.insert(
                            format!("{provider}/{id} (genai-prices)"),
                            Listed::from_genai(model),
                        );
                    }
                }
            }
            Ok(Value::Object(entries)) => {
                let is_model = |entry: &Value| {
                    entry["litellm_provider"].is_string() || entry["alias_of"].is_string()
                };
                for (key, entry) in
                    entries.iter().filter(|(key, entry)| *key != SAMPLE_KEY && is_model(entry))
                {
                    models.insert(format!("{key} (LiteLLM)"), Listed::from_litellm(entry));
                }
            }
            _ => {}
        }
    }
    models
}

/// The differences between two files. `Display` writes lines that are safe to print.
pub(crate) struct Changes {
    total: usize,
    added: Vec<String>,
    changed: Vec<String>,
    removed: Vec<String>,
}

impl Changes {
    pub(crate) fn between(old: &str, new: &str) -> Self {
        let (old, new) = (models_in(old), models_in(new));
        let only_in = |these: &BTreeMap<String, Listed>, those: &BTreeMap<String, Listed>| {
            these.keys().filter(|name| !those.contains_key(*name)).cloned().collect()
        };
        let changed = new.iter().filter_map(|(name, now)| {
            let before = old.get(name).filter(|before| before.terms != now.terms)?;
            Some(if before.headline == now.headline {
                format!("{name}: other rates")
            } else {
                format!("{name}: {} a million tokens, from {}", now.shown(), before.shown())
            })
        });
        Self {
            total: new.len(),
            changed: changed.collect(),
            added: only_in(&new, &old),
            removed: only_in(&old, &new),
        }
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { total, added, changed, removed } = self;
        let counts = [added, changed, removed].map(Vec::len);
        write!(f, "Models: {total}; ")?;
        if counts == [0; 3] {
            return f.write_str("nothing changed.");
        }
        write!(f, "{} added, {} changed, {} removed.", counts[0], counts[1], counts[2])?;
        for (word, names) in [("changed", changed), ("added", added), ("removed", removed)] {
            for name in names.iter().take(MAX_NAMED) {
                write!(f, "\n  {word:<8} {}", printable(&excerpt(name, 240)))?;
            }
            if names.len() > MAX_NAMED {
                write!(f, "\n  {word:<8} {} more", names.len() - MAX_NAMED)?;
            }
        }
        Ok(())
    }
}
