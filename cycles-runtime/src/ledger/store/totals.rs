//! The history of a ledger in memory: sums by the quarter hour, of which there are only so many.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;

use crate::ledger::history::{Entry, Kind, RecordedCharge, Sums};
use crate::ledger::key::CallKeys;
use crate::ledger::period::QUARTER_HOUR_MS;
use crate::ledger::read::{Field, HistoryScan, Line};
use crate::protocol::{Action, Subject, Unit};

const MOST_ROWS: usize = 20_000;

#[derive(Debug)]
struct Row {
    /// What its charges have in common. It has none if there was no room to tell them apart.
    keys: Option<Box<(Subject, Action, Option<String>)>>,
    unit: Unit,
    is_shadow: bool,
    first_ms: u64,
    last_ms: u64,
    sums: Sums,
}

/// Rows by the hash of what they have in common, so that finding one copies nothing.
type Quarter = HashMap<u64, Row>;

#[derive(Debug, Default)]
pub(super) struct Totals {
    quarters: BTreeMap<u64, Quarter>,
    /// How many rows have keys.
    rows: usize,
    /// No quarter before this has such rows.
    first_keyed: u64,
    pub(super) began_ms: u64,
    /// Some charges before this have lost their keys.
    lost_until_ms: u64,
    hasher: foldhash::quality::RandomState,
}

impl Row {
    fn absorb(&mut self, other: &Self) {
        (self.first_ms, self.last_ms) =
            (self.first_ms.min(other.first_ms), self.last_ms.max(other.last_ms));
        self.sums.add(&other.sums);
    }

    fn value(&self, field: &Field) -> Option<Cow<'_, str>> {
        let (subject, action, model) = self.keys.as_deref()?;
        match field {
            Field::Key(key) => CallKeys { subject, action }.value(key),
            Field::Model => model.as_deref().map(Into::into),
        }
    }
}

impl Totals {
    pub(super) fn add(&mut self, entry: &Entry) {
        let &Entry::Charge { at_ms, ref cause, charged } = entry else { return };
        let RecordedCharge { call: CallKeys { subject, action }, model, unit, figures } =
            cause.charge(charged);
        let (number, is_shadow) = (at_ms / QUARTER_HOUR_MS, figures.kind != Kind::Real);
        let row = Row {
            keys: None,
            unit,
            is_shadow,
            first_ms: at_ms,
            last_ms: at_ms,
            sums: figures.into(),
        };
        let hash =
            self.hasher.hash_one((subject, &action.kind, &action.name, model, unit, is_shadow));
        if let Some(same) = self.quarters.get_mut(&number).and_then(|it| it.get_mut(&hash)) {
            return same.absorb(&row);
        }
        while self.rows >= MOST_ROWS
            && let Some((&oldest, _)) =
                self.quarters.range(self.first_keyed.min(number)..number).next()
        {
            self.first_keyed = oldest + 1;
            for (_, row) in self.quarters.remove(&oldest).unwrap_or_default() {
                self.rows -= usize::from(row.keys.is_some());
                self.add_without_keys(oldest, &row);
            }
        }
        if self.rows >= MOST_ROWS {
            return self.add_without_keys(number, &row);
        }
        self.began_ms = self.began_ms.min(at_ms);
        (self.rows, self.first_keyed) = (self.rows + 1, self.first_keyed.min(number));
        let keys =
            (subject.clone(), Action::new(&*action.kind, &*action.name), model.map(Into::into));
        self.quarters
            .entry(number)
            .or_default()
            .insert(hash, Row { keys: Some(keys.into()), ..row });
    }

    fn add_without_keys(&mut self, number: u64, row: &Row) {
        self.lost_until_ms = self.lost_until_ms.max(row.last_ms + 1);
        let (quarter, hash) = (
            self.quarters.entry(number).or_default(),
            self.hasher.hash_one((row.unit, row.is_shadow)),
        );
        match quarter.get_mut(&hash) {
            Some(same) => same.absorb(row),
            None => drop(quarter.insert(hash, Row { keys: None, ..*row })),
        }
    }

    /// From when every charge is there, with its keys.
    pub(super) fn whole_from_ms(&self) -> u64 {
        self.began_ms.max(self.lost_until_ms)
    }

    pub(super) fn prune(&mut self, before_ms: u64) {
        while let Some(oldest) =
            self.quarters.first_entry().filter(|it| *it.key() < before_ms / QUARTER_HOUR_MS)
        {
            self.rows -= oldest.remove().values().filter(|row| row.keys.is_some()).count();
        }
    }

    /// Shows `visit` the first quarter from `number` on, and gives the number of the next.
    ///
    /// A row counts whole if any of its time is in the range.
    pub(super) fn scan(
        &self,
        number: u64,
        scan: &HistoryScan<'_>,
        visit: &mut dyn FnMut(Line<'_>),
    ) -> Option<u64> {
        let (number, quarter) =
            self.quarters.range(number.max(scan.range.start_ms / QUARTER_HOUR_MS)..).next()?;
        for row in quarter.values().filter(|row| row.is_shadow == scan.is_shadow) {
            if row.last_ms >= scan.range.start_ms && row.first_ms < scan.range.end_ms {
                let value = |at: usize| row.value(scan.fields.get(at)?);
                visit(Line { at_ms: row.first_ms, unit: row.unit, sums: row.sums, value: &value });
            }
        }
        Some(number + 1)
    }
}
