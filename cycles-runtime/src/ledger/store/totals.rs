//! The history of a ledger in memory: sums by the quarter hour, of which there are only so many.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;

use crate::ledger::history::{Charge, Entry};
use crate::ledger::period::QUARTER_HOUR_MS;
use crate::protocol::{Subject, Unit};

const MOST_ROWS: usize = 20_000;

/// What the charges of one row have in common.
#[derive(Clone, Debug, Default)]
#[expect(dead_code, reason = "nothing reports on the history yet")]
struct Keys {
    subject: Subject,
    action_kind: String,
    action_name: String,
    model: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    calls: u64,
    spent: u64,
    charged: u64,
    tokens_input: u64,
    tokens_output: u64,
    estimated: u64,
}

#[derive(Debug, Default)]
struct Quarter {
    /// By the hash of their keys, so that finding one copies nothing.
    rows: HashMap<u64, (Box<Keys>, Unit, Sums)>,
    /// What came when there was no room for another row.
    others: BTreeMap<Unit, Sums>,
}

#[derive(Debug, Default)]
pub(super) struct Totals {
    quarters: BTreeMap<u64, Quarter>,
    rows: usize,
    hasher: foldhash::quality::RandomState,
}

impl Sums {
    fn add(&mut self, charge: &Charge<'_>, charged: u64) {
        for (sum, more) in [
            (&mut self.calls, 1),
            (&mut self.spent, charge.spent.amount),
            (&mut self.charged, charged),
            (&mut self.tokens_input, charge.tokens_input.unwrap_or(0)),
            (&mut self.tokens_output, charge.tokens_output.unwrap_or(0)),
            (&mut self.estimated, charge.estimate.unwrap_or(0)),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

impl Totals {
    pub(super) fn add(&mut self, entry: &Entry) {
        let Entry::Charge { at_ms, cause, charged } = entry else { return };
        let (charge, number) = (cause.charge(), at_ms / QUARTER_HOUR_MS);
        let Charge { subject, action, model, spent, .. } = charge;
        let hash = self.hasher.hash_one((subject, &action.kind, &action.name, model, spent.unit));
        if let Some((.., sums)) =
            self.quarters.get_mut(&number).and_then(|it| it.rows.get_mut(&hash))
        {
            return sums.add(&charge, *charged);
        }
        if self.rows >= MOST_ROWS {
            self.forget_before(
                self.quarters.keys().next().map_or(0, |oldest| number.min(oldest + 1)),
            );
        }
        let quarter = self.quarters.entry(number).or_default();
        let sums = if self.rows < MOST_ROWS {
            self.rows += 1;
            let (action_kind, action_name) = (action.kind.clone(), action.name.clone());
            let keys = Keys {
                subject: subject.clone(),
                action_kind,
                action_name,
                model: model.map(Into::into),
            };
            &mut quarter.rows.entry(hash).or_insert((Box::new(keys), spent.unit, Sums::default())).2
        } else {
            quarter.others.entry(spent.unit).or_default()
        };
        sums.add(&charge, *charged);
    }

    pub(super) fn prune(&mut self, before_ms: u64) {
        self.forget_before(before_ms / QUARTER_HOUR_MS);
    }

    fn forget_before(&mut self, number: u64) {
        while let Some(oldest) = self.quarters.first_entry().filter(|it| *it.key() < number) {
            self.rows -= oldest.remove().rows.len();
        }
    }
}
