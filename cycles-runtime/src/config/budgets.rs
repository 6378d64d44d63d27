//! The `[[budget]]` entries of the file.

use toml::de::{DeTable, DeValue};

use super::file::{Item, Reader, in_order, scalar};
use crate::ledger::{Budget, Period, canonical_scope};
use crate::number;
use crate::protocol::{Amount, Caps};

const KEYS: [&str; 5] =
    ["budget.scope", "budget.limit", "budget.overdraft_limit", "budget.period", "budget.caps"];
const CAPS_KEYS: [&str; 5] = [
    "budget.caps.max_tokens",
    "budget.caps.max_steps_remaining",
    "budget.caps.tool_allowlist",
    "budget.caps.tool_denylist",
    "budget.caps.cooldown_ms",
];

pub(super) fn read(reader: &mut Reader<'_>, item: &Item<'_>) {
    match item.get_ref() {
        DeValue::Array(entries) => entries.iter().for_each(|entry| read(reader, entry)),
        DeValue::Table(table) => budget(reader, table, item.span().start),
        _ => {
            let problem = "write [[budget]] on a line of its own, then `scope` and `limit`";
            reader.config.problem(reader.source(item.span().start), "budget", problem);
        }
    }
}

fn amount(item: &Item<'_>) -> Result<Amount, String> {
    scalar(item)?.parse().map_err(|error: crate::Error| error.to_string())
}

fn period(item: &Item<'_>) -> Result<Period, String> {
    let word = scalar(item)?;
    let period = Period::ALL.into_iter().find(|period| period.name().eq_ignore_ascii_case(&word));
    period.ok_or_else(|| "write \"hour\", \"day\", \"week\" or \"month\"".to_owned())
}

fn count(item: &Item<'_>) -> Result<Option<u64>, String> {
    Ok(Some(number::count(&scalar(item)?)?))
}

fn names(item: &Item<'_>) -> Result<Vec<String>, String> {
    let list = item.get_ref().as_array().ok_or("write a list, as in [\"search\"]")?;
    list.iter().map(scalar).collect()
}

fn budget(reader: &mut Reader<'_>, table: &DeTable<'_>, at: usize) {
    let (mut scope, mut limit) = (None, None);
    let mut budget = Budget::new("", Amount::tokens(0));
    for (name, item) in in_order(table) {
        let (at, key) = (name.span().start, format!("budget.{}", name.get_ref()));
        let read = match (&**name.get_ref(), item.get_ref()) {
            ("scope", _) => scalar(item)
                .and_then(|text| canonical_scope(&text).map_err(|error| error.to_string()))
                .map(|text| scope = Some(text)),
            ("limit", _) => amount(item).map(|amount| limit = Some(amount)),
            ("overdraft_limit", _) => amount(item).map(|most| budget.overdraft_limit = Some(most)),
            ("period", _) => period(item).map(|period| budget.period = Some(period)),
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

fn caps(reader: &mut Reader<'_>, table: &DeTable<'_>) -> Caps {
    let mut caps = Caps::default();
    for (name, item) in in_order(table) {
        let (at, key) = (name.span().start, format!("budget.caps.{}", name.get_ref()));
        let read = match &**name.get_ref() {
            "max_tokens" => count(item).map(|most| caps.max_tokens = most),
            "max_steps_remaining" => count(item).map(|most| caps.max_steps_remaining = most),
            "cooldown_ms" => count(item).map(|ms| caps.cooldown_ms = ms),
            "tool_allowlist" => names(item).map(|tools| caps.tool_allowlist = tools),
            "tool_denylist" => names(item).map(|tools| caps.tool_denylist = tools),
            _ => {
                reader.unknown(at, &key, &[CAPS_KEYS, KEYS].concat());
                Ok(())
            }
        };
        if let Err(problem) = read {
            reader.config.problem(reader.source(at), &key, problem);
        }
    }
    caps
}
