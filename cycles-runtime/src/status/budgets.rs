//! Builds the budget rows of a status, from the ledger or from a server.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use futures_util::{StreamExt, TryStreamExt};

use super::{BudgetRow, Facts, Known, ONLY_THE_PROGRAM};
use crate::client::Client;
use crate::client::assemble::{Backend, Purpose};
use crate::error::Error;
use crate::ledger::{
    Ledger, Planned, Reader, Tally, definition, filter_segments, has_segments, readable, timestamp,
};
use crate::protocol::{Amount, Balance, BalanceQuery, Subject};

const MAX_SHOWN: usize = 20;
const MAX_FETCHED: usize = 10_000;

/// Returns the remaining share in millionths, or `None` if the limit is unknown. Such a budget
/// sorts as unused.
fn share_left(balance: &Balance) -> Option<u128> {
    Some(share(balance.remaining.amount.into(), balance.allocated?.amount, balance.is_over_limit))
}

fn share(left: i128, limit: u64, is_blocked: bool) -> u128 {
    let left = if is_blocked { 0 } else { u128::try_from(left).unwrap_or(0) };
    (left * 1_000_000).div_ceil(u128::from(limit).max(1)).min(1_000_000)
}

fn balance_row(balance: &Balance) -> BudgetRow {
    let amounts = [
        ("spent", balance.spent),
        ("held", balance.reserved.filter(|held| held.amount > 0)),
        ("debt", balance.debt.filter(|debt| debt.amount > 0)),
        ("overdraft", balance.overdraft_limit.filter(|limit| limit.amount > 0)),
    ];
    let shown = |(label, amount): (_, Option<Amount>)| Some((label, amount?.to_string()));
    let mut more: Vec<_> = amounts.into_iter().filter_map(shown).collect();
    more.extend(balance.is_over_limit.then(|| ("blocked", "over its limit".to_owned())));
    let debt = balance.debt.or(Some(Amount::new(balance.remaining.unit, 0)));
    let known = [
        ("limit", balance.allocated),
        ("spent", balance.spent),
        ("held", balance.reserved),
        ("debt", debt),
    ];
    let known =
        known.into_iter().filter_map(|(label, amount)| Some((label, amount?.amount.into())));
    let percent = |share: u128| if share == 0 { 0 } else { (share / 10_000).max(1) };
    BudgetRow {
        scope: balance.scope_path.clone(),
        title: readable(&balance.scope_path),
        budget: None,
        account: None,
        numbers: known.chain([("left", balance.remaining.amount.into())]).collect(),
        unit: balance.remaining.unit.as_str(),
        limit: match balance.allocated {
            Some(limit) => Known::Yes(limit.to_string()),
            None => Known::not("the server does not say"),
        },
        left: Some(Known::Yes(balance.remaining.to_string())),
        percent_left: share_left(balance).and_then(|share| percent(share).try_into().ok()),
        more: Facts(more),
    }
}

fn period_facts(budget: &Planned) -> impl Iterator<Item = (&'static str, String)> {
    let period = budget.period.map(|period| ("period", period.to_string()));
    period.into_iter().chain(budget.timezone.clone().map(|zone| ("timezone", zone)))
}

fn tally_row(tally: &Tally<'_>) -> BudgetRow {
    let (mut row, account) = (balance_row(&tally.balance()), &tally.account);
    let amount = |amount| Amount::new(tally.id.unit, amount).to_string();
    row.limit = Known::Yes(amount(tally.limit()));
    row.numbers.extend([("limit", tally.limit().into()), ("credit", account.credit.into())]);
    row.numbers.extend(tally.resets_ms().map(|at| ("resets_at_ms", at.into())));
    row.more.0.extend((account.credit > 0).then(|| ("credit", amount(account.credit))));
    let expiring = account.grants.first();
    row.more.0.extend(expiring.map(|it| {
        ("credit_expires", format!("{} at {}", amount(it.amount), timestamp(it.ends_ms)))
    }));
    let shadow = Some(tally.shadow_spent()).filter(|&spent| spent > 0);
    row.more.0.extend(shadow.map(|spent| ("shadow_spent", amount(spent))));
    row.numbers.extend(shadow.map(|spent| ("shadow_spent", spent.into())));
    let Some(budget) = tally.budget else { return row };
    row.more.0.extend(account.own_limit.map(|_| ("usual_limit", budget.limit.to_string())));
    row.more.0.extend(period_facts(budget));
    row.more.0.extend(account.anchor_ms.map(|at| ("anchor", timestamp(at).to_string())));
    row.more.0.extend(tally.resets_ms().map(|at| ("resets", timestamp(at).to_string())));
    (row.budget, row.account) =
        (Some(budget.display_name().to_owned()), budget.holder(&tally.id.path));
    row.title = budget.title(&tally.id.path);
    row
}

