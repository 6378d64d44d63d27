//! Finds accounts by the segments of their paths.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::{Reader, STEP, page_size, read_cursor, segments, write_cursor};
use crate::error::Error;
use crate::ledger::rows::{Account, AccountId, Hashing, Memo};
use crate::ledger::rules::Tally;
use crate::ledger::scope::has_segments;
use crate::protocol::{BalanceQuery, BalanceResponse, Subject};

impl<'a> Reader<'a> {
    /// Calls `visit` for each account that has every segment of `filter`, until `visit` breaks.
    /// Accounts come in order if at least one segment has no `*`.
    ///
    /// The account of a single-account budget is always included. Other accounts are included only
    /// if they are in use.
    pub(crate) fn accounts(
        &self,
        filter: &[String],
        mut after: Option<AccountId>,
        mut visit: impl FnMut(Tally<'a>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let overdue = self.view.overdue(self.now_ms)?;
        let mut show = |id: AccountId, mut account: Account| {
            let Some(budget) = self.plan.covering(&id.path, id.unit) else {
                return ControlFlow::Continue(());
            };
            account.reserved =
                account.reserved.saturating_sub(overdue.get(&id).copied().unwrap_or(0));
            let is_emptied = account.empty_from_ms().is_some_and(|from_ms| from_ms <= self.now_ms);
            if is_emptied && budget.has_many_accounts() {
                return ControlFlow::Continue(());
            }
            visit(Tally::new(id, Some(budget), account, self.now_ms, 0))
        };
        let mut unused = BTreeSet::new();
        for id in self.plan.fixed_accounts().filter(|id| has_segments(&id.path, filter)) {
            if after.as_ref().is_none_or(|after| id > *after) && self.view.account(&id)?.is_none() {
                unused.insert(id);
            }
        }
        // The narrowest segment is likely to have the fewest accounts.
        let indexed =
            filter.iter().rev().find(|segment| !segment.ends_with('*')).map(String::as_str);
        loop {
            let step = self.view.accounts(indexed, after.as_ref(), STEP)?;
            after = step.last().filter(|_| step.len() == STEP).map(|(id, _)| id.clone());
            for (id, account) in step.into_iter().filter(|(id, _)| has_segments(&id.path, filter)) {
                let later = unused.split_off(&id);
                let earlier = std::mem::replace(&mut unused, later)
                    .into_iter()
                    .map(|id| (id, Account::default()));
                unused.remove(&id);
                if earlier.chain([(id, account)]).try_for_each(|(id, it)| show(id, it)).is_break() {
                    return Ok(());
                }
            }
            if after.is_none() {
                let _ = unused.into_iter().try_for_each(|id| show(id, Account::default()));
                return Ok(());
            }
        }
    }

    /// Returns an account's row, merged with anything that an erasure kept of it.
    fn with_erased(&self, id: &AccountId) -> Result<Option<Account>, Error> {
        let (mut account, hashing) = (self.view.account(id)?, self.view.memo(Hashing::MEMO_KEY)?);
        let hashing = hashing.as_ref().and_then(Memo::hashing);
        for key in hashing.map_or_else(Vec::new, |hashing| hashing.account_keys(id)) {
            if let Some(erased) = self.view.memo(&key)?.as_ref().and_then(Memo::erased_account) {
                account = Some(erased.added_to(account.as_ref()));
            }
        }
        Ok(account)
    }

    /// Returns one account, whether or not it has been used.
    pub(crate) fn account(&self, id: AccountId) -> Result<Tally<'a>, Error> {
        let mut account = self.with_erased(&id)?.unwrap_or_default();
        if account.reserved > 0 {
            let overdue = self.view.overdue(self.now_ms)?.get(&id).copied().unwrap_or(0);
            account.reserved = account.reserved.saturating_sub(overdue);
        }
        let budget = self.plan.covering(&id.path, id.unit);
        Ok(Tally::new(id, budget, account, self.now_ms, 0))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn is_stored(&self, id: &AccountId) -> Result<bool, Error> {
        Ok(self.with_erased(id)?.is_some())
    }

    /// Returns the accounts that `filter` names exactly but [`accounts`](Self::accounts) omits.
    pub(crate) fn unused(
        &self,
        filter: &[String],
        defaults: &Subject,
    ) -> Result<Vec<Tally<'a>>, Error> {
        let mut named: BTreeSet<AccountId> =
            self.plan.named_by(filter, defaults).into_iter().collect();
        if !named.is_empty() {
            self.accounts(filter, None, |tally| {
                named.remove(&tally.id);
                ControlFlow::Continue(())
            })?;
        }
        named.into_iter().map(|id| self.account(id)).collect()
    }

    pub(in crate::ledger) fn balances(
        &self,
        query: &BalanceQuery,
    ) -> Result<BalanceResponse, Error> {
        let BalanceQuery { tenant, workspace, app, workflow, agent, toolset, .. } = query;
        let filter = segments([tenant, workspace, app, workflow, agent, toolset]);
        if filter.is_empty() {
            return Err(Error::invalid("a balance query needs a tenant or another level"));
        }
        let (size, mut balances, mut has_more) = (page_size(query.limit)?, Vec::new(), false);
        let after =
            read_cursor(query.cursor.as_deref())?.map(|(path, unit)| AccountId { path, unit });
        // A `*` is not a wildcard here, and no level's value contains one, so it matches nothing.
        if !filter.iter().any(|segment| segment.ends_with('*')) {
            self.accounts(&filter, after, |tally| {
                has_more = balances.len() == size;
                balances.extend((!has_more).then(|| tally.balance()));
                if has_more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        let last = balances.last().filter(|_| has_more);
        let next_cursor = last.map(|last| write_cursor(&(&last.scope_path, last.remaining.unit)));
        Ok(BalanceResponse { balances, next_cursor, has_more: Some(has_more) })
    }
}
