//! The `[[price]]` entries of the file.

use toml::de::{DeTable, DeValue};

use super::reader::{FileReader, Item, in_order, scalar};
use crate::error::Error;
use crate::money::{Price, Usd};

/// The first two rates are required.
const RATES: [&str; 4] = [
    "input_per_million",
    "output_per_million",
    "cached_input_per_million",
    "cache_write_per_million",
];

pub(super) fn read(reader: &mut FileReader<'_>, item: &Item<'_>) {
    match item.get_ref() {
        DeValue::Array(entries) => entries.iter().for_each(|entry| read(reader, entry)),
        DeValue::Table(table) => price(reader, table, item.span().start),
        _ => {
            let problem = "write [[price]] on a line of its own, then `model` and its prices";
            reader.config.problem(reader.source(item.span().start), "price", problem);
        }
    }
}

fn price(reader: &mut FileReader<'_>, table: &DeTable<'_>, at: usize) {
    let (mut model, mut rates) = (None, [None::<Usd>; 4]);
    for (name, item) in in_order(table) {
        let (at, key) = (name.span().start, format!("price.{}", name.get_ref()));
        let read = match RATES.iter().position(|rate| rate == name.get_ref()) {
            Some(place) => scalar(item)
                .and_then(|text| text.parse().map_err(|error: Error| error.to_string()))
                .map(|rate| rates[place] = Some(rate)),
            None if name.get_ref() == "model" => scalar(item).map(|text| model = Some(text)),
            None => {
                let own: Vec<String> =
                    RATES.iter().chain(&["model"]).map(|key| format!("price.{key}")).collect();
                reader.unknown(
                    at,
                    &key,
                    &own.iter().map(String::as_str).chain(reader.keys()).collect::<Vec<_>>(),
                );
                Ok(())
            }
        };
        if let Err(problem) = read {
            reader.config.problem(reader.source(at), &key, problem);
        }
    }
    let source = reader.source(at);
    for required in
        ["model", RATES[0], RATES[1]].into_iter().filter(|key| !table.contains_key(*key))
    {
        reader.config.problem(&source, "price", format!("it needs `{required}`"));
    }
    if let (Some(model), [Some(input), Some(output), cached, written]) = (model, rates) {
        let price =
            cached.into_iter().fold(Price::per_million_tokens(input, output), Price::cached_input);
        reader.config.add_price(
            &model,
            written.into_iter().fold(price, Price::cache_write),
            &source,
        );
    }
}
