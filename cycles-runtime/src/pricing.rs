//! What models cost: the user's own prices first, and then the data of the genai-prices project.

#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "that data is in floats"
)]

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};

use crate::error::{Error, ErrorKind};
use crate::ledger::timestamp;
use crate::money::{Price, Usd};
use crate::sync::lock;
use crate::time::unix_ms;

/// The last day on which the bundled data records a change of price, before its release: 2026-10-20.
const BUNDLED_AS_OF: Duration = Duration::from_secs(1_792_454_400);
const MOST_BYTES: u64 = 64 << 20;
const MOST_REMEMBERED: usize = 1_000;

/// A model, as one request names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Model {
    pub(crate) name: String,
    pub(crate) seller: Seller,
    /// The service tier.
    pub(crate) tier: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Seller {
    /// A provider in the data, by its id there.
    Known(String),
    /// A proxy, perhaps, which passes on the price of the model's maker.
    Unknown,
    /// A server of open models, whose names say nothing of what it charges.
    SelfHosted,
}

/// The most that a request can cost, in microcents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rates {
    fixed: f64,
    input: f64,
    output: f64,
}

impl Rates {
    /// For a call that is counted in tokens.
    pub(crate) const TOKENS: Self = Self { fixed: 0.0, input: 1.0, output: 1.0 };

    pub(crate) fn is_free(self) -> bool {
        self.fixed + self.input + self.output <= 0.0
    }

    pub(crate) fn cost(self, input: u64, output: u64) -> u64 {
        Usd::from_microcents(
            (self.fixed + self.input * input as f64 + self.output * output as f64).ceil() as u64,
        )
        .microcents()
    }

    /// The most output that `left` pays for.
    pub(crate) fn output_within(self, input: u64, left: u64) -> u64 {
        let room = left.checked_sub(self.cost(input, 0));
        room.map_or(0, |room| {
            if self.output > 0.0 { (room as f64 / self.output) as u64 } else { u64::MAX }
        })
    }
}

/// Looking a model up takes longer than the rest of a call, so answers are kept for a minute.
#[derive(Debug, Default)]
struct Cache {
    minute: u64,
    sellers: HashMap<String, Option<String>>,
    rates: HashMap<(Model, u64, bool), Option<Rates>>,
}

#[derive(Debug)]
pub(crate) struct Pricing {
    own: HashMap<String, Price>,
    file: Option<(Calculator, PathBuf, SystemTime)>,
    remembered: Mutex<Cache>,
}

fn load(path: &Path) -> Result<(Calculator, PathBuf, SystemTime), Box<dyn std::error::Error>> {
    let about = path.metadata()?;
    if about.len() > MOST_BYTES || !about.is_file() {
        return Err(format!("it is not a file of at most {} MiB", MOST_BYTES >> 20).into());
    }
    let text = std::fs::read_to_string(path)?;
    Ok((
        Calculator::from_json(text.trim_start_matches('\u{feff}'))?,
        path.to_owned(),
        about.modified()?,
    ))
}

pub(crate) fn count(usage: &Usage, key: &UsageKey) -> u64 {
    usage.get(key).map_or(0, |count| count as u64)
}

impl Pricing {
    pub(crate) fn new(own: HashMap<String, Price>, file: Option<&Path>) -> Result<Self, Error> {
        let read = |path: &Path| {
            load(path).map_err(|cause| {
                let message = format!(
                    "meter.price_data: cannot use {}: {cause}; get it from {}",
                    path.display(),
                    genai_prices::REMOTE_DATA_URL
                );
                Error::new(ErrorKind::InvalidConfig, message)
            })
        };
        Ok(Self { own, file: file.map(read).transpose()?, remembered: Mutex::default() })
    }

    /// Asks the user's data file, and the bundled data if that has no answer.
    pub(crate) fn look_up<T>(&self, ask: impl Fn(&Calculator) -> Option<T>) -> Option<T> {
        self.file.as_ref().and_then(|file| ask(&file.0)).or_else(|| ask(Calculator::bundled()))
    }

    pub(crate) fn describe(&self, now: SystemTime) -> String {
        let bundled = || ("bundled".into(), SystemTime::UNIX_EPOCH + BUNDLED_AS_OF);
        let (source, time) = self
            .file
            .as_ref()
            .map_or_else(bundled, |(_, path, time)| (path.to_string_lossy(), *time));
        let days = now.duration_since(time).unwrap_or_default().as_secs() / 86_400;
        let own = if self.own.is_empty() {
            String::new()
        } else {
            format!("; {} of your own", self.own.len())
        };
        format!(
            "{source}, as of {}, {days} days old{own}",
            timestamp(unix_ms(time)).strftime("%Y-%m-%d")
        )
    }

