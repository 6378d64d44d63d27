//! Refunds a charge to whatever paid for it: allowance, credit or debt.

use std::ops::Range;
use std::sync::Arc;

use super::{Outcome, Rules, Stop, Tally};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::{Entry, Fact, RecordedCharge, Refund};
use crate::ledger::rows::{AccountId, Counted, Funding, Grant, Share};
use crate::protocol::Amount;
use crate::text::excerpt;

pub(in crate::ledger) fn no_such_charge(id: &str) -> Error {
    let message = format!(
        "there is no charge {:?}; it may not have been settled yet, or be older than the history that is kept",
        excerpt(id, 128)
    );
    Error::new(ErrorKind::NotFound, message)
}

impl Tally<'_> {
    /// Whether a charge still counts against the account.
    fn still_counts(&self, counted: Counted) -> bool {
        counted.resets == self.account.resets && counted.at_ms >= self.account.window.start_ms
    }

    /// Returns the times at which the account's usage may contain a charge. The range is empty
    /// after a reset.
    fn times_of(&self, counted: Counted) -> Range<u64> {
        let end_ms =
            if self.still_counts(counted) { u64::MAX } else { self.account.window.start_ms };
        if counted.resets == self.account.resets { counted.at_ms..end_ms } else { 0..0 }
    }

    /// Refunds `amount` to the allowance. Returns the remainder, which the allowance had not paid.
    fn return_allowance(&mut self, amount: u64, counted: Counted) -> u64 {
        let mut returned = amount;
        if self.still_counts(counted) {
            returned = amount.min(self.account.allowance_spent());
            self.account.spent -= returned;
        }
        self.account.usage.take_back_within(self.times_of(counted), returned);
        amount - returned
    }

    /// Refunded credit repays debt first, unless the credit has expired.
    fn return_credit(&mut self, amount: u64, grant: Option<Grant>, counted: Counted) {
        let has_expired = grant.as_ref().is_some_and(|grant| grant.ends_ms <= self.now_ms);
        let repaid = if has_expired { 0 } else { amount.min(self.account.debt) };
        self.account.debt -= repaid;
        let mut uncounted = amount - repaid;
        if self.still_counts(counted) {
            uncounted = uncounted.min(self.account.credit_spent);
            self.account.spent -= uncounted;
            self.account.credit_spent -= uncounted;
        }
        let times = self.times_of(counted);
        self.account.usage.take_back_within(times.clone(), uncounted);
        let rest = self.account.credit_usage.take_back_within(times.clone(), uncounted);
        // A period's arrears are paid as one sum, possibly before this charge was made.
        self.account.credit_usage.take_back_before(times.start, rest);
        self.add_credit(amount - repaid, grant);
    }

    /// Cancels the unpaid part of a charge's arrears. Returns the part that credit has since paid,
    /// and the rest, which counts against the allowance.
    fn cancel_arrears(&mut self, funding: &Funding, counted: Counted) -> (u64, u64) {
        let Funding { overspent, debt, .. } = *funding;
        let cancelled = debt.min(self.account.debt);
        self.account.debt -= cancelled;
        let arrears = overspent.saturating_add(debt - cancelled);
        let unpaid = if self.still_counts(counted) {
            arrears.min(self.overspent())
        } else {
            self.account.arrears.take_unpaid(counted, arrears)
        };
        let paid_by_credit = self.account.arrears.take_paid(counted, debt > 0, arrears - unpaid);
        (paid_by_credit, arrears - paid_by_credit)
    }

    /// Infers the share of a charge that does not record how it was paid.
    fn assumed_share(&self, amount: u64) -> Share {
        let credit = if self.limit() == 0 { amount } else { 0 };
        let funding = Funding { credit, ..Funding::default() };
        Share { path: Arc::clone(&self.id.path), ahead_ms: 0, resets: 0, funding }
    }
}

impl Rules<'_> {
    /// Refunds one account's share of a charge of `amount`.
    pub(super) fn refund_share(
        &self,
        tally: &mut Tally<'_>,
        amount: u64,
        charged_ms: u64,
        share: &Share,
    ) {
        let counted =
            Counted { at_ms: charged_ms.saturating_add(share.ahead_ms), resets: share.resets };
        let debt = tally.account.debt;
        let (arrears_paid, other_arrears) = tally.cancel_arrears(&share.funding, counted);
        let of_allowance = amount.saturating_sub(share.funding.total()) + other_arrears;
        let not_of_allowance =
            tally.return_allowance(of_allowance, counted).min(tally.account.credit_spent);
        tally.return_credit(share.funding.credit + arrears_paid + not_of_allowance, None, counted);
        for grant in &share.funding.grants {
            let end = self.rows.grant_end(&grant.id);
            // An expired grant stays expired, even if the clock has since moved back.
            let ends_ms =
                if end.expired > 0 { grant.ends_ms.min(tally.now_ms) } else { grant.ends_ms };
            // The spent part of a revoked credit became debt, so it returns as non-expiring credit.
            let returning = (!end.is_revoked).then(|| Grant { ends_ms, ..grant.clone() });
            tally.return_credit(grant.amount, returning, counted);
        }
        tally.keep_allowance(tally.account.limit);
        tally.pay_arrears(amount);
        tally.repay(tally.unspent_allowance().min(amount));
        if tally.account.debt < debt {
            tally.account.over_limit &= tally.account.debt > tally.account.overdraft_limit;
        }
        tally.funding = Funding::default();
    }

    /// Marks the charge of `entry` as refunded, and adds the refund to the history.
    pub(super) fn record_refund(&mut self, entry: &Entry, is_correction: bool) {
        let Some(charge) = entry.charge() else { return };
        let charge = RecordedCharge { shares: None, ..charge.clone() };
        let charge_id = Arc::clone(&entry.id);
        let refund = Refund { charge_id, charged_ms: entry.at_ms, charge, is_correction };
        self.rows.change_entry(&entry.id, |entry| {
            if let Fact::Charge(charge) = &mut entry.fact {
                charge.figures.is_refunded = true;
            }
        });
        let id = format!("{}-refund", entry.id).into();
        self.record(Entry::new(id, self.now_ms, Fact::Refund(Box::new(refund))));
    }

    /// `accounts` are the accounts that the charge was counted against.
    pub(super) fn refund(&mut self, id: &str, accounts: &[AccountId]) -> Result<Outcome, Stop> {
        let entry = self.rows.entry(id).cloned().ok_or_else(|| no_such_charge(id))?;
        let charge = entry.charge().ok_or_else(|| no_such_charge(id))?;
        if charge.figures.is_refunded {
            return Ok(Outcome::Refunded(Amount::new(charge.unit, 0)));
        }
        let (amount, mut tallies) = (charge.figures.charged, Vec::new());
        for id in accounts {
            let mut tally = self.stored_tally(id.clone(), self.now_ms);
            let share = match &charge.shares {
                Some(shares) => shares.iter().find(|share| share.path == id.path).cloned(),
                None => Some(tally.assumed_share(amount)),
            };
            if let Some(share) = share {
                self.refund_share(&mut tally, amount, entry.at_ms, &share);
                tally.after_funding();
                tallies.push(tally);
            }
        }
        self.record_refund(&entry, false);
        self.save(tallies);
        Ok(Outcome::Refunded(Amount::new(charge.unit, amount)))
    }
}