/// Builds a row that shows a budget's definition, without its usage.
fn definition_row(budget: &Planned) -> BudgetRow {
    let (limit, left) = if budget.has_many_accounts() {
        (format!("{} each", budget.limit), None)
    } else {
        (budget.limit.to_string(), Some(Known::not(ONLY_THE_PROGRAM)))
    };
    let covers = budget.name.as_ref().map(|_| ("covers", definition(budget)));
    let overdraft = budget.overdraft_limit.map(|limit| ("overdraft", limit.to_string()));
    BudgetRow {
        scope: budget.pattern.clone(),
        title: budget.name.clone().unwrap_or_else(|| definition(budget)),
        budget: Some(budget.display_name().to_owned()),
        account: None,
        unit: budget.limit.unit.as_str(),
        limit: Known::Yes(limit),
        left,
        percent_left: None,
        more: Facts(covers.into_iter().chain(overdraft).chain(period_facts(budget)).collect()),
        numbers: [("limit", budget.limit.amount.into())].into(),
    }
}

/// Returns the rows of the most used `items`, and the number of other items.
fn most_used<T>(
    mut items: Vec<T>,
    share: impl Fn(&T) -> Option<u128>,
    row: impl Fn(&T) -> BudgetRow,
) -> (Vec<BudgetRow>, usize) {
    items.sort_by_cached_key(|item| share(item).unwrap_or(u128::MAX));
    (items.iter().take(MAX_SHOWN).map(row).collect(), items.len().saturating_sub(MAX_SHOWN))
}

/// Like `most_used`, but uses little memory however many accounts there are.
fn most_used_accounts<'a>(
    reader: &Reader<'a>,
    filter: &[String],
    defaults: &Subject,
) -> Result<(Vec<BudgetRow>, usize), Error> {
    let (mut shown, mut others) = (BTreeMap::new(), 0);
    let mut consider = |tally: Tally<'a>| {
        let account = &tally.account;
        let left = share(account.remaining(), account.allocated(), account.over_limit);
        shown.insert((left, tally.id.clone()), tally);
        others += usize::from(shown.len() > MAX_SHOWN && shown.pop_last().is_some());
        ControlFlow::Continue(())
    };
    reader.accounts(filter, None, &mut consider)?;
    let _ = reader.unused(filter, defaults)?.into_iter().try_for_each(consider);
    Ok((shown.values().map(tally_row).collect(), others))
}

async fn of_ledger(
    client: &Client,
    ledger: &Ledger,
    filter: &[String],
) -> Result<(Vec<BudgetRow>, usize), Error> {
    let core = &client.0.core;
    let elsewhere =
        core.purpose != Purpose::Serve && !core.config.settings.storage().outlives_process();
    let defined = core.config.budgets.values().map(|(budget, _)| budget);
    let defined = defined
        .filter(|b| (elsewhere || b.has_many_accounts()) && has_segments(&b.pattern, filter));
    let (definitions, more_defined) = most_used(defined.collect(), |_| None, |b| definition_row(b));
    if elsewhere {
        return Ok((definitions, more_defined));
    }
    let (filter, defaults) = (filter.to_vec(), client.0.defaults.clone());
    let reading = ledger.spawn_read(&core.engine.settler.executor, move |reader| {
        most_used_accounts(reader, &filter, &defaults)
    });
    let (mut rows, more) = reading.await??;
    rows.extend(definitions);
    Ok((rows, more + more_defined))
}

async fn of_server(client: &Client, filter: &[String]) -> Result<(Vec<BudgetRow>, usize), Error> {
    let Some((level, value)) = client.0.defaults.levels().next() else {
        return Err(Error::invalid("set `tenant`, to say whose budgets to ask the server for"));
    };
    let widest = Subject::new().with_level(level, value.to_owned());
    let query = BalanceQuery { include_children: Some(true), limit: Some(200), ..widest.into() };
    let fetched = client.api().balances(query).take(MAX_FETCHED + 1);
    let mut balances: Vec<Balance> = fetched.try_collect().await?;
    if balances.len() > MAX_FETCHED {
        return Err(Error::invalid(format!("the server has over {MAX_FETCHED} of them")));
    }
    balances.retain(|balance| has_segments(&balance.scope_path, filter));
    Ok(most_used(balances, share_left, balance_row))
}

/// Returns the rows to show, and the number of rows omitted.
pub(super) async fn rows(client: &Client, filter: &str) -> (Known<Vec<BudgetRow>>, usize) {
    let filter = filter_segments(filter);
    let found = match &client.0.core.backend {
        Backend::Unconfigured => Ok((Vec::new(), 0)),
        Backend::Ledger(embedded) => of_ledger(client, &embedded.ledger, &filter).await,
        Backend::Server(_) => of_server(client, &filter).await,
    };
    found.map_or_else(|error| (Known::not(error), 0), |(rows, more)| (Known::Yes(rows), more))
}
