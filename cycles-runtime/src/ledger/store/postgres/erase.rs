//! Finds the rows that contain a value to be erased.

use super::sql::{MAX_KEY_BYTES, query, restored, storable};
use super::view::ReadTransaction;
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::key::Key;
use crate::ledger::key_value::KeyValue;
use crate::ledger::read::Field;
use crate::ledger::rules::Traces;
use crate::ledger::store::history::{column, entry_id};
use crate::ledger::store::needles::Needles;

/// How many bytes of a segment to search for in a memo's key, since long keys are stored truncated.
const SEGMENT_START: usize = 300;

/// Returns the SQL condition that a record contains `$1`, which is the needle `in_request`.
fn record_has(needles: &Needles) -> &'static str {
    if needles.ignores_case {
        "strpos(lower(record COLLATE \"C\"), $1) > 0"
    } else {
        "strpos(record, $1) > 0"
    }
}

impl ReadTransaction<'_> {
    /// `which` is a condition on the column `deadline_ms`.
    pub(super) fn holds_with(
        &self,
        target: &KeyValue,
        which: &str,
    ) -> Result<Vec<ReservationId>, Error> {
        let needles = Needles::of(target);
        let (schema, has_value) = (self.schema, record_has(&needles));
        let select = query(format!("SELECT id FROM {schema}.holds WHERE {which} AND {has_value}"));
        let rows = self.scan(select.text(storable(&needles.in_request)))?;
        Ok(rows.iter().filter_map(|row| row.text(0)).map(Into::into).collect())
    }

    fn memos_with(&self, target: &KeyValue) -> Result<Vec<String>, Error> {
        let start = target.segment.get(..SEGMENT_START).unwrap_or(&target.segment);
        let needles = Needles::of(target);
        let (schema, has_value) = (self.schema, record_has(&needles));
        let select = query(format!(
            "SELECT key FROM {schema}.answers WHERE {has_value} OR strpos(key, $2) > 0"
        ));
        let rows = self.scan(select.text(storable(&needles.in_request)).text(storable(start)))?;
        let keys = || rows.iter().filter_map(|row| row.text(0));
        if keys().any(|key| key.len() >= MAX_KEY_BYTES) {
            return Err(Error::invalid(format!(
                "this value cannot be erased: together with one of its idempotency keys it is \
                 over {MAX_KEY_BYTES} bytes, and such a key is stored truncated in PostgreSQL"
            )));
        }
        Ok(keys().map(|key| restored(key).into_owned()).collect())
    }

    pub(super) fn find_traces(&self, target: &KeyValue) -> Result<Traces, Error> {
        self.require_current("erasing")?;
        let (held_in, dimension) = match &target.key {
            Key::Dimension(name) => ("dimensions ->> $1", &**name),
            key => (column(&Field::Key(key.clone())), ""),
        };
        let select = query(format!(
            "SELECT id, at_ms, seq FROM {}.history
             WHERE {held_in} = $2 OR strpos(account, $3) > 0 OR kind = 'warning' AND strpos(detail, $4) > 0",
            self.schema,
        ))
        .text(storable(dimension))
        .text(storable(&target.value))
        .text(storable(&target.segment))
        .text(storable(&Needles::of(target).in_json_path));
        let rows = self.scan(select)?;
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