    /// The id of the provider whose API is at this host and path.
    pub(crate) fn provider_at(&self, host: &str, path: &str) -> Option<String> {
        // Some routers name the provider in the path, and none does so further in than this.
        let url =
            format!("https://{host}{}", path.split_inclusive('/').take(6).collect::<String>());
        if let Some(known) = lock(&self.remembered).sellers.get(&url) {
            return known.clone();
        }
        let found =
            self.look_up(|data| Some(data.find_provider(None, Some(&url)).ok()??.id().to_owned()));
        let sellers = &mut lock(&self.remembered).sellers;
        if sellers.len() >= MOST_REMEMBERED {
            sellers.clear();
        }
        sellers.insert(url, found.clone());
        found
    }

    pub(crate) fn own(&self, model: &str) -> Option<Price> {
        self.own
            .get(model)
            .or_else(|| self.own.iter().next().and(self.own.get(&model.to_lowercase())))
            .copied()
    }

    fn listed(&self, model: &Model, usage: &Usage, at: SystemTime) -> Option<f64> {
        let ask = |name: &str, provider: Option<&str>| {
            let mut request = PriceRequest::new(name, usage).with_timestamp(at);
            request.provider_id = provider;
            request.price_context.extend(model.tier.as_deref().map(|tier| ("service_tier", tier)));
            self.look_up(|data| data.calculate(&request).ok().map(|price| price.total_price))
        };
        let (name, bare) = (&*model.name, model.name.rsplit('/').next().unwrap_or_default());
        match &model.seller {
            // It resells at about the maker's price, and its reply has the exact one.
            Seller::Known(id) if id == "openrouter" => {
                ask(name, Some(id)).or_else(|| ask(bare, None))
            }
            Seller::Known(id) => ask(name, Some(id))
                .or_else(|| ask(name.strip_prefix("models/")?, Some(id)))
                // Hosts take both `llama3.3` and `llama-3.3`.
                .or_else(|| ask(&format!("llama-{}", name.strip_prefix("llama")?), Some(id))),
            Seller::Unknown => {
                ask(name, None).or_else(|| ask(name, name.contains('/').then_some("litellm")))
            }
            Seller::SelfHosted => None,
        }
    }

    /// `None` if the model has no price, or the counts contradict each other.
    pub(crate) fn cost(&self, model: &Model, usage: &Usage, at: SystemTime) -> Option<Usd> {
        let Some(price) = self.own(&model.name) else {
            return Usd::from_dollars(self.listed(model, usage, at)?);
        };
        let [input, cached, written, output] = [
            UsageKey::INPUT_TOKENS,
            UsageKey::CACHE_READ_TOKENS,
            UsageKey::CACHE_WRITE_TOKENS,
            UsageKey::OUTPUT_TOKENS,
        ]
        .map(|key| count(usage, &key));
        Some(price.cost_with_cache(input, cached, written, output))
    }

    /// The highest rates that up to `input` tokens can meet: long prompts and writes to a cache
    /// cost more, most of all to one that lasts an hour.
    pub(crate) fn rates(
        &self,
        model: &Model,
        input: u64,
        caches_long: bool,
        at: SystemTime,
    ) -> Option<Rates> {
        if let Some(price) = self.own(&model.name) {
            let input = price
                .input_per_million()
                .max(price.cache_write_per_million())
                .max(price.cached_input_per_million());
            let per_token = |rate: Usd| rate.microcents() as f64 / 1e6;
            return Some(Rates {
                fixed: 0.0,
                input: per_token(input),
                output: per_token(price.output_per_million()),
            });
        }
        let (key, minute) = (
            (model.clone(), input.div_ceil(8_000).max(1).saturating_mul(8_000), caches_long),
            unix_ms(at) / 60_000,
        );
        let mut remembered = lock(&self.remembered);
        if std::mem::replace(&mut remembered.minute, minute) != minute
            || remembered.rates.len() >= MOST_REMEMBERED
        {
            remembered.rates.clear();
        }
        if let Some(known) = remembered.rates.get(&key) {
            return *known;
        }
        drop(remembered);
        let rates = self.listed_rates(model, key.1 as f64, caches_long, at);
        lock(&self.remembered).rates.insert(key, rates);
        rates
    }

    fn listed_rates(
        &self,
        model: &Model,
        tokens: f64,
        caches_long: bool,
        at: SystemTime,
    ) -> Option<Rates> {
        let cost = |keys: &[UsageKey]| {
            let usage: Usage = keys.iter().map(|key| (key.clone(), tokens)).collect();
            self.listed(model, &usage, at).map(|dollars| dollars * 1e8)
        };
        let (fixed, plain) = (cost(&[])?, cost(&[UsageKey::INPUT_TOKENS])?);
        let written =
            [UsageKey::INPUT_TOKENS, UsageKey::CACHE_WRITE_TOKENS, UsageKey::CACHE_WRITE_1H_TOKENS];
        let dearest = cost(&written[..if caches_long { 3 } else { 2 }]).unwrap_or(plain).max(plain);
        let output = cost(&[UsageKey::INPUT_TOKENS, UsageKey::OUTPUT_TOKENS])? - plain;
        Some(Rates { fixed, input: (dearest - fixed) / tokens, output: output / tokens })
    }
}
