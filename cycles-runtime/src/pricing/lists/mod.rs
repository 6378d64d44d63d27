//! The third-party price lists, and the file that contains them.

pub(super) mod bundled;
#[cfg(feature = "cli")]
mod changes;
mod genai;
mod litellm;
mod litellm_entry;

use std::path::Path;
use std::time::SystemTime;

use genai_prices::Calculator;
use serde::Deserialize;
use serde_json::value::RawValue;

#[cfg(feature = "cli")]
pub(crate) use self::changes::Changes;
use self::litellm::LiteLlmList;
use super::card::RateCard;
use super::model::Model;

pub(crate) const MAX_FILE_BYTES: u64 = 64 << 20;

/// A model's listing in one price list.
pub(super) struct Listing {
    /// The standard rates with no regional surcharge, unless `has_tier` or `has_region` is set.
    pub(super) card: RateCard,
    /// The list's name for the provider that the model is listed under.
    pub(super) provider: String,
    pub(super) model_id: String,
    pub(super) has_tier: bool,
    pub(super) has_region: bool,
}

/// Whose price to look up: the request's host's, or the model's vendor's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SoldBy {
    Seller,
    Vendor,
}

#[derive(Debug)]
pub(crate) enum PriceList {
    Bundled,
    GenAi(Calculator),
    LiteLlm(LiteLlmList),
}

/// The format in which `cycles prices update` stores several lists in one file. The first list that
/// has a model is used.
#[derive(Deserialize)]
struct Several<'a> {
    #[serde(borrow)]
    price_lists: Vec<&'a RawValue>,
}

/// The text of each list in a file.
fn split(text: &str) -> Result<Vec<&str>, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let first_key = text.strip_prefix('{').unwrap_or_default().trim_start();
    if !first_key.starts_with("\"price_lists\"") {
        return Ok(vec![text]);
    }
    let several: Several<'_> = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
    Ok(several.price_lists.into_iter().map(RawValue::get).collect())
}

/// Combines the lists of all `files` into the text of one file.
#[cfg(feature = "cli")]
pub(crate) fn join(files: &[String]) -> Result<String, String> {
    if let [only] = files {
        return Ok(only.clone());
    }
    let lists = files.iter().map(|text| split(text)).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("{{\"price_lists\": [\n{}\n]}}\n", lists.concat().join(",\n")))
}

pub(crate) fn parse(text: &str) -> Result<Vec<PriceList>, String> {
    split(text)?.into_iter().map(PriceList::parse).collect()
}

/// Like [`parse`], but rejects an empty list, because the text will replace working prices.
pub(crate) fn parse_replacement(text: &str) -> Result<Vec<PriceList>, String> {
    let lists = parse(text)?;
    if lists.is_empty() || !lists.iter().all(PriceList::has_a_model) {
        return Err("it has no model".to_owned());
    }
    Ok(lists)
}

pub(crate) fn read_file(path: &Path) -> Result<String, String> {
    let about = path.metadata().map_err(|cause| cause.to_string())?;
    if about.len() > MAX_FILE_BYTES || !about.is_file() {
        return Err(format!("it is not a file of at most {} MiB", MAX_FILE_BYTES >> 20));
    }
    std::fs::read_to_string(path).map_err(|cause| cause.to_string())
}

impl PriceList {
    fn parse(text: &str) -> Result<Self, String> {
        let parsed = match text.as_bytes().first() {
            Some(b'[') => Calculator::from_json(text).map(Self::GenAi).map_err(|it| it.to_string()),
            Some(b'{') => LiteLlmList::parse(text).map(Self::LiteLlm),
            _ => Err("it is not a JSON list or object".to_owned()),
        };
        parsed.map_err(|cause| {
            format!("it is not a complete price list from genai-prices or LiteLLM: {cause}")
        })
    }

    fn calculator(&self) -> Option<&Calculator> {
        match self {
            Self::Bundled => Some(Calculator::bundled()),
            Self::GenAi(data) => Some(data),
            Self::LiteLlm(_) => None,
        }
    }

    fn has_a_model(&self) -> bool {
        self.calculator().is_none_or(|data| genai::model_count(data) > 0)
    }

    pub(super) fn format(&self) -> &'static str {
        if matches!(self, Self::LiteLlm(_)) { "LiteLLM" } else { "genai-prices" }
    }

    /// The id in genai-prices of the provider whose API is at `url`.
    pub(super) fn provider_at(&self, url: &str) -> Option<&str> {
        Some(self.calculator()?.find_provider(None, Some(url)).ok()??.id())
    }

    pub(super) fn find(
        &self,
        model: &Model<'_>,
        sold_by: SoldBy,
        at: SystemTime,
    ) -> Option<Listing> {
        match self {
            Self::LiteLlm(list) => list.find(model, sold_by, at),
            _ => genai::find(self.calculator()?, model, sold_by, at),
        }
    }

    /// Whether any host has a model of this name.
    pub(super) fn mentions(&self, name: &str) -> bool {
        match self {
            Self::LiteLlm(list) => list.mentions(name),
            _ => self.calculator().is_some_and(|data| genai::mentions(data, name)),
        }
    }
}
