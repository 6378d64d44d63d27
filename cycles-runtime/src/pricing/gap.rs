//! Describes a missing rate, and builds the warning or error for it.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::{Item, ServiceTier};
use crate::error::{Error, ErrorKind};
use crate::money::Price;
use crate::text::{excerpt, printable};

/// A price that is missing, for one model at one host.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub(crate) kind: GapKind,
    model: Arc<str>,
    host: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GapKind {
    /// The model has no price at all, or none for this item, in which the request is measured.
    Model(Item),
    /// The model has no price at all, and is charged at this fallback price.
    LastResort(Price),
    /// The host is unknown, and is assumed to charge the price of the model's vendor.
    UnknownHost,
    /// The host sets its own prices, and no list has its price for this model.
    HostsOwnPrice,
    /// The host's region has its own prices, and the list has only another region's.
    Region,
    Tier(ServiceTier),
    /// The user's entry has one price, and the request was served at a more expensive tier.
    TierOfEntry(ServiceTier),
    Rate(Item),
    /// The description of a tool whose fee cannot be computed from a reply.
    ToolFee(&'static str),
}

impl GapKind {
    pub(super) fn is_of_a_tier(self) -> bool {
        matches!(self, Self::Tier(_) | Self::TierOfEntry(_))
    }
}

/// Formats `text` as a TOML string.
fn quoted(text: &str) -> String {
    Value::from(excerpt(text, 256)).to_string()
}

impl Gap {
    pub(crate) fn new(kind: GapKind, model: &str, host: &str) -> Self {
        Self { kind, model: model.into(), host: host.into() }
    }

    /// Whether a charge that has this gap is only an estimate.
    pub(crate) fn makes_an_estimate(&self) -> bool {
        self.kind != GapKind::UnknownHost
    }

    /// Whether it leaves a request without a bound that a hard limit can rely on.
    pub(crate) fn defeats_a_hard_limit(&self) -> bool {
        !matches!(
            self.kind,
            GapKind::UnknownHost | GapKind::TierOfEntry(_) | GapKind::LastResort(_)
        )
    }

    /// Gaps with the same subject share one warning.
    pub(crate) fn subject(&self) -> Cow<'_, str> {
        match self.kind {
            GapKind::UnknownHost => Cow::Borrowed(&self.host),
            GapKind::ToolFee(tool) => tool.into(),
            kind => format!("{kind:?} {} {}", self.host, self.model).into(),
        }
    }

    fn what_is_missing(&self) -> String {
        let (model, host) = (quoted(&self.model), &self.host);
        match self.kind {
            GapKind::Model(_) | GapKind::LastResort(_) => {
                format!("the meter has no price for the model {model}")
            }
            GapKind::UnknownHost => format!("the meter does not know the prices of {host}"),
            GapKind::HostsOwnPrice | GapKind::Region => {
                format!("the meter has no price for the model {model} at {host}")
            }
            GapKind::Tier(tier) | GapKind::TierOfEntry(tier) => {
                format!("the meter has no price for the model {model} in the {} tier", tier.name())
            }
            GapKind::Rate(item) => {
                format!("the meter has no price for the model {model} under `{}`", item.key())
            }
            GapKind::ToolFee(tool) => format!("the meter cannot count the fee for {tool}"),
        }
    }

    fn what_is_charged(&self) -> String {
        let estimate = match self.kind {
            GapKind::UnknownHost => {
                let model = quoted(&self.model);
                return format!("and charges {model} and other models at their vendors' prices");
            }
            GapKind::LastResort(price) => &format!(
                "a high rate of {} for a million tokens of input and {} for output",
                price.input_per_million(),
                price.output_per_million()
            ),
            GapKind::HostsOwnPrice => "its vendor's price",
            GapKind::Region => "its price in another region",
            GapKind::Tier(_) | GapKind::TierOfEntry(_) => "the standard rates",
            GapKind::Model(_) | GapKind::Rate(_) | GapKind::ToolFee(_) => "the rest of the reply",
        };
        format!("and charges {estimate}, as an estimate")
    }

    /// The entry that closes the gap. Its prices are examples.
    fn entry(&self) -> Vec<String> {
        const TOKEN_RATES: [&str; 2] =
            ["input_per_million = \"$0.30\"", "output_per_million = \"$1.20\""];
        let model = format!("model = {}", quoted(&self.model));
        let host = format!("host = {}", quoted(&self.host));
        let rate_of = |item: Item| {
            let example = if item.quantity_in_key() == 1 { "$0.01" } else { "$15" };
            format!("{} = \"{example}\"", item.key())
        };
        let [input, output] = TOKEN_RATES.map(str::to_owned);
        match self.kind {
            GapKind::Model(item) if item.is_token() => vec![model, input, output],
            GapKind::LastResort(_) => vec![model, input, output],
            GapKind::UnknownHost => vec!["model = \"*\"".into(), host, "like = \"*\"".into()],
            GapKind::HostsOwnPrice | GapKind::Region => vec![model, host, input, output],
            GapKind::Tier(tier) | GapKind::TierOfEntry(tier) => {
                vec![model, format!("tier = \"{}\"", tier.name()), input, output]
            }
            GapKind::Rate(item) if item.is_token() => {
                vec![model, "like = \"*\"".into(), rate_of(item)]
            }
            GapKind::Model(item) | GapKind::Rate(item) => vec![model, rate_of(item)],
            GapKind::ToolFee(_) => Vec::new(),
        }
    }

    /// Returns `heading`, followed by the entry as lines of `cycles.toml`.
    fn lines(&self, heading: &str) -> Vec<String> {
        let entry = std::iter::once("[[price]]".to_owned()).chain(self.entry());
        let indented = entry.map(|line| format!("    {line}"));
        std::iter::once(heading.to_owned()).chain(indented).map(|line| printable(&line)).collect()
    }

    /// `age_of_prices` is a sentence, or is empty.
    pub(crate) fn warning(&self, age_of_prices: &str) -> String {
        let start = format!("{}, {}.", self.what_is_missing(), self.what_is_charged());
        let advice = match self.kind {
            GapKind::ToolFee(_) => return format!("{start} Add it with `Call::add_spend`"),
            GapKind::UnknownHost => {
                "Add the host's prices to cycles.toml, or confirm the vendors' prices with this entry:"
            }
            GapKind::Rate(_) => {
                "Add the provider's price to the model's entry in cycles.toml, or as a new one:"
            }
            _ => "Add the provider's price to cycles.toml:",
        };
        self.lines(&format!("{start}{age_of_prices} {advice}")).join("\n")
    }

    pub(crate) fn refusal(&self) -> Error {
        let advice = match self.kind {
            GapKind::Model(_) => {
                ". Count it with unit = \"tokens\", get newer prices with `cycles prices update`,"
            }
            _ => ", which a hard limit needs. Get newer prices with `cycles prices update`,",
        };
        let heading =
            format!("{}{advice} or add its price to cycles.toml:", self.what_is_missing());
        Error::of_lines(ErrorKind::InvalidConfig, self.lines(&heading))
    }
}
