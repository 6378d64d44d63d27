//! The commands that act on a ledger's store as a whole.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use super::{inspect, journal, print_line, require_writable};
use crate::client::assemble::{self, Backend};
use crate::client::{Client, ClientBuilder};
use crate::config::Storage;
use crate::error::{Error, ErrorKind};
use crate::ledger::{Copied, Ledger, Opening};
use crate::protocol::BalanceQuery;
use crate::text::printable;
use crate::time::now_ms;

fn unsupported_backend(client: &Client, problem: &str) -> Error {
    Error::new(
        ErrorKind::InvalidConfig,
        format!("{problem}; the authority is: {}", client.0.core.authority_name()),
    )
}

/// Returns the client's ledger, if it is persistent. `done` names the operation for the error.
pub(super) fn persistent<'a>(client: &'a Client, done: &str) -> Result<&'a Ledger, Error> {
    let core = &client.0.core;
    match &core.backend {
        Backend::Ledger(embedded) if core.config.settings.storage().outlives_process() => {
            Ok(&embedded.ledger)
        }
        _ => Err(unsupported_backend(
            client,
            &format!("only a ledger in a file or a database can be {done}"),
        )),
    }
}

fn require_file(path: &Path) -> Result<(), Error> {
    let missing =
        || Error::new(ErrorKind::Storage, format!("there is no ledger {} yet", path.display()));
    path.exists().then_some(()).ok_or_else(missing)
}

/// Like `persistent`, but also fails if the ledger's file does not exist yet.
pub(super) fn existing<'a>(client: &'a Client, done: &str) -> Result<&'a Ledger, Error> {
    let ledger = persistent(client, done)?;
    match client.0.core.config.settings.storage() {
        Storage::File(path) => require_file(path).map(|()| ledger),
        _ => Ok(ledger),
    }
}

/// Fails if a program could not use the ledger's file.
pub(super) fn verify(client: &Client) -> Result<(), Error> {
    let Some(file) = persistent(client, "checked").ok().and_then(Ledger::file) else {
        return Ok(());
    };
    file.verify()?;
    file.path().parent().map_or(Ok(()), |dir| require_writable("the ledger's directory", dir))
}

/// Connects to the database or the server, if there is one, and returns a description of it.
pub(super) async fn connect(client: &Client) -> Result<Option<String>, Error> {
    match &client.0.core.backend {
        Backend::Ledger(embedded) => match embedded.ledger.database() {
            Some(database) => Ok(Some(format!(
                "PostgreSQL {}, with all the rights needed",
                database.check_access().await?
            ))),
            None => Ok(None),
        },
        Backend::Server(_) => {
            let query = BalanceQuery {
                tenant: client.0.defaults.tenant.clone(),
                limit: Some(1),
                ..BalanceQuery::default()
            };
            client
                .api()
                .get_balances(&query)
                .await
                .map(|_| Some("the server accepts the key".to_owned()))
        }
        Backend::Unconfigured => Ok(None),
    }
}

pub(super) fn back_up(client: &Client, to: &Path) -> Result<(), Error> {
    let Some(file) = existing(client, "backed up")?.file() else {
        return Err(unsupported_backend(
            client,
            "back a database up with its own tools, such as pg_dump",
        ));
    };
    file.back_up(to)?;
    print_line(printable(&format!("Backed up to {}", to.display())));
    Ok(())
}

pub(super) async fn upgrade(client: &Client) -> Result<(), Error> {
    let Some(database) = persistent(client, "upgraded")?.database() else {
        print_line("Nothing to do: a file is upgraded when it is first written.");
        return Ok(());
    };
    if database.upgrade().await? {
        print_line("The schema now has format 2. Replicas of version 0.1.0 can no longer use it.");
    } else {
        print_line("Nothing to do: there is no schema of an older format.");
    }
    Ok(())
}

pub(super) async fn migrate(
    mut builder: ClientBuilder,
    from: Option<PathBuf>,
) -> Result<ExitCode, Error> {
    let path = from.or(builder.config.settings.ledger_path.value.take());
    builder.config.settings.ledger_path = crate::config::Settings::default().ledger_path;
    let client = inspect(builder.clone())?;
    let Some(database) = persistent(&client, "moved to").ok().and_then(Ledger::database) else {
        return Err(unsupported_backend(
            &client,
            "set CYCLES_LEDGER_URL to the database that the ledger is to move to",
        ));
    };
    let path = path.ok_or_else(|| {
        unsupported_backend(&client, "set ledger.path, or name the file with --from")
    })?;
    require_file(&path)?;
    let mut source = builder.clone().ledger_path(&path);
    source.config.settings.ledger_url.value = None;
    let source = assemble::ledger(&source, Arc::new(now_ms), 0, Opening::ToInspect)?;
    let Some(file) = source.file() else { return Ok(ExitCode::FAILURE) };

    match database.import(file.clone(), &path).await? {
        Some(Copied { accounts, merged, history }) => {
            print_line(printable(&format!(
                "Moved {} to the {}",
                path.display(),
                client.0.core.authority_name()
            )));
            print_line(format!("Accounts: {accounts} ({merged} added to existing accounts)"));
            print_line(format!("History entries: {history}"));
        }
        None => print_line(printable(&format!(
            "{} was already moved there; nothing is copied again",
            path.display()
        ))),
    }
    if !builder.config.settings.journal_enabled.value {
        return Ok(ExitCode::SUCCESS);
    }
    print_line("Spend that was waiting in the file's journal:");
    builder.config.moved_file = Some(path);
    journal::flush(builder, None).await
}
