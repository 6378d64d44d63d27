//! The history of a ledger in memory, kept as a limited number of sums by the quarter hour.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

use crate::ledger::history::{Entry, Fact, Kind, Labels, RecordedCharge, Refund, Sums};
use crate::ledger::key::CallKeys;
use crate::ledger::key_value::KeyValue;
use crate::ledger::period::QUARTER_HOUR_MS;
use crate::ledger::read::{Field, HistoryScan, Line};
use crate::ledger::rows::Share;
use crate::protocol::Unit;

const MAX_ROWS: usize = 20_000;

#[derive(Debug)]
struct Row {
    /// The labels that the row's charges share, or `None` if the row limit forced them to be
    /// merged.
    keys: Option<Labels>,
    /// The shares of the row's first charge, which most of the others also have, and their hash.
    shares: Option<(u64, Arc<[Share]>)>,
    unit: Unit,
    is_shadow: bool,
    first_ms: u64,
    last_ms: u64,
    sums: Sums,
}

/// Rows by the hash of their common labels, so that a lookup copies nothing.
type Quarter = HashMap<u64, Row>;

#[derive(Debug, Default)]
pub(super) struct Totals {
    quarters: BTreeMap<u64, Quarter>,
    /// How many rows have keys.
    rows: usize,
    /// No quarter before this one has rows with keys.
    first_keyed: u64,
    pub(super) began_ms: u64,
    /// Some charges before this time have lost their keys.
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
        let labels = self.keys.as_ref()?;
        match field {
            Field::Key(key) => labels.call().value(key),
            Field::Model => labels.model().map(Into::into),
            Field::Provider => labels.provider().map(Into::into),
        }
    }

    fn has(&self, target: &KeyValue) -> bool {
        self.keys.as_ref().is_some_and(|labels| target.is_in_labels(labels))
    }
}

impl Totals {
    fn hash(&self, labels: &Labels, unit: Unit, is_shadow: bool) -> u64 {
        let CallKeys { subject, action } = labels.call();
        let texts = (&action.kind, &action.name, labels.model(), labels.provider());
        self.hasher.hash_one((subject, texts, unit, is_shadow))
    }

    /// Adds `entry` to the sums. The entry then shares its row's labels, so that retaining it
    /// retains neither its requests nor a copy of them.
    pub(super) fn add(&mut self, entry: &mut Entry) {
        match &mut entry.fact {
            Fact::Charge(charge) => self.add_charge(entry.at_ms, charge),
            Fact::Refund(refund) => self.net_out(refund),
            Fact::Warning(_) | Fact::Change(_) => {}
        }
    }

    fn net_out(&mut self, Refund { charged_ms, charge, .. }: &Refund) {
        let keyed = self.hash(&charge.labels, charge.unit, false);
        let keyless = self.hasher.hash_one((charge.unit, false));
        let Some(quarter) = self.quarters.get_mut(&(charged_ms / QUARTER_HOUR_MS)) else { return };
        let hash = if quarter.contains_key(&keyed) { keyed } else { keyless };
        if let Some(row) = quarter.get_mut(&hash) {
            let sums = Sums::from(charge.figures);
            row.sums.subtract(&sums);
            row.sums.add(&sums.as_refunded());
        }
    }

    pub(super) fn has(&self, target: &KeyValue) -> bool {
        self.quarters.values().flat_map(Quarter::values).any(|row| row.has(target))
    }

    pub(super) fn erase(&mut self, target: &KeyValue) {
        let mut quarters = std::mem::take(&mut self.quarters);
        for quarter in quarters.values_mut() {
            let found: Vec<(u64, Row)> = quarter.extract_if(|_, row| row.has(target)).collect();
            for (_, mut row) in found {
                row.keys = row.keys.map(|labels| target.labels_without_value(&labels));
                row.shares = None;
                let hash = row.keys.as_ref().map_or(0, |it| self.hash(it, row.unit, row.is_shadow));
                if let Some(same) = quarter.get_mut(&hash) {
                    same.absorb(&row);
                    self.rows -= 1;
                } else {
                    quarter.insert(hash, row);
                }
            }
        }
        self.quarters = quarters;
    }

    fn add_charge(&mut self, at_ms: u64, charge: &mut RecordedCharge) {
        let (number, unit) = (at_ms / QUARTER_HOUR_MS, charge.unit);
        let is_shadow = charge.figures.kind != Kind::Real;
        let sums = charge.figures.into();
        let row = Row {
            keys: None,
            shares: None,
            unit,
            is_shadow,
            first_ms: at_ms,
            last_ms: at_ms,
            sums,
        };
        let hash = self.hash(&charge.labels, unit, is_shadow);
        let shares_hash = self.hasher.hash_one(&charge.shares);
        if let Some(same) = self.quarters.get_mut(&number).and_then(|it| it.get_mut(&hash))
            && let Some(labels) = &same.keys
        {
            charge.labels = labels.clone();
            if let Some((_, shares)) = same.shares.as_ref().filter(|it| it.0 == shares_hash) {
                charge.shares = Some(Arc::clone(shares));
            }
            return same.absorb(&row);
        }
        charge.labels = charge.labels.copied().into();
        while self.rows >= MAX_ROWS
            && let Some((&oldest, _)) =
                self.quarters.range(self.first_keyed.min(number)..number).next()
        {
            self.first_keyed = oldest + 1;
            for (_, row) in self.quarters.remove(&oldest).unwrap_or_default() {
                self.rows -= usize::from(row.keys.is_some());
                self.add_without_keys(oldest, &row);
            }
        }
        if self.rows >= MAX_ROWS {
            return self.add_without_keys(number, &row);
        }
        self.began_ms = self.began_ms.min(at_ms);
        (self.rows, self.first_keyed) = (self.rows + 1, self.first_keyed.min(number));
        let shares = charge.shares.clone().map(|shares| (shares_hash, shares));
        let row = Row { keys: Some(charge.labels.clone()), shares, ..row };
        self.quarters.entry(number).or_default().insert(hash, row);
    }

    fn add_without_keys(&mut self, number: u64, row: &Row) {
        self.lost_until_ms = self.lost_until_ms.max(row.last_ms + 1);
        let (quarter, hash) = (
            self.quarters.entry(number).or_default(),
            self.hasher.hash_one((row.unit, row.is_shadow)),
        );
        match quarter.get_mut(&hash) {
            Some(same) => same.absorb(row),
            None => drop(quarter.insert(hash, Row { keys: None, shares: None, ..*row })),
        }
    }

    /// Returns the time from which every charge is present, with its keys.
    pub(super) fn complete_from_ms(&self) -> u64 {
        self.began_ms.max(self.lost_until_ms)
    }

    pub(super) fn prune(&mut self, before_ms: u64) {
        while let Some(oldest) =
            self.quarters.first_entry().filter(|it| *it.key() < before_ms / QUARTER_HOUR_MS)
        {
            self.rows -= oldest.remove().values().filter(|row| row.keys.is_some()).count();
        }
    }

    /// Calls `visit` for the rows of the first quarter from `number` on, and returns the number of
    /// the next quarter.
    ///
    /// A row counts in full if any of its time is in the range.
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
