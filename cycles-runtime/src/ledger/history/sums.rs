//! Totals over a set of charges.

use super::{Figures, Kind};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sums {
    pub(crate) calls: u64,
    pub(crate) spent: u64,
    pub(crate) charged: u64,
    pub(crate) tokens_input: u64,
    pub(crate) tokens_output: u64,
    pub(crate) tokens_cache_read: u64,
    pub(crate) tokens_cache_write: u64,
    pub(crate) estimated: u64,
    /// The spend of the calls that had an estimate, and how many of them exceeded it.
    pub(crate) spent_with_estimate: u64,
    pub(crate) over_estimate: u64,
    /// How many charges are themselves estimates, and their sum.
    pub(crate) unmeasured_calls: u64,
    pub(crate) unmeasured_spent: u64,
    pub(crate) denied: u64,
    /// The amount refunded. A refunded charge is counted in no other sum.
    pub(crate) refunded: u64,
}

impl From<Figures> for Sums {
    fn from(figures: Figures) -> Self {
        let Figures { spent, estimate, .. } = figures;
        let sums = Self {
            calls: 1,
            spent,
            charged: figures.charged,
            tokens_input: figures.tokens_input.unwrap_or(0),
            tokens_output: figures.tokens_output.unwrap_or(0),
            tokens_cache_read: figures.tokens_cache_read.unwrap_or(0),
            tokens_cache_write: figures.tokens_cache_write.unwrap_or(0),
            estimated: estimate.unwrap_or(0),
            spent_with_estimate: estimate.map_or(0, |_| spent),
            over_estimate: estimate.is_some_and(|estimate| spent > estimate).into(),
            denied: (figures.kind == Kind::ShadowDenied).into(),
            ..Self::default()
        };
        let sums = if figures.is_estimate { sums.as_unmeasured() } else { sums };
        if figures.is_refunded { sums.as_refunded() } else { sums }
    }
}

impl Sums {
    /// Returns these sums with every charge counted as an estimate.
    pub(crate) fn as_unmeasured(&self) -> Self {
        Self { unmeasured_calls: self.calls, unmeasured_spent: self.spent, ..*self }
    }

    /// Returns these sums with every charge counted as refunded.
    pub(crate) fn as_refunded(&self) -> Self {
        Self { refunded: self.spent, ..Self::default() }
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.combine(more, u64::saturating_add);
    }

    pub(crate) fn subtract(&mut self, part: &Self) {
        self.combine(part, u64::saturating_sub);
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        for (sum, other) in [
            (&mut self.calls, other.calls),
            (&mut self.spent, other.spent),
            (&mut self.charged, other.charged),
            (&mut self.tokens_input, other.tokens_input),
            (&mut self.tokens_output, other.tokens_output),
            (&mut self.tokens_cache_read, other.tokens_cache_read),
            (&mut self.tokens_cache_write, other.tokens_cache_write),
            (&mut self.estimated, other.estimated),
            (&mut self.spent_with_estimate, other.spent_with_estimate),
            (&mut self.over_estimate, other.over_estimate),
            (&mut self.unmeasured_calls, other.unmeasured_calls),
            (&mut self.unmeasured_spent, other.unmeasured_spent),
            (&mut self.denied, other.denied),
            (&mut self.refunded, other.refunded),
        ] {
            *sum = operation(*sum, other);
        }
    }
}
