//! The commands that act on a ledger's file.

use std::path::Path;

use super::say;
use crate::client::Client;
use crate::client::assemble::Backend;
use crate::error::{Error, ErrorKind};
use crate::ledger::{Ledger, LedgerFile};
use crate::text::printable;

/// The client's ledger and its path, if it outlives this command. `done` is what is to be done to it.
pub(super) fn lasting<'a>(client: &'a Client, done: &str) -> Result<(&'a Ledger, &'a Path), Error> {
    let core = &client.0.core;
    let (Backend::Ledger(embedded), Some(path)) =
        (&core.backend, &core.config.settings.ledger_path.value)
    else {
        let message = format!(
            "only a ledger in a file can be {done}; the authority is: {}",
            core.authority_name()
        );
        return Err(Error::new(ErrorKind::InvalidConfig, message));
    };
    Ok((&embedded.ledger, path))
}

/// Like `lasting`, if the file exists.
pub(super) fn in_file<'a>(client: &'a Client, done: &str) -> Result<&'a Ledger, Error> {
    let (ledger, path) = lasting(client, done)?;
    let missing =
        || Error::new(ErrorKind::Storage, format!("there is no ledger {} yet", path.display()));
    path.exists().then_some(ledger).ok_or_else(missing)
}

pub(super) fn verify(client: &Client) -> Result<(), Error> {
    in_file(client, "checked").ok().and_then(Ledger::file).map_or(Ok(()), LedgerFile::verify)
}

pub(super) fn back_up(client: &Client, to: &Path) -> Result<(), Error> {
    in_file(client, "backed up")?.file().map_or(Ok(()), |file| file.back_up(to))?;
    say(printable(&format!("Backed up to {}", to.display())));
    Ok(())
}
