//! The marker in a file whose budgets have moved to a database.

use super::tables::Tables;
use crate::error::{Error, ErrorKind};

/// The single row of the table `moved`, which only a migrated file has. A view with that name is
/// not a marker.
#[derive(Clone, Debug)]
pub(in crate::ledger) struct MovedMark {
    pub(in crate::ledger) target: String,
    /// The database stores this token, so that it imports the file only once.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(in crate::ledger) token: String,
}

impl Tables<'_> {
    pub(super) fn mark(&self) -> Result<Option<MovedMark>, Error> {
        if self
            .row(
                "SELECT 1 FROM main.sqlite_schema WHERE name = 'moved' AND type = 'table'",
                [],
                |_| Ok(()),
            )?
            .is_none()
        {
            return Ok(None);
        }
        self.row("SELECT target, token FROM moved", [], |row| {
            Ok(MovedMark { target: row.get(0)?, token: row.get(1)? })
        })
    }

    pub(super) fn require_unmoved(&self) -> Result<(), Error> {
        let Some(MovedMark { target, .. }) = self.mark()? else { return Ok(()) };
        let message = format!(
            "`cycles migrate` has moved the ledger's file to {target}; set CYCLES_LEDGER_URL to use that"
        );
        Err(Error::new(ErrorKind::InvalidConfig, message))
    }
}
