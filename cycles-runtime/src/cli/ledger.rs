//! The commands that act on a ledger's file.

use std::path::Path;

use super::say;
use crate::client::Client;
use crate::client::assemble::Backend;
use crate::error::{Error, ErrorKind};
use crate::ledger::{AccountId, Adjustment, Ledger, LedgerFile, canonical_scope};
use crate::protocol::Unit;
use crate::text::printable;

/// The client's ledger, if it is in a file that exists. `done` is what is to be done to it.
fn in_file<'a>(client: &'a Client, done: &str) -> Result<&'a Ledger, Error> {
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
    if !path.exists() {
        return Err(Error::new(
            ErrorKind::Storage,
            format!("there is no ledger {} yet", path.display()),
        ));
    }
    Ok(&embedded.ledger)
}

pub(super) fn verify(client: &Client) -> Result<(), Error> {
    in_file(client, "checked").ok().and_then(Ledger::file).map_or(Ok(()), LedgerFile::verify)
}

pub(super) fn back_up(client: &Client, to: &Path) -> Result<(), Error> {
    in_file(client, "backed up")?.file().map_or(Ok(()), |file| file.back_up(to))?;
    say(printable(&format!("Backed up to {}", to.display())));
    Ok(())
}

pub(super) async fn reset(client: &Client, scope: &str, only: Option<Unit>) -> Result<(), Error> {
    let scope = canonical_scope(scope)?;
    if scope.contains('*') {
        return Err(Error::invalid("name one scope, with a value in place of `*`"));
    }
    let (ledger, executor) = (in_file(client, "reset")?, &client.0.core.engine.settler.executor);
    let mut found = false;
    for unit in Unit::KNOWN.into_iter().filter(|&unit| only.is_none_or(|only| only == unit)) {
        let id = AccountId { path: scope.as_str().into(), unit };
        let clear = Adjustment::Overwrite { spent: 0, debt: 0, over_limit: false };
        if let Some(accounts) = ledger.adjust(executor, id.clone(), clear).await? {
            let [before, after] =
                accounts.map(|account| account.snapshot(&id.path).remaining(unit));
            say(format!("{scope}: {after} left, up from {before}"));
            found = true;
        }
    }
    found
        .then_some(())
        .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{scope} has no such budget")))
}
