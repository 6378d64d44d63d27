//! Finding the rows that have a value.

use super::sql::{MOST_KEY_BYTES, literal, restored, storable};
use super::view::ReadTransaction;
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::key::Key;
use crate::ledger::key_value::KeyValue;
use crate::ledger::read::Field;
use crate::ledger::rules::Traces;
use crate::ledger::store::history::{column, entry_id};
use crate::ledger::store::needles::Needles;

/// So much of a segment is looked for in a memo's key, since a long key is stored cut short.
const SEGMENT_START: usize = 300;

fn has(column: &str, needle: &str) -> String {
    format!("strpos({column}, {}) > 0", literal(&storable(needle)))
}

fn record_has(needles: &Needles) -> String {
    has(
        if needles.ignores_case { "lower(record COLLATE \"C\")" } else { "record" },
        &needles.in_request,
    )
}

impl ReadTransaction<'_> {
    /// `which` is a condition on the column `deadline_ms`.
    pub(super) fn holds_with(
        &self,
        target: &KeyValue,
        which: &str,
    ) -> Result<Vec<ReservationId>, Error> {
        let has_value = record_has(&Needles::of(target));
        let rows = self
            .scan(&format!("SELECT id FROM {}.holds WHERE {which} AND {has_value}", self.schema))?;
        Ok(rows.iter().filter_map(|row| row.text(0)).map(Into::into).collect())
    }

    fn memos_with(&self, target: &KeyValue) -> Result<Vec<String>, Error> {
        let start = target.segment.get(..SEGMENT_START).unwrap_or(&target.segment);
        let rows = self.scan(&format!(
            "SELECT key FROM {}.answers WHERE {} OR {}",
            self.schema,
            record_has(&Needles::of(target)),
            has("key", start)
        ))?;
        let keys = || rows.iter().filter_map(|row| row.text(0));
        if keys().any(|key| key.len() >= MOST_KEY_BYTES) {
            return Err(Error::invalid(format!(
                "this value cannot be erased: with one of its idempotency keys it is over {MOST_KEY_BYTES} \
                 bytes, and PostgreSQL does not keep such a key whole"
            )));
        }
        Ok(keys().map(|key| restored(key).into_owned()).collect())
    }

    pub(super) fn find_traces(&self, target: &KeyValue) -> Result<Traces, Error> {
        self.require_current("erasing")?;
        let held_in = match &target.key {
            Key::Dimension(name) => format!("dimensions ->> {}", literal(&storable(name))),
            key => column(&Field::Key(key.clone())).to_owned(),
        };
        let rows = self.scan(&format!(
            "SELECT id, at_ms, seq FROM {}.history
             WHERE {held_in} = {} OR {} OR kind = 'warning' AND {}",
            self.schema,
            literal(&storable(&target.value)),
            has("account", &target.segment),
            has("detail", &Needles::of(target).in_json_path),
        ))?;
        let mut entries = Vec::with_capacity(rows.len());
        for row in &rows {
            entries.push(entry_id(
                row.text(0).map(restored).as_deref(),
                row.number(1)?,
                row.number(2)?,
            ));
        }
        let holds = self.holds_with(target, "deadline_ms IS NULL")?;
        Ok(Traces { holds, memos: self.memos_with(target)?, entries, ..Traces::default() })
    }
}
