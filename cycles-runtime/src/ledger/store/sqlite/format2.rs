//! Upgrades a file from format 2, or reads it without upgrading.
//!
//! A process that knows only format 2 would drop an account's newer fields, and ignore freezes. So
//! once the file is upgraded, such a process cannot write to it. Its commits wait in its journal,
//! which a newer process replays.

use super::tables::{HISTORY_INDEXES, Tables};
use crate::error::Error;
use crate::ledger::store::columns::failed;

/// The columns that format 3 adds to `history`, apart from `position`.
const NEW_COLUMNS: [(&str, &str); 7] = [
    ("tokens_cache_read", "INTEGER"),
    ("tokens_cache_write", "INTEGER"),
    ("estimated", "INTEGER"),
    ("refunded", "INTEGER"),
    ("provider", "TEXT"),
    ("id", "TEXT"),
    ("detail", "TEXT"),
];

/// Entries from format 2 appear in the feed in time order.
const POSITION: &str = "CASE WHEN kind NOT IN ('shadow', 'denied') THEN seq END";

/// Every transaction of a format 2 process first reads `moved`, if that exists. This view makes the
/// read fail with an error that names the missing table, which is the only way to show that process
/// the reason.
const FENCE: &str = r#"CREATE VIEW IF NOT EXISTS moved AS SELECT * FROM
    "a newer release has moved it to format 3; restart this program with that release""#;

pub(super) fn upgrade(tables: &Tables<'_>) -> Result<(), Error> {
    let columns = NEW_COLUMNS.map(|(name, sort)| format!("ALTER TABLE history ADD {name} {sort};"));
    let sql = format!(
        "ALTER TABLE ledger ADD forgotten_position INTEGER NOT NULL DEFAULT 0; {}
         ALTER TABLE history ADD position INTEGER; UPDATE history SET position = {POSITION};
         {HISTORY_INDEXES} {FENCE}",
        columns.concat()
    );
    tables.0.execute_batch(&sql).map_err(failed)
}

/// Makes this one connection see the file as `upgrade` would leave it.
pub(super) fn show_as_current(tables: &Tables<'_>) -> Result<(), Error> {
    let columns = NEW_COLUMNS.map(|(name, _)| format!(", NULL AS {name}"));
    let sql = format!(
        "CREATE TEMP VIEW ledger AS SELECT *, 0 AS forgotten_position FROM main.ledger;
         CREATE TEMP VIEW history AS SELECT *, seq AS position {} FROM main.history",
        columns.concat()
    );
    tables.0.execute_batch(&sql).map_err(failed)
}
