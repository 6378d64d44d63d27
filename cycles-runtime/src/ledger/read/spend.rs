//! Sums the history, grouped by any keys.

use std::borrow::Cow;

use foldhash::HashMap;
use jiff::tz::TimeZone;

use super::Reader;
use crate::error::Error;
use crate::ledger::history::Sums;
use crate::ledger::key::Key;
use crate::ledger::period::{Period, Window};
use crate::protocol::Unit;

/// A text field that the history records for each charge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Key(Key),
    Model,
    Provider,
}

#[derive(Debug)]
pub(crate) struct SpendFilter {
    pub(crate) range: Window,
    pub(crate) is_shadow: bool,
    pub(crate) by: Vec<Field>,
    /// The periods to group by.
    pub(crate) periods: Vec<Period>,
    pub(crate) zone: TimeZone,
    /// Only charges that have one of these values for each field are counted.
    pub(crate) filters: Vec<(Field, Vec<String>)>,
}

/// The parameters of a scan over a store's history.
pub(in crate::ledger) struct HistoryScan<'a> {
    pub(in crate::ledger) range: Window,
    pub(in crate::ledger) is_shadow: bool,
    /// Whether the result is grouped by time. If not, a store may sum charges from any times.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(in crate::ledger) is_by_time: bool,
    pub(in crate::ledger) fields: &'a [Field],
}

/// A charge, or several with the same fields at nearly the same time.
pub(in crate::ledger) struct Line<'a> {
    pub(in crate::ledger) at_ms: u64,
    pub(in crate::ledger) unit: Unit,
    pub(in crate::ledger) sums: Sums,
    /// Returns the value of a field, given its index in the scan.
    pub(in crate::ledger) value: &'a dyn Fn(usize) -> Option<Cow<'a, str>>,
}

/// The charges that have the same values for every grouping field and period.
#[derive(Debug)]
pub(crate) struct SpendGroup {
    pub(crate) values: Vec<Option<String>>,
    /// The start of each of the periods.
    pub(crate) starts_ms: Vec<u64>,
    pub(crate) unit: Unit,
    pub(crate) sums: Sums,
}

impl Reader<'_> {
    /// Returns the groups of charges, and the time from which the history is complete.
    pub(crate) fn spend(&self, question: &SpendFilter) -> Result<(Vec<SpendGroup>, u64), Error> {
        let SpendFilter { range, by, periods, zone, filters, .. } = question;
        let kept_from_ms = self.kept_from_ms();
        let range = Window { start_ms: range.start_ms.max(kept_from_ms), ..*range };
        let fields: Vec<Field> =
            by.iter().chain(filters.iter().map(|filter| &filter.0)).cloned().collect();
        let (mut groups, mut key) = (HashMap::<Vec<u8>, SpendGroup>::default(), Vec::new());
        let mut windows = vec![Window::default(); periods.len()];
        let scan = HistoryScan {
            range,
            is_shadow: question.is_shadow,
            is_by_time: !periods.is_empty(),
            fields: &fields,
        };
        let from_ms = self.view.history(&scan, &mut |Line { at_ms, unit, sums, value }| {
            let passes = |(at, (_, wanted)): (usize, &(_, Vec<String>))| {
                value(by.len() + at).is_some_and(|value| wanted.iter().any(|it| *it == value))
            };
            if !filters.iter().enumerate().all(passes) {
                return;
            }
            key.clear();
            key.push(unit as u8);
            for (window, period) in windows.iter_mut().zip(periods) {
                if !(window.start_ms..window.end_ms).contains(&at_ms) {
                    *window = period.around(at_ms, zone);
                }
                key.extend(window.start_ms.to_ne_bytes());
            }
            // Neither of these bytes occurs in UTF-8.
            for value in (0..by.len()).map(value) {
                key.extend_from_slice(value.as_deref().map_or(&[0xFE], str::as_bytes));
                key.push(0xFF);
            }
            if let Some(group) = groups.get_mut(&key) {
                return group.sums.add(&sums);
            }
            let values = (0..by.len()).map(|at| value(at).map(Cow::into_owned)).collect();
            let starts_ms = windows.iter().map(|window| window.start_ms).collect();
            groups.insert(key.clone(), SpendGroup { values, starts_ms, unit, sums });
        })?;
        Ok((groups.into_values().collect(), from_ms.max(kept_from_ms)))
    }
}
