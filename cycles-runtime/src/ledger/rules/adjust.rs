//! An operator's changes to one account: credit, a limit of its own, and a reset.

use super::op::credit_key;
use super::{Adjustment, Outcome, Rules, Stop};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::Entry;
use crate::ledger::rows::{AccountId, Memo, Remembered};
use crate::protocol::{Amount, limits};
use crate::text::excerpt;

impl Rules<'_> {
    pub(super) fn adjust(
        &mut self,
        id: &AccountId,
        adjustment: &Adjustment,
    ) -> Result<Outcome, Stop> {
        let mut tally = self.tally(id.clone(), self.plan.covering(&id.path, id.unit));
        let (before, at_ms) = (tally.account.clone(), self.now_ms);
        match *adjustment {
            Adjustment::Credit { amount, ref key } if !self.is_new_credit(id, amount, key)? => {
                return Ok(Outcome::Adjusted(Box::new([before.clone(), before])));
            }
            Adjustment::Credit { amount, .. } => tally.top_up(amount),
            Adjustment::Limit(limit) => {
                tally.account.own_limit = limit;
                tally.bring_up_to(at_ms);
            }
            Adjustment::Overwrite { spent, debt, over_limit } => {
                tally.overwrite(spent, debt, over_limit, at_ms);
            }
        }
        let after = tally.account.clone();
        self.save(vec![tally]);
        self.rows.changes.history.push(Entry::Change {
            at_ms,
            account: id.clone(),
            adjustment: adjustment.clone(),
        });
        Ok(Outcome::Adjusted(Box::new([before, after])))
    }

    /// Remembers the key for good, since a payment may be announced again at any time.
    fn is_new_credit(&mut self, id: &AccountId, amount: u64, key: &str) -> Result<bool, Error> {
        let memo_key = credit_key(id, key);
        match self.rows.memos.get(&memo_key).map(|memo| &memo.remembered) {
            Some(&Remembered::Credit { amount: first }) if first != amount => {
                let [first, again] = [first, amount].map(|amount| Amount::new(id.unit, amount));
                let message = format!(
                    "the key {:?} already credited this account with {first}, not {again}",
                    excerpt(key, 64)
                );
                Err(Error::new(ErrorKind::IdempotencyMismatch, message))
            }
            Some(_) => Ok(false),
            None => {
                self.rows.put_memo(
                    memo_key,
                    Memo {
                        keep_until_ms: limits::AMOUNT,
                        remembered: Remembered::Credit { amount },
                    },
                );
                Ok(true)
            }
        }
    }
}
