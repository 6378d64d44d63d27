//! The commands that name one account: `credit`, `revoke`, `limit`, `anchor`, `reset` and `status`.

use std::ops::ControlFlow;

use super::ledger::{existing, persistent};
use super::print_line;
use super::range::{end_in_future, instant};
use crate::client::account::NO_ACCOUNTS;
use crate::client::{BudgetAccount, Client};
use crate::error::{Error, ErrorKind};
use crate::ledger::{AccountId, Adjustment, Key, Reader, filter_segments};
use crate::number::is_negative;
use crate::protocol::{Amount, Unit, id::id};
use crate::text::{excerpt, printable};

/// An account as the user typed it, and the ids that it resolves to.
struct Named {
    account: BudgetAccount,
    ids: Vec<AccountId>,
}

pub(super) async fn spawn_read<T: Send + Unpin + 'static>(
    client: &Client,
    work: impl FnOnce(&Reader<'_>) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    client.ledger(NO_ACCOUNTS)?.spawn_read(&client.0.core.engine.settler.executor, work).await?
}

async fn stored(client: &Client, ids: Vec<AccountId>) -> Result<bool, Error> {
    spawn_read(client, move |reader| {
        ids.iter().try_fold(false, |any, id| Ok(any || reader.is_stored(id)?))
    })
    .await
}

/// `words` are a budget and its values.
async fn find(client: &Client, words: &[String]) -> Result<Named, Error> {
    let plan = client.ledger(NO_ACCOUNTS)?.plan();
    let (budget, values) = words.split_first().ok_or_else(|| Error::invalid("name a budget"))?;
    // A scope is typed as it is shown, with the originals of its ids.
    let is_scope = budget
        .split_once(':')
        .is_some_and(|(level, _)| matches!(Key::parse(level, &[]), Ok(Key::Level(_))));
    let budget = if is_scope { filter_segments(budget).join("/") } else { budget.clone() };
    let named = |values: &[String]| {
        let account = values.iter().fold(client.budget(&budget), BudgetAccount::of);
        plan.locate(&budget, values, &client.0.defaults).map(|ids| Named { account, ids })
    };
    // Calls may have passed a value with capital letters through `id`, which preserves them.
    let (as_typed, as_ids) = (named(values)?, named(&values.iter().map(id).collect::<Vec<_>>())?);
    let are_ids = as_ids.ids != as_typed.ids && stored(client, as_ids.ids.clone()).await?;
    Ok(if are_ids { as_ids } else { as_typed })
}

fn title(client: &Client, id: &AccountId) -> String {
    let budget = client
        .ledger(NO_ACCOUNTS)
        .ok()
        .and_then(|ledger| ledger.plan().covering(&id.path, id.unit));
    budget.map_or_else(|| id.path.to_string(), |budget| budget.title(&id.path))
}

/// If the account has never been used, returns its holder and the holder that the user most likely
/// meant, if any.
async fn if_unused(
    client: &Client,
    id: &AccountId,
) -> Result<Option<(String, Option<String>)>, Error> {
    let id = id.clone();
    spawn_read(client, move |reader| {
        let budget = reader.plan.covering(&id.path, id.unit);
        let Some((budget, typed)) =
            budget.and_then(|budget| Some((budget, budget.holder(&id.path)?)))
        else {
            return Ok(None);
        };
        if reader.is_stored(&id)? {
            return Ok(None);
        }
        let (filter, mut nearest): (Vec<String>, _) =
            (budget.pattern.split('/').map(Into::into).collect(), None);
        reader.accounts(&filter, None, |other| {
            let is_sibling = other.budget.is_some_and(|its| its.pattern == budget.pattern);
            let holder = budget.holder(&other.id.path).filter(|_| is_sibling);
            nearest = nearest
                .take()
                .into_iter()
                .chain(
                    holder.filter(|it| is_alike(&typed, it)).map(|it| (distance(&typed, &it), it)),
                )
                .min();
            ControlFlow::Continue(())
        })?;
        Ok(Some((typed, nearest.map(|(_, holder)| holder))))
    })
    .await
}

fn distance(typed: &str, other: &str) -> usize {
    strsim::osa_distance(&excerpt(typed, 100).to_lowercase(), &excerpt(other, 100).to_lowercase())
}

/// Whether two names may be the same customer. Sequential ids, which differ only in their digits,
/// are not alike. Nor are addresses that share a domain but differ widely before the `@`.
fn is_alike(typed: &str, other: &str) -> bool {
    let letters = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let [(name, domain), (other_name, other_domain)] =
        [typed, other].map(|text| text.split_once('@').unwrap_or((text, "")));
    let edits = distance(name, other_name);
    edits <= 2
        && edits * 2 < name.len().max(other_name.len())
        && distance(domain, other_domain) <= 3
        && letters(typed) != letters(other)
}

fn is_typo(typed: &str, other: &str) -> bool {
    distance(typed, other) <= if typed.len() < 8 { 1 } else { 2 }
}

