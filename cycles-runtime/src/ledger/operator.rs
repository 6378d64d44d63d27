//! The ledger's operations for operators and billing systems: account changes, refunds, freezes,
//! erasures and the feed. These futures must be polled on the executor.

use std::sync::Arc;
use std::time::Duration;

use super::key_value::KeyValue;
use super::read::{FeedScan, FeedSlice, Reader};
use super::rows::{Account, AccountId};
use super::rules::{Adjustment, EraseStep, Op, Outcome, Traces, no_such_charge};
use super::{Ledger, no_answer};
use crate::authority::Attempt;
use crate::error::Error;
use crate::protocol::Amount;
use crate::protocol::trace::Trace;

/// The maximum number of rows of each kind that one erasure transaction rewrites while calls wait.
const ERASE_STEP: usize = 128;

impl Reader<'_> {
    /// Returns the accounts that the charge `id` was counted against.
    fn accounts_of_charge(&self, id: &str) -> Result<Vec<AccountId>, Error> {
        let entry = self.view.entry(id)?.filter(|entry| entry.at_ms >= self.kept_from_ms());
        let charge = entry.as_ref().and_then(|it| it.charge()).ok_or_else(|| no_such_charge(id))?;
        let unit = charge.unit;
        Ok(if let Some(shares) = &charge.shares {
            shares.iter().map(|share| AccountId { path: Arc::clone(&share.path), unit }).collect()
        } else {
            let cover = self.plan.accounts(charge.labels.call(), unit);
            cover.accounts.into_iter().map(|(id, _)| id).collect()
        })
    }

    /// Finds the rows that may contain `target`, in two sets. The first must be erased in one
    /// transaction, since those rows decide which calls are admitted; the second is the rest.
    fn traces_of(&self, target: &KeyValue) -> Result<(Traces, Traces), Error> {
        let mut others = self.view.traces(target)?;
        let mut first = Traces { has_sums: others.has_sums, ..Traces::default() };
        loop {
            let segment = Some(&*target.segment);
            let step = self.view.accounts(segment, first.accounts.last(), ERASE_STEP)?;
            if step.is_empty() {
                break;
            }
            first.accounts.extend(step.into_iter().map(|(id, _)| id));
        }
        first.memos = others.memos.extract_if(.., |key| key.starts_with("credit:")).collect();
        first.holds = self.view.active_holds(target)?;
        Ok((first, others))
    }
}

impl Ledger {
    /// Writes `op` with no timeout, so it waits for a locked file as long as necessary.
    async fn write_without_timeout(&self, op: Op) -> Result<Outcome, Error> {
        self.write(op, Attempt::new(Trace::fresh(), Duration::MAX)).await
    }

    /// Changes an account that has a budget. Returns the account before and after the change.
    pub(crate) async fn adjust(
        self,
        id: AccountId,
        adjustment: Adjustment,
    ) -> Result<[Account; 2], Error> {
        match self.write_without_timeout(Op::Adjust(id, adjustment)).await? {
            Outcome::Adjusted(accounts) => Ok(*accounts),
            _ => Err(no_answer()),
        }
    }

    /// Returns the amount refunded, which is zero if the charge was already refunded.
    pub(crate) async fn refund(self, id: Arc<str>) -> Result<Amount, Error> {
        let charge_id = Arc::clone(&id);
        let accounts = self.read(move |reader| reader.accounts_of_charge(&charge_id)).await?;
        match self.write_without_timeout(Op::Refund(id, accounts)).await? {
            Outcome::Refunded(amount) => Ok(amount),
            _ => Err(no_answer()),
        }
    }

    /// Returns false if the value was already frozen.
    pub(crate) async fn freeze(self, target: KeyValue) -> Result<bool, Error> {
        Ok(matches!(self.write_without_timeout(Op::Freeze(target)).await?, Outcome::Done))
    }

    /// Returns false if the value was not frozen.
    pub(crate) async fn unfreeze(self, target: KeyValue) -> Result<bool, Error> {
        Ok(matches!(self.write_without_timeout(Op::Unfreeze(target)).await?, Outcome::Done))
    }

    /// Returns whether the ledger contained the value. If an erasure is interrupted, running it
    /// again finishes it.
    pub(crate) async fn erase(self, target: KeyValue) -> Result<bool, Error> {
        let mut had_value = false;
        loop {
            let sought = target.clone();
            let (first, others) = self.read(move |reader| reader.traces_of(&sought)).await?;
            // A running call may end before the first step, and leave rows that the search missed.
            let had_running_calls = !first.holds.is_empty();
            for traces in [first].into_iter().chain(others.in_parts(ERASE_STEP)) {
                let step = EraseStep { target: target.clone(), traces, is_announced: had_value };
                had_value |= matches!(
                    self.write_without_timeout(Op::Erase(Box::new(step))).await?,
                    Outcome::Done
                );
            }
            if !had_running_calls || !had_value {
                break;
            }
        }
        #[cfg(feature = "sqlite")]
        if let Some(file) = self.file() {
            file.wipe(target).await?;
        }
        Ok(had_value)
    }

    pub(crate) async fn feed(self, scan: FeedScan) -> Result<FeedSlice, Error> {
        self.charge_expired_holds().await;
        let settled = match &self.store {
            #[cfg(feature = "postgres")]
            super::Store::Database(database) => database.settled_position().await?,
            // Only one transaction writes at a time, so every visible entry is final.
            _ => u64::MAX,
        };
        self.read(move |reader| reader.feed(scan, settled)).await
    }
}
