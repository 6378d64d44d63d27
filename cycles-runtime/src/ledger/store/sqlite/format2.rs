//! Format 2 of the file: bringing it up to date, and reading it as it is.
//!
//! A process that knows only format 2 would drop the newer fields of an account, and ignore a freeze.
//! So once the file is brought up to date, such a process can write nothing. Its commits wait in its
//! journal, which a newer process replays.

use super::tables::{HISTORY_INDEXES, Tables};
use crate::error::Error;
use crate::ledger::store::columns::failed;

/// The columns that `history` has gained, apart from `position`.
const NEW_COLUMNS: [(&str, &str); 7] = [
    ("tokens_cache_read", "INTEGER"),
    ("tokens_cache_write", "INTEGER"),
    ("estimated", "INTEGER"),
    ("refunded", "INTEGER"),
    ("provider", "TEXT"),
    ("id", "TEXT"),
    ("detail", "TEXT"),
];

/// The feed has the entries of format 2 in the order of their times.
const POSITION: &str = "CASE WHEN kind NOT IN ('shadow', 'denied') THEN seq END";

/// Each transaction of such a process first reads `moved`, if there is one. It then gets an error
/// that names the missing table, which is the only way to tell it why.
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
