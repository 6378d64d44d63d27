//! Arrears: spend over the limit that a later top-up paid for. A refund returns that as credit.

use serde::{Deserialize, Serialize};

use crate::ledger::period::Window;

/// The periods are all stored in the account's row, which every call rewrites.
const MAX_PERIODS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct PeriodArrears {
    window: Window,
    /// How many times the account had been reset.
    resets: u32,
    paid: u64,
    /// The spend that was still over the limit when the period ended.
    unpaid: u64,
}

/// The periods in which credit paid arrears, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Arrears(Vec<PeriodArrears>);

/// When an account counted a charge: the account's own time, and its number of resets.
#[derive(Clone, Copy)]
pub(crate) struct Counted {
    pub(crate) at_ms: u64,
    pub(crate) resets: u32,
}

impl Arrears {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn merged_with(&self, other: &Self) -> Self {
        Self([&other.0[..], &self.0].concat())
    }

    fn of_period(&mut self, window: Window, resets: u32) -> Option<&mut PeriodArrears> {
        self.0.iter_mut().rfind(|it| (it.window.start_ms, it.resets) == (window.start_ms, resets))
    }

    pub(crate) fn add_paid(&mut self, window: Window, resets: u32, paid: u64) {
        if let Some(period) = self.of_period(window, resets) {
            period.paid = period.paid.saturating_add(paid);
        } else if paid > 0 {
            self.0.drain(..self.0.len().saturating_sub(MAX_PERIODS - 1));
            self.0.push(PeriodArrears { window, resets, paid, unpaid: 0 });
        }
    }

    pub(crate) fn set_unpaid(&mut self, window: Window, resets: u32, unpaid: u64) {
        if let Some(period) = self.of_period(window, resets) {
            period.unpaid = unpaid;
        }
    }

    /// Returns the period of a charge, and all later periods.
    fn since(&mut self, charge: Counted) -> impl Iterator<Item = &mut PeriodArrears> {
        let periods = self.0.iter_mut();
        periods.filter(move |it| it.resets == charge.resets && charge.at_ms < it.window.end_ms)
    }

    /// Deducts up to `max_amount` from what was unpaid when the charge's period ended. Returns the amount
    /// deducted.
    pub(crate) fn take_unpaid(&mut self, charge: Counted, max_amount: u64) -> u64 {
        let own = self.since(charge).filter(|it| it.window.start_ms <= charge.at_ms).last();
        own.map_or(0, |period| take(&mut period.unpaid, max_amount))
    }

    /// Deducts up to `max_amount` from what may have been paid for a charge. Only debt carries over into
    /// later periods.
    pub(crate) fn take_paid(&mut self, charge: Counted, has_debt: bool, max_amount: u64) -> u64 {
        let mut rest = max_amount;
        for period in self.since(charge).filter(|it| has_debt || it.window.start_ms <= charge.at_ms)
        {
            rest -= take(&mut period.paid, rest);
        }
        self.0.retain(|period| period.paid > 0);
        max_amount - rest
    }
}

fn take(from: &mut u64, max_amount: u64) -> u64 {
    let taken = max_amount.min(*from);
    *from -= taken;
    taken
}
