//! Expires holds, and corrects the estimates that were charged for them.

use std::sync::Arc;

use super::{Rules, Tally};
use crate::authority::ReservationId;
use crate::ledger::history::{Entry, EntryId, Fact, RecordedCharge};
use crate::ledger::rows::{AccountId, Reservation, State};
use crate::protocol::Subject;

/// Returns the id of the charge for an expired hold's estimate.
pub(super) fn estimate_id(reservation_id: &str) -> EntryId {
    format!("{reservation_id}-expired").into()
}

impl Reservation {
    /// Builds the history entry for the hold's estimate, dated when the hold expired.
    fn estimate_entry(&self) -> Entry {
        let charge = RecordedCharge::of_expiry(&self.request);
        Entry::new(estimate_id(&self.id), self.end_of_grace_ms(), Fact::Charge(charge))
    }
}

/// The holds that a request supersedes, whose estimates must not be charged as well.
#[must_use]
pub(super) struct Correction<'a> {
    holds: Vec<ReservationId>,
    /// The accounts of those holds that the request itself does not touch.
    other_accounts: Vec<Tally<'a>>,
}

impl<'a> Rules<'a> {
    /// Ends the hold of a reservation, if it is overdue.
    pub(in crate::ledger) fn expire(&mut self, id: &str) {
        let now_ms = self.now_ms;
        let Some(overdue) = self.rows.reservations.get(id).filter(|it| it.is_overdue(now_ms))
        else {
            return;
        };
        let (estimate, ids): (_, Vec<_>) =
            (overdue.request.estimate.amount, overdue.account_ids().collect());
        let charged = if overdue.charges_on_expiry {
            let entry = overdue.estimate_entry();
            // The charge belongs to the period in which the hold expired, unless the account has
            // been written since.
            let end_hold = |id: AccountId| {
                let touched_ms = self.rows.accounts.get(&id).map_or(0, |it| it.touched_ms);
                let mut tally = self.stored_tally(id, entry.at_ms.max(touched_ms).min(now_ms));
                tally.end_hold(estimate, estimate);
                tally
            };
            let tallies: Vec<Tally<'_>> = ids.into_iter().map(end_hold).collect();
            let shares = tallies.iter().map(|tally| tally.share(entry.at_ms)).collect();
            self.save_charged(tallies, entry);
            Some(shares)
        } else {
            for account_id in ids {
                if let Some(mut account) = self.rows.accounts.get(&account_id).cloned() {
                    account.reserved = account.reserved.saturating_sub(estimate);
                    self.rows.put_account(account_id, account);
                }
            }
            None
        };
        self.rows.change_reservation(id, |it| it.state = State::Expired { at_ms: now_ms, charged });
    }

    /// Finds which of the holds `ids` of this tenant have been charged on expiry, or could be.
    /// Call it before any tally is made, since it expires those that are overdue.
    pub(super) fn begin_correction<'i>(
        &mut self,
        ids: impl Iterator<Item = &'i str>,
        subject: &Subject,
    ) -> Correction<'a> {
        let mut holds: Vec<ReservationId> = Vec::new();
        for id in ids {
            self.expire(id);
            if let Some(hold) = self.rows.reservations.get(id)
                && hold.charges_on_expiry
                && hold.request.subject.tenant == subject.tenant
                && !holds.contains(&hold.id)
            {
                holds.push(Arc::clone(&hold.id));
            }
        }
        Correction { holds, other_accounts: Vec::new() }
    }

    /// Returns the entry for the estimate charged for `hold`, unless that was already refunded.
    fn unrefunded_estimate(&self, hold: &Reservation) -> Option<Entry> {
        hold.charged_shares()?;
        // The entry may have been pruned from the history before the hold was.
        let entry = self.rows.entry(&estimate_id(&hold.id)).cloned();
        let entry = entry.unwrap_or_else(|| hold.estimate_entry());
        (!entry.charge()?.figures.is_refunded).then_some(entry)
    }

    /// Deducts the charged estimates from `tallies`. Nothing is saved, so the request can still be
    /// refused.
    pub(super) fn take_back_estimates(
        &self,
        correction: &mut Correction<'a>,
        tallies: &mut [Tally<'a>],
    ) {
        let holds = correction.holds.iter().filter_map(|id| self.rows.reservations.get(id));
        for hold in holds.filter(|hold| self.unrefunded_estimate(hold).is_some()) {
            let estimate = hold.request.estimate;
            for share in hold.charged_shares().into_iter().flatten() {
                let id = AccountId { path: Arc::clone(&share.path), unit: estimate.unit };
                let others = &mut correction.other_accounts;
                if !tallies.iter().chain(others.iter()).any(|tally| tally.id == id) {
                    others.push(self.stored_tally(id.clone(), self.now_ms));
                }
                for tally in tallies.iter_mut().chain(others).filter(|tally| tally.id == id) {
                    self.refund_share(tally, estimate.amount, hold.end_of_grace_ms(), share);
                }
            }
        }
    }

    /// Saves a correction whose request succeeded. Call it before `tallies` are saved.
    pub(super) fn finish_correction(
        &mut self,
        Correction { holds, mut other_accounts }: Correction<'a>,
        tallies: &mut [Tally<'a>],
    ) {
        for id in holds {
            let hold = self.rows.reservations.get(&id);
            if let Some(entry) = hold.and_then(|hold| self.unrefunded_estimate(hold)) {
                self.record_refund(&entry, true);
                tallies.iter_mut().chain(&mut other_accounts).for_each(Tally::rearm_warnings);
            }
            self.rows.change_reservation(&id, |hold| {
                hold.charges_on_expiry = false;
                if let State::Expired { charged, .. } = &mut hold.state {
                    *charged = None;
                }
            });
        }
        self.save(other_accounts);
    }
}