/// Returns the account to change. A new account is accepted unless it looks like a typo.
async fn to_change(
    client: &Client,
    words: &[String],
    unit: Option<Unit>,
    is_new: bool,
) -> Result<(BudgetAccount, String), Error> {
    client.ledger(NO_ACCOUNTS)?;
    persistent(client, "changed")?;
    let account = find(client, words).await?.account;
    let id = account.locate(unit)?;
    if let Some((typed, Some(other))) = if_unused(client, &id).await?.filter(|_| !is_new)
        && is_typo(&typed, &other)
    {
        let message = format!(
            "{typed:?} has never been used, and the nearest account is {other:?}; if it is right, add --new"
        );
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok((account, title(client, &id)))
}

/// Splits off the last word, which is an amount.
fn amount_last(words: &[String]) -> Result<(&[String], Amount), Error> {
    let (last, account) = words
        .split_last()
        .filter(|(_, account)| !account.is_empty())
        .ok_or_else(|| Error::invalid("write an amount last, or --clear"))?;
    let amount = last.parse().map_err(|error: Error| {
        if is_negative(last) {
            error
        } else {
            error.with_note("a shell needs single quotes around '$5'")
        }
    })?;
    Ok((account, amount))
}

pub(super) async fn credit(
    client: &Client,
    words: &[String],
    key: String,
    until: Option<&str>,
    is_new: bool,
) -> Result<(), Error> {
    let (words, amount) = amount_last(words)?;
    let ends_at = until.map(end_in_future).transpose()?;
    let (account, title) = to_change(client, words, Some(amount.unit), is_new).await?;
    let standing = match ends_at {
        Some(ends_at) => account.credit_until(amount, key, ends_at).await?,
        None => account.credit(amount, key).await?,
    };
    print_line(printable(&format!("{title}: {standing}")));
    Ok(())
}

pub(super) async fn revoke(client: &Client, words: &[String], key: String) -> Result<(), Error> {
    existing(client, "changed")?;
    let account = find(client, words).await?.account;
    let title = title(client, &account.locate(None)?);
    print_line(printable(&format!("{title}: {}", account.revoke(key).await?)));
    Ok(())
}

pub(super) async fn anchor(client: &Client, words: &[String], is_new: bool) -> Result<(), Error> {
    let (time, words) = words
        .split_last()
        .filter(|(_, account)| !account.is_empty())
        .ok_or_else(|| Error::invalid("write a time last, as in 2026-11-17T10:00:00Z"))?;
    let anchor = instant(time)?;
    let (account, title) = to_change(client, words, None, is_new).await?;
    print_line(printable(&format!("{title}: {}", account.set_anchor(anchor).await?)));
    Ok(())
}

pub(super) async fn limit(
    client: &Client,
    words: &[String],
    clears: bool,
    is_new: bool,
) -> Result<(), Error> {
    let (words, limit) = if clears {
        (words, None)
    } else {
        amount_last(words).map(|(words, limit)| (words, Some(limit)))?
    };
    let (account, title) = to_change(client, words, limit.map(|limit| limit.unit), is_new).await?;
    let standing = match limit {
        Some(limit) => account.set_limit(limit).await?,
        None => account.clear_limit().await?,
    };
    print_line(printable(&format!("{title}: {standing}")));
    Ok(())
}

pub(super) async fn reset(
    client: &Client,
    words: &[String],
    only: Option<Unit>,
) -> Result<(), Error> {
    existing(client, "reset")?;
    let Named { account, mut ids } = find(client, words).await?;
    only.map(|unit| account.locate(Some(unit))).transpose()?;
    ids.retain(|id| only.is_none_or(|only| only == id.unit));
    if let Some(id) = ids.first()
        && !stored(client, ids.clone()).await?
        && let Some((typed, nearest)) = if_unused(client, id).await?
    {
        let nearest =
            nearest.map(|other| format!("; the nearest account is {other:?}")).unwrap_or_default();
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("{typed:?} has never been used{nearest}"),
        ));
    }
    for id in ids {
        let title = title(client, &id);
        let [before, after] = account.adjust(id, Adjustment::RESET).await?;
        print_line(printable(&format!("{title}: {} left, up from {}", after.left, before.left)));
    }
    Ok(())
}

/// The filter that shows a budget's accounts, or one of them.
pub(super) async fn filter(client: &Client, words: &[String]) -> Result<String, Error> {
    let Some(name) = words.first() else { return Ok(String::new()) };
    let mut budgets = client.0.core.config.budgets.values().map(|(budget, _)| budget);
    match budgets.find(|budget| words.len() == 1 && budget.display_name() == name) {
        Some(budget) if budget.name.is_some() => Ok(budget.pattern.clone()),
        Some(budget) => Ok(budget.scope.clone()),
        None => Ok(find(client, words)
            .await?
            .ids
            .first()
            .map(|id| id.path.to_string())
            .unwrap_or_default()),
    }
}
