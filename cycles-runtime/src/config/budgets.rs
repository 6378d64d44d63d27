//! The `[[budget]]` entries of the file.

use toml::de::{DeTable, DeValue};

use super::reader::{FileReader, Item, in_order, scalar};
use crate::error::Error;
use crate::ledger::{Budget, Key, canonical_scope, check_name, percentage, time_zone};
use crate::number;
use crate::protocol::{Amount, Caps};

const KEYS: [&str; 10] = [
    "budget.name",
    "budget.scope",
    "budget.per",
    "budget.when",
    "budget.limit",
    "budget.overdraft_limit",
    "budget.period",
    "budget.timezone",
    "budget.warn_at",
    "budget.caps",
];
const CAPS_KEYS: [&str; 5] = [
    "budget.caps.max_tokens",
    "budget.caps.max_steps_remaining",
    "budget.caps.tool_allowlist",
    "budget.caps.tool_denylist",
    "budget.caps.cooldown_ms",
];

pub(super) fn read(reader: &mut FileReader<'_>, item: &Item<'_>) {
    match item.get_ref() {
        _ if reader.config.has_enough_problems() => {}
        DeValue::Array(entries) => entries.iter().for_each(|entry| read(reader, entry)),
        DeValue::Table(table) => budget(reader, table, item.span().start),
        _ => {
            let problem = "write [[budget]] on a line of its own, then `scope` and `limit`";
            reader.config.problem(reader.source(item.span().start), "budget", problem);
        }
    }
}

/// Reads one value with one of the ledger's parsers.
fn parsed<T>(item: &Item<'_>, parse: impl FnOnce(&str) -> Result<T, Error>) -> Result<T, String> {
    parse(&scalar(item)?).map_err(|error| error.to_string())
}

/// One value or a list of them.
fn each<T>(item: &Item<'_>, parse: impl Fn(&str) -> Result<T, Error>) -> Result<Vec<T>, String> {
    match item.get_ref().as_array() {
        Some(list) if list.is_empty() => Err("the list is empty".to_owned()),
        Some(list) => list.iter().map(|item| parsed(item, &parse)).collect(),
        None => Ok(vec![parsed(item, parse)?]),
    }
}

fn key_name(written: &str) -> Result<String, Error> {
    if written.contains(',') {
        return Err(Error::invalid(
            "write several keys as a list, as in [\"agent\", \"action_name\"]",
        ));
    }
    Key::parse(written, &[]).map(|key| key.to_string())
}

/// TOML reads `dimensions.plan`, without quotes, as a table within the table.
fn when(reader: &mut FileReader<'_>, start: &str, table: &DeTable<'_>, budget: &mut Budget) {
    for (name, item) in in_order(table) {
        let written = format!("{start}{}", name.get_ref());
        if let DeValue::Table(inner) = item.get_ref() {
            when(reader, &format!("{written}."), inner, budget);
            continue;
        }
        let key = key_name(&written).map_err(|error| error.to_string());
        match key.and_then(|key| Ok((key, each(item, |value| Ok(value.to_owned()))?))) {
            Ok((key, values)) => budget.when.entry(key).or_default().extend(values),
            Err(problem) => {
                reader.config.problem(reader.source(name.span().start), "budget.when", problem);
            }
        }
    }
}

fn count(item: &Item<'_>) -> Result<Option<u64>, String> {
    Ok(Some(number::count(&scalar(item)?)?))
}

fn names(item: &Item<'_>) -> Result<Vec<String>, String> {
    let list = item.get_ref().as_array().ok_or("write a list, as in [\"search\"]")?;
    list.iter().map(scalar).collect()
}

fn budget(reader: &mut FileReader<'_>, table: &DeTable<'_>, at: usize) {
    let (mut scope, mut limit) = (None, None);
    let mut budget = Budget::new("", Amount::tokens(0));
    for (name, item) in in_order(table) {
        let (at, key) = (name.span().start, format!("budget.{}", name.get_ref()));
        let read = match (&**name.get_ref(), item.get_ref()) {
            ("name", _) => {
                parsed(item, |name| check_name(name).map(|()| budget.name = Some(name.into())))
            }
            ("scope", _) => parsed(item, canonical_scope).map(|text| scope = Some(text)),
            ("per", _) => each(item, key_name).map(|keys| budget.per = keys),
            ("when", DeValue::Table(table)) => {
                when(reader, "", table, &mut budget);
                Ok(())
            }
            ("when", _) => {
                Err("write a table, as in { \"dimensions.plan\" = \"free\" }".to_owned())
            }
            ("limit", _) => parsed(item, str::parse).map(|amount| limit = Some(amount)),
            ("overdraft_limit", _) => {
                parsed(item, str::parse).map(|max| budget.overdraft_limit = Some(max))
            }
            ("period", _) => parsed(item, str::parse).map(|period| budget.period = Some(period)),
            ("timezone", _) => {
                parsed(item, |name| time_zone(name).map(|_| budget.timezone = Some(name.into())))
            }
            ("warn_at", _) => each(item, percentage).map(|thresholds| budget.warn_at = thresholds),
            ("caps", DeValue::Table(table)) => {
                budget.caps = Some(caps(reader, table)).filter(|caps| *caps != Caps::default());
                Ok(())
            }
            ("caps", _) => Err("write a table, as in { max_tokens = 500 }".to_owned()),
            _ => {
                // A key meant for the top of the file belongs to the section above it.
                reader.unknown(at, &key, &[&KEYS[..], &CAPS_KEYS, &reader.keys()].concat());
                Ok(())
            }
        };
        if let Err(problem) = read {
            reader.config.problem(reader.source(at), &key, problem);
        }
    }
    let source = reader.source(at);
    for required in ["scope", "limit"].into_iter().filter(|key| !table.contains_key(*key)) {
        reader.config.problem(&source, "budget", format!("it needs a `{required}`"));
    }
    if let Some((scope, limit)) = scope.zip(limit) {
        reader.config.add_budget(Budget { scope, limit, ..budget }, &source);
    }
}

fn caps(reader: &mut FileReader<'_>, table: &DeTable<'_>) -> Caps {
    let mut caps = Caps::default();
    for (name, item) in in_order(table) {
        let (at, key) = (name.span().start, format!("budget.caps.{}", name.get_ref()));
        let read = match &**name.get_ref() {
            "max_tokens" => count(item).map(|max| caps.max_tokens = max),
            "max_steps_remaining" => count(item).map(|max| caps.max_steps_remaining = max),
            "cooldown_ms" => count(item).map(|ms| caps.cooldown_ms = ms),
            "tool_allowlist" => names(item).map(|tools| caps.tool_allowlist = tools),
            "tool_denylist" => names(item).map(|tools| caps.tool_denylist = tools),
            _ => {
                reader.unknown(at, &key, &[&CAPS_KEYS[..], &KEYS].concat());
                Ok(())
            }
        };
        if let Err(problem) = read {
            reader.config.problem(reader.source(at), &key, problem);
        }
    }
    caps
}
