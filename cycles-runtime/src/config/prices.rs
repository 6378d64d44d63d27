//! The `[[price]]` entries of the file.

use toml::de::{DeTable, DeValue};

use super::reader::{FileReader, Item as TomlItem, in_order, scalar};
use crate::error::Error;
use crate::money::Usd;
use crate::number;
use crate::price_entry::{Item, MILLION, PriceEntry, Selector, ServiceTier};

const NON_RATE_KEYS: [&str; 5] = ["model", "like", "host", "tier", "above_input_tokens"];

pub(super) fn read(reader: &mut FileReader<'_>, item: &TomlItem<'_>) {
    match item.get_ref() {
        DeValue::Array(entries) => entries.iter().for_each(|entry| read(reader, entry)),
        DeValue::Table(table) => read_entry(reader, table, item.span().start),
        _ => {
            let problem = "write [[price]] on a line of its own, then `model` and its prices";
            reader.config.problem(reader.source(item.span().start), "price", problem);
        }
    }
}

fn all_keys() -> impl Iterator<Item = &'static str> {
    Item::KEYS.into_iter().map(|(_, key)| key).chain(NON_RATE_KEYS)
}

fn read_entry(reader: &mut FileReader<'_>, table: &DeTable<'_>, at: usize) {
    let mut selector = Selector::default();
    let mut entry = PriceEntry::default();
    let mut is_valid = true;
    for (name, value) in in_order(table) {
        let (at, name) = (name.span().start, &**name.get_ref());
        let key = format!("price.{name}");
        if !all_keys().any(|known| known == name) {
            let own: Vec<String> = all_keys().map(|key| format!("price.{key}")).collect();
            let known: Vec<&str> = own.iter().map(String::as_str).chain(reader.keys()).collect();
            reader.unknown(at, &key, &known);
        } else if let Err(problem) =
            scalar(value).and_then(|text| read_key(&mut selector, &mut entry, name, &text))
        {
            reader.config.problem(reader.source(at), &key, problem);
            is_valid = false;
        }
    }
    let source = reader.source(at);
    for required in required_keys(table).into_iter().filter(|key| !table.contains_key(*key)) {
        reader.config.problem(&source, "price", format!("it needs `{required}`"));
        is_valid = false;
    }
    if entry.like.is_some() && !selector.is_ordinary() {
        let problem = "`like` copies the rates of every tier and context length; write it in an entry without `tier` and `above_input_tokens`";
        reader.config.problem(&source, "price", problem);
    } else if is_valid {
        reader.config.add_price(selector, entry, &source);
    }
}

/// Token prices are required, unless the entry copies another model or prices only non-token items.
fn required_keys(table: &DeTable<'_>) -> Vec<&'static str> {
    let mut given = Item::KEYS.iter().filter(|(_, key)| table.contains_key(*key)).peekable();
    let prices_only_other_things =
        given.peek().is_some() && given.all(|(item, _)| !item.is_token());
    if table.contains_key("like") || prices_only_other_things {
        vec!["model"]
    } else {
        vec!["model", Item::Input.key(), Item::Output.key()]
    }
}

fn read_key(
    selector: &mut Selector,
    entry: &mut PriceEntry,
    key: &str,
    text: &str,
) -> Result<(), String> {
    if let Some((item, _)) = Item::KEYS.into_iter().find(|(_, known)| *known == key) {
        let price: Usd = text.parse().map_err(|error: Error| error.to_string())?;
        let rate = price.microcents().checked_mul(MILLION / item.quantity_in_key());
        entry.rates.push((item, rate.ok_or("it is over the limit of $184,467")?));
        return Ok(());
    }
    match key {
        "model" => selector.model = text.to_lowercase(),
        "like" if text.is_empty() => return Err("write a model's name".to_owned()),
        "like" => entry.like = Some(text.to_lowercase()),
        "host" => selector.host = Some(host_in(text)?),
        "tier" => selector.tier = ServiceTier::parse(text)?.listed_as(),
        _ => selector.above_input_tokens = number::count(text)?,
    }
    Ok(())
}

/// Extracts the host, since users often paste a client's whole base URL.
fn host_in(text: &str) -> Result<String, String> {
    let without_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let host = without_scheme.split(['/', '?', '#']).next().unwrap_or_default();
    if host.is_empty() || host.contains(|c: char| c == '@' || c.is_whitespace()) {
        return Err("write a host's name, as in \"gateway.internal\" or \"localhost:8000\"".into());
    }
    Ok(host.trim_end_matches('.').to_lowercase())
}
