//! Formats a rate card for display.

use std::time::SystemTime;

use super::book::{PriceBook, describe_bundled};
use super::card::{CardSource, RateCard};
use super::{Item, MILLION, Rates};
use crate::money::Usd;

/// Returns an item's display name, and the quantity that its price is for.
fn wording(item: Item) -> (String, &'static str) {
    let key = item.key();
    let name = key.trim_end_matches("_per_million").trim_start_matches("per_").replace('_', " ");
    let quantity = match item {
        Item::Character => "a million",
        _ if item.is_token() => "a million tokens",
        _ => "each",
    };
    (name, quantity)
}

fn rate_lines(rates: &Rates) -> impl Iterator<Item = String> {
    rates.iter().map(|(item, rate)| {
        let (name, quantity) = wording(item);
        let price = Usd::from_microcents(rate.div_ceil(MILLION / item.quantity_in_key()));
        format!("  {name:<18} {:>10} {quantity}", price.to_string())
    })
}

impl PriceBook {
    fn describe_source(&self, source: &CardSource, now: SystemTime) -> String {
        match source {
            CardSource::Entry(place) => format!("the [[price]] entry at {place}"),
            CardSource::List { is_bundled, format, listed_as } => {
                let list =
                    if *is_bundled { describe_bundled(now) } else { self.describe_lists(now) };
                format!("{listed_as}, in {format} ({list})")
            }
        }
    }

    pub(crate) fn describe_card(&self, card: &RateCard, now: SystemTime) -> Vec<String> {
        let mut lines: Vec<String> = rate_lines(&card.base).collect();
        for (from, rates) in &card.long_context {
            lines.push(format!("With more than {} input tokens:", from - 1));
            let mut of_tokens = rates.clone();
            of_tokens.clear(|item| !item.is_token());
            lines.extend(rate_lines(&of_tokens));
        }
        if let Some(tokens) = card.limits.output_tokens {
            lines.push(format!("Output limit: {tokens} tokens"));
        }
        for source in &card.sources {
            lines.push(format!("Source: {}", self.describe_source(source, now)));
        }
        lines
    }
}
