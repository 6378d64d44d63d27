//! Finds a model in LiteLLM's `model_prices_and_context_window.json`.
//!
//! The file has thousands of entries and a program uses a few, so each stays text until it is asked for.

use std::fmt;
use std::time::SystemTime;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::litellm_entry::Entry;
use super::{Listing, SoldBy};
use crate::pricing::model::{Model, VendorPrice};

/// The providers that sell their own models, and whose keys start with their id.
#[rustfmt::skip]
const VENDORS: &[&str] = &[
    "openai", "anthropic", "gemini", "mistral", "xai", "deepseek", "cohere", "voyage", "moonshot", "minimax",
    "zai", "meta", "perplexity", "dashscope",
];

/// This entry documents the fields, and is not a model.
pub(super) const SAMPLE_KEY: &str = "sample_spec";

/// The entries, by their keys in lower case.
pub(crate) struct LiteLlmList(HashMap<String, Box<RawValue>>);

impl fmt::Debug for LiteLlmList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LiteLlmList({} entries)", self.0.len())
    }
}

/// `name` without the date that a provider adds to it, as in `-2026-04-23`, `-20260423` or `@20260423`.
fn undated(name: &str) -> Option<&str> {
    ["-0000-00-00", "-00000000", "@00000000"].into_iter().find_map(|shape| {
        let (start, end) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits =
            |(byte, wanted): (u8, u8)| byte == wanted || (wanted == b'0' && byte.is_ascii_digit());
        end.bytes().zip(shape.bytes()).all(fits).then_some(start)
    })
}

impl LiteLlmList {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let written: HashMap<String, Box<RawValue>> =
            serde_json::from_str(text).map_err(|cause| cause.to_string())?;
        let entries = written.into_iter().map(|(key, entry)| (key.to_lowercase(), entry));
        let list = Self(entries.filter(|(key, _)| key != SAMPLE_KEY).collect());
        if !list.0.values().filter_map(|text| Entry::parse(text)).any(|entry| entry.has_a_price()) {
            return Err("none of its entries has a `litellm_provider` and a price".to_owned());
        }
        Ok(list)
    }

    fn entry(&self, key: &str) -> Option<Entry> {
        let entry = Entry::parse(self.0.get(key)?)?;
        match entry.alias_of() {
            Some(other) => Entry::parse(self.0.get(&other.to_lowercase())?),
            None => Some(entry),
        }
    }

    /// Returns the entry with its key. Only some providers' keys start with the provider's id.
    fn entry_at(
        &self,
        provider: &str,
        region: Option<&str>,
        name: &str,
    ) -> Option<(String, Entry)> {
        let in_region = region.map(|region| format!("{provider}/{region}/{name}"));
        let mut prefixed = in_region.into_iter().chain([format!("{provider}/{name}")]);
        prefixed.find_map(|key| Some((key.clone(), self.entry(&key)?))).or_else(|| {
            let entry = self.entry(name).filter(|entry| entry.is_sold_by(provider))?;
            Some((name.to_owned(), entry))
        })
    }

    fn entry_for(&self, model: &Model<'_>, sold_by: SoldBy, name: &str) -> Option<(String, Entry)> {
        if sold_by == SoldBy::Seller {
            let region = model.seller.region.as_deref();
            return model.seller.litellm_ids.iter().find_map(|id| self.entry_at(id, region, name));
        }
        // A gateway's name for a model may start with its provider, as a key does.
        let as_written = || Some((name.to_owned(), self.entry(name)?));
        let (vendor, rest) = name.split_once('/').unwrap_or(("", name));
        let at_named_vendor =
            || self.entry_at(VENDORS.iter().find(|&&id| id == vendor)?, None, rest);
        // A router prefixes the name with its own name for the vendor.
        let bare = if model.seller.vendor_price == VendorPrice::PassedOn { rest } else { name };
        let at_any_vendor = || VENDORS.iter().find_map(|id| self.entry_at(id, None, bare));
        as_written().or_else(at_named_vendor).or_else(at_any_vendor)
    }

    /// Finds the entry of a model whose images have a price for each quality and size.
    fn sized_entry_for(
        &self,
        model: &Model<'_>,
        sold_by: SoldBy,
        name: &str,
    ) -> Option<(String, Entry)> {
        let image = model.service.image?;
        let size = format!("{}-x-{}", image.width, image.height);
        [format!("{}/{size}/{name}", image.quality), format!("{size}/{name}")]
            .iter()
            .find_map(|name| self.entry_for(model, sold_by, name))
    }

    pub(super) fn find(
        &self,
        model: &Model<'_>,
        sold_by: SoldBy,
        at: SystemTime,
    ) -> Option<Listing> {
        let name = model.name.strip_prefix("models/").unwrap_or(model.name);
        [Some(name), undated(name)].into_iter().flatten().find_map(|name| {
            let (key, entry) = match self.entry_for(model, sold_by, name) {
                Some(plain) if plain.1.bills_image_tokens() => plain,
                plain => self.sized_entry_for(model, sold_by, name).or(plain)?,
            };
            entry.in_force_at(at).listing(key, model.service)
        })
    }

    pub(super) fn mentions(&self, name: &str) -> bool {
        let is_its_key = |key: &String| {
            key.strip_suffix(name).is_some_and(|start| start.is_empty() || start.ends_with('/'))
        };
        self.0.keys().any(is_its_key)
    }
}
