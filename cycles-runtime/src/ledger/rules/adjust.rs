//! An operator's changes to one account: credit, its own limit or anchor, and a reset.

use super::{Adjustment, Outcome, Rules, Stop, Tally};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::{Change, ChangeKind};
use crate::ledger::rows::{AccountId, GivenCredit, Grant, GrantEnd, Memo, Remembered, credit_key};
use crate::protocol::Amount;
use crate::text::excerpt;

/// The grants are all stored in the account's row, which every call rewrites.
const MAX_GRANTS: usize = 100;

impl Rules<'_> {
    pub(super) fn adjust(
        &mut self,
        id: &AccountId,
        adjustment: &Adjustment,
    ) -> Result<Outcome, Stop> {
        let mut tally = self.tally(id.clone(), self.plan.covering(&id.path, id.unit));
        let before = tally.account.clone();
        let change = |kind| Change::new(kind, id.clone());
        let change = match *adjustment {
            Adjustment::Credit { amount, ref key, ends_ms } => {
                self.credit(&mut tally, amount, key, ends_ms)?
            }
            Adjustment::Revoke { ref key } => self.revoke(&mut tally, key)?,
            Adjustment::Limit(limit) => {
                tally.account.own_limit = limit;
                // This changes the limit for every process, so warnings under other limits no
                // longer apply.
                tally.account.warned_under.clear();
                tally.bring_up_to(self.now_ms);
                Some(Change { amount: limit, ..change(ChangeKind::Limit) })
            }
            Adjustment::Anchor(anchor_ms) if before.anchor_ms == Some(anchor_ms) => None,
            Adjustment::Anchor(anchor_ms) => {
                tally.set_anchor(anchor_ms);
                Some(Change { time_ms: Some(anchor_ms), ..change(ChangeKind::Anchor) })
            }
            Adjustment::Overwrite { spent, debt, over_limit } => {
                tally.overwrite(spent, debt, over_limit);
                Some(Change { amount: Some(spent), ..change(ChangeKind::Reset) })
            }
        };
        let after = tally.account.clone();
        if let Some(change) = change {
            self.record_change(change);
            self.save(vec![tally]);
        }
        Ok(Outcome::Adjusted(Box::new([before, after])))
    }

    /// Returns the credit that was added to this account under `key`, and the key of its memo.
    fn given_credit(&self, id: &AccountId, key: &str) -> Option<(String, GivenCredit)> {
        match self.memo_here_or_moved(&credit_key(id, key))? {
            (memo_key, Remembered::Credit(given)) => Some((memo_key, given.clone())),
            _ => None,
        }
    }

    /// Remembers the key permanently, since a payment notification may be repeated at any time.
    fn credit(
        &mut self,
        tally: &mut Tally<'_>,
        amount: u64,
        key: &str,
        ends_ms: Option<u64>,
    ) -> Result<Option<Change>, Error> {
        match self.given_credit(&tally.id, key) {
            Some((_, first)) if first.amount == amount => return Ok(None),
            Some((_, first)) => {
                let [first, again] =
                    [first.amount, amount].map(|it| Amount::new(tally.id.unit, it));
                let message = format!(
                    "the key {:?} already credited this account with {first}, not {again}",
                    excerpt(key, 64)
                );
                return Err(Error::new(ErrorKind::IdempotencyMismatch, message));
            }
            None => {}
        }
        if ends_ms.is_some() && tally.account.grants.len() >= MAX_GRANTS {
            return Err(Error::invalid(format!(
                "this account has {MAX_GRANTS} credits that have not expired yet, which is \
                 the maximum"
            )));
        }
        let grant = ends_ms.map(|ends_ms| Grant {
            id: self.random.unique("", self.now_ms).into(),
            ends_ms,
            amount,
        });
        let given = GivenCredit {
            amount,
            grant: grant.as_ref().map(|it| it.id.clone()),
            is_revoked: false,
        };
        self.rows.put_memo(credit_key(&tally.id, key), Memo::permanent(Remembered::Credit(given)));
        tally.top_up(amount, grant);
        let change = Change::new(ChangeKind::Credit, tally.id.clone());
        Ok(Some(Change { amount: Some(amount), key: Some(key.into()), time_ms: ends_ms, ..change }))
    }

    fn revoke(&mut self, tally: &mut Tally<'_>, key: &str) -> Result<Option<Change>, Error> {
        let Some((memo_key, given)) = self.given_credit(&tally.id, key) else {
            let message = format!("no credit of this account has the key {:?}", excerpt(key, 64));
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        if given.is_revoked {
            return Ok(None);
        }
        let mut amount = given.amount;
        if let Some(id) = &given.grant {
            // The grant may have expired just now.
            self.save_side_effects(tally);
            let end = GrantEnd { is_revoked: true, ..self.rows.grant_end(id) };
            amount = amount.saturating_sub(end.expired);
            self.rows.put_grant_end(id, end);
        }
        tally.revoke(amount, given.grant.as_deref());
        let revoked = Remembered::Credit(GivenCredit { is_revoked: true, ..given });
        self.rows.put_memo(memo_key, Memo::permanent(revoked));
        let change = Change::new(ChangeKind::Revoke, tally.id.clone());
        Ok(Some(Change { amount: Some(amount), key: Some(key.into()), ..change }))
    }
}
