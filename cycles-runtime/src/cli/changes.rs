//! `cycles changes`.

use jiff::tz::TimeZone;
use serde_json::json;

use super::account::spawn_read;
use super::ledger::persistent;
use super::range::Range;
use super::report::local;
use super::{print_line, print_wrapped, terminal_json};
use crate::client::Client;
use crate::error::Error;
use crate::ledger::{AccountId, Change, ChangeKind, Entry, Fact, Plan, keys_in_path, timestamp};
use crate::protocol::{Amount, Unit};
use crate::text::printable;

/// Describes a change, for printing after its account's name.
fn describe(change: &Change, zone: &TimeZone) -> String {
    let Change { kind, account, amount, key, time_ms } = change;
    let what = match (kind, amount.map(|amount| Amount::new(account.unit, amount))) {
        (ChangeKind::Limit, None) => "limit cleared".to_owned(),
        (ChangeKind::CreditExpired, Some(amount)) => format!("credit of {amount} expired"),
        (ChangeKind::Revoke, Some(amount)) => format!("credit of {amount} revoked"),
        (ChangeKind::Reset, _) | (_, None) => kind.to_string(),
        (_, Some(amount)) => format!("{kind} of {amount}"),
    };
    let word = if *kind == ChangeKind::Credit { "until" } else { "at" };
    let time = time_ms.map(|ms| format!(" {word} {}", local(ms, zone)));
    let key = key.as_ref().map(|key| format!(", key {key}"));
    [what].into_iter().chain(time).chain(key).collect()
}

fn title(plan: &Plan, AccountId { path, unit }: &AccountId) -> String {
    match (plan.covering(path, *unit), keys_in_path(path).next()) {
        (Some(budget), _) => budget.title(path),
        (None, Some((key, value))) if *unit == Unit::Unknown => {
            value.map_or_else(|| format!("a value of {key}"), |value| format!("{key} {value:?}"))
        }
        (None, _) => path.to_string(),
    }
}

pub(super) async fn list(client: &Client, range: &Range, as_json: bool) -> Result<(), Error> {
    let (plan, (range, zone)) = (persistent(client, "reported on")?.plan(), range.read()?);
    let mut rows = Vec::new();
    for Entry { at_ms, fact, .. } in spawn_read(client, move |reader| reader.changes(range)).await?
    {
        let Fact::Change(change) = fact else { continue };
        if as_json {
            let (AccountId { path, unit }, time) = (&change.account, timestamp(at_ms).to_string());
            rows.push(json!({ "time": time, "kind": change.kind, "scope": path, "unit": unit, "amount": change.amount, "key": change.key }));
        } else {
            let (title, what) = (title(plan, &change.account), describe(&change, &zone));
            print_wrapped(printable(&format!("{} {title}: {what}", local(at_ms, &zone))));
        }
    }
    if as_json {
        print_line(terminal_json(&rows));
    }
    Ok(())
}
