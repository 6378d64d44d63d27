//! What an operator or a billing system asks of the ledger: changes to accounts, refunds, freezes,
//! erasures and the feed. Poll these on the executor.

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

/// The most rows of each sort that one transaction of an erasure rewrites, while calls wait.
const ERASE_STEP: usize = 128;

impl Reader<'_> {
    /// The accounts that the charge `id` counted on.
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

    /// The rows that must go in one transaction, since they decide what calls are admitted, and the others.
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
    /// A file that is locked is waited for as long as it takes.
    async fn write_patiently(&self, op: Op) -> Result<Outcome, Error> {
        self.write(op, Attempt::new(Trace::fresh(), Duration::MAX)).await
    }

    /// Changes an account that has a budget. Gives it before and after.
    pub(crate) async fn adjust(
        self,
        id: AccountId,
        adjustment: Adjustment,
    ) -> Result<[Account; 2], Error> {
        match self.write_patiently(Op::Adjust(id, adjustment)).await? {
            Outcome::Adjusted(accounts) => Ok(*accounts),
            _ => Err(no_answer()),
        }
    }

    /// Gives what was refunded, which is nothing if the charge had been refunded before.
    pub(crate) async fn refund(self, id: Arc<str>) -> Result<Amount, Error> {
        let charge_id = Arc::clone(&id);
        let accounts = self.read(move |reader| reader.accounts_of_charge(&charge_id)).await?;
        match self.write_patiently(Op::Refund(id, accounts)).await? {
            Outcome::Refunded(amount) => Ok(amount),
            _ => Err(no_answer()),
        }
    }

    /// Gives false if it was frozen already.
    pub(crate) async fn freeze(self, target: KeyValue) -> Result<bool, Error> {
        Ok(matches!(self.write_patiently(Op::Freeze(target)).await?, Outcome::Done))
    }

    /// Gives false if it was not frozen.
    pub(crate) async fn unfreeze(self, target: KeyValue) -> Result<bool, Error> {
        Ok(matches!(self.write_patiently(Op::Unfreeze(target)).await?, Outcome::Done))
    }

    /// Gives whether the ledger had the value. If it is cut short, running it again finishes it.
    pub(crate) async fn erase(self, target: KeyValue) -> Result<bool, Error> {
        let mut had_value = false;
        loop {
            let sought = target.clone();
            let (first, others) = self.read(move |reader| reader.traces_of(&sought)).await?;
            // Such a call may end before the first step, and leave rows that were not found.
            let had_running_calls = !first.holds.is_empty();
            for traces in [first].into_iter().chain(others.in_parts(ERASE_STEP)) {
                let step = EraseStep { target: target.clone(), traces, is_announced: had_value };
                had_value |=
                    matches!(self.write_patiently(Op::Erase(Box::new(step))).await?, Outcome::Done);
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
            // One transaction writes at a time.
            _ => u64::MAX,
        };
        self.read(move |reader| reader.feed(scan, settled)).await
    }
}
