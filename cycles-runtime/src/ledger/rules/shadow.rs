//! Shadow calls, which report what enforcement would have decided if their spend were real.

use std::sync::Arc;

use super::{Rules, Stop, Tally, snapshots};
use crate::authority::ShadowSpend;
use crate::ledger::history::{Entry, EntryId, Fact, RecordedCharge};
use crate::ledger::key::CallKeys;
use crate::ledger::plan::Cover;
use crate::ledger::rows::StoredDecision;
use crate::protocol::Amount;

impl Tally<'_> {
    pub(crate) fn shadow_spent(&self) -> u64 {
        self.account.shadow.since(self.account.window.start_ms)
    }

    fn add_shadow(&mut self, amount: u64) {
        if let Some(budget) = self.budget.filter(|_| amount > 0) {
            self.account.shadow.add(self.account.touched_ms, amount, &budget.zone, self.horizon_ms);
        }
    }
}

impl Rules<'_> {
    /// Decides a shadow call. An estimate that would have been held counts until its call ends.
    pub(super) fn predict(
        &mut self,
        call: CallKeys<'_>,
        cover: &Cover,
        estimate: Amount,
    ) -> Result<StoredDecision, Stop> {
        if let Some(refusal) = self.frozen(call) {
            return self.verdict(cover, Some(refusal), Vec::new());
        }
        let mut tallies = self.covered(cover);
        let mut as_if_real = tallies.clone();
        for tally in &mut as_if_real {
            tally.spend(tally.shadow_spent());
        }
        let refusal = match self.refusal(&as_if_real, estimate.amount) {
            _ if tallies.is_empty() => Some(self.plan.no_budget(cover, estimate.unit)),
            Some(_) if !self.is_swept => return Err(Stop::Unswept),
            refusal => refusal,
        };
        if refusal.is_none() {
            for tally in &mut tallies {
                tally.add_shadow(estimate.amount);
            }
            self.save(tallies);
        }
        self.verdict(cover, refusal, snapshots(&as_if_real))
    }

    /// Ends a shadow call. A call that would have been refused would have spent nothing, so only
    /// the history records it.
    pub(super) fn end_shadow(&mut self, spend: &Arc<ShadowSpend>, cover: &Cover) {
        if let Some(ago_ms) = spend.allowed_ms_ago {
            let mut tallies = self.covered(cover);
            for tally in &mut tallies {
                if self.now_ms.saturating_sub(ago_ms) >= tally.account.window.start_ms {
                    tally.account.shadow.take_back(spend.request.estimate.amount);
                }
                tally.add_shadow(spend.spent.filter(|_| !spend.is_denied).unwrap_or(0));
            }
            self.save(tallies);
        }
        if spend.spent.is_some() || spend.is_denied {
            let charge = Fact::Charge(RecordedCharge::of_shadow(spend));
            self.record(Entry::new(EntryId::default(), self.now_ms, charge));
        }
    }
}
