//! A price that the user gives, in a `[[price]]` entry or to the builder.

#![cfg_attr(not(feature = "meter"), expect(dead_code, reason = "only the meter reads prices"))]

mod item;

use std::fmt;

pub(crate) use item::{Item, MILLION};

use crate::money::Price;

/// How urgently a request is served, where that changes its price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServiceTier {
    Flex,
    #[default]
    Standard,
    Priority,
    /// OpenAI's newer name for the priority tier, and a mode with its own price at Anthropic.
    Fast,
    Ultrafast,
}

impl ServiceTier {
    const NAMES: [(&str, Self); 5] = [
        ("flex", Self::Flex),
        ("standard", Self::Standard),
        ("priority", Self::Priority),
        ("fast", Self::Fast),
        ("ultrafast", Self::Ultrafast),
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        let found = Self::NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, tier)| *tier)
    }

    pub(crate) fn parse(name: &str) -> Result<Self, String> {
        Self::named(name).ok_or_else(|| {
            "write \"flex\", \"standard\", \"priority\", \"fast\" or \"ultrafast\"".to_owned()
        })
    }

    /// The tier under which entries and lists store this tier's rates.
    pub(crate) fn listed_as(self) -> Self {
        if self == Self::Fast { Self::Priority } else { self }
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, tier)| *tier == self).map_or("", |(name, _)| name)
    }
}

/// The requests that an entry applies to. Names are in lower case, and `*` matches any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selector {
    pub(crate) model: String,
    /// A host name, optionally with a port.
    pub(crate) host: Option<String>,
    pub(crate) tier: ServiceTier,
    /// The entry applies to requests with more input tokens than this, or to all if this is 0.
    pub(crate) above_input_tokens: u64,
}

impl Selector {
    pub(crate) fn of_model(model: &str) -> Self {
        Self { model: model.to_lowercase(), ..Self::default() }
    }

    /// Whether it gives a model's ordinary rates, and not those of a tier or of long context.
    pub(crate) fn is_ordinary(&self) -> bool {
        self.tier == ServiceTier::Standard && self.above_input_tokens == 0
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.model)?;
        if let Some(host) = &self.host {
            write!(f, " at {host}")?;
        }
        if self.tier != ServiceTier::Standard {
            write!(f, " in the {} tier", self.tier.name())?;
        }
        if self.above_input_tokens > 0 {
            write!(f, " above {} input tokens", self.above_input_tokens)?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PriceEntry {
    /// The model whose rates the entry starts from. A `*` stands for the request's own model.
    pub(crate) like: Option<String>,
    /// In microcents per million.
    pub(crate) rates: Vec<(Item, u64)>,
}

impl PriceEntry {
    pub(crate) fn has_token_rates(&self) -> bool {
        self.rates.iter().any(|(item, _)| item.is_token())
    }
}

impl From<Price> for PriceEntry {
    fn from(price: Price) -> Self {
        let rates = [
            (Item::Input, price.input_per_million()),
            (Item::CacheRead, price.cached_input_per_million()),
            (Item::CacheWrite, price.cache_write_per_million()),
            (Item::Output, price.output_per_million()),
        ];
        Self { like: None, rates: rates.map(|(item, rate)| (item, rate.microcents())).into() }
    }
}
