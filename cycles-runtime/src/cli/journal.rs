//! `cycles journal`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::{inspect, print_line, require_writable};
use crate::client::{Client, ClientBuilder};
use crate::error::{Error, ErrorKind};
use crate::journal::{Listed, Record, RecordMode};
use crate::ledger::timestamp;
use crate::occurrence::Occurrence;
use crate::text::printable;

fn visit(client: &Client, mut visit: impl FnMut(Listed)) -> Result<(), Error> {
    if client.0.route.journal().is_none() {
        let why = client.0.core.config.why_ignored("journal.dir").unwrap_or_default();
        return Err(Error::new(ErrorKind::InvalidConfig, format!("there is no journal: {why}")));
    }
    for journal in client.0.core.engine.settler.journals() {
        journal.list(&mut visit).map_err(|cause| {
            Error::new(ErrorKind::Storage, journal.failure(&cause).to_string()).with_source(cause)
        })?;
    }
    Ok(())
}

/// Fails if the journal's directory is not writable. The check leaves no files behind.
pub(super) fn verify(client: &Client) -> Result<(), Error> {
    let Some(journal) = client.0.route.journal() else { return Ok(()) };
    require_writable("the journal's directory", journal.dir())
}

fn show(record: &Record) {
    print_line(printable(&record.id));
    let spend = record.actual().map_or("not readable".to_owned(), |actual| actual.to_string());
    print_line(format!("  spend: {spend}"));
    print_line(format!(
        "  to send: {}",
        if record.mode == RecordMode::Commit { "commit" } else { "event" }
    ));
    print_line(format!("  recorded: {:.0}", timestamp(record.recorded_at_ms)));
    if let Some(floor) = record.not_before_ms {
        print_line(format!("  not before: {:.0}", timestamp(floor)));
    }
}

pub(super) fn list(client: &Client) -> Result<(), Error> {
    let (mut pending, mut set_aside) = (Vec::new(), Vec::new());
    visit(client, |listed| match listed {
        Listed::Pending(record) => pending.push(record),
        Listed::SetAside(path) => set_aside.push(path),
    })?;
    pending.sort_by_key(|record| record.recorded_at_ms);
    set_aside.sort();
    print_line(format!("Pending records: {}", pending.len()));
    pending.iter().for_each(show);
    print_line(format!("Set-aside records: {}", set_aside.len()));
    for path in set_aside {
        print_line(printable(&path.to_string_lossy()));
    }
    Ok(())
}

pub(super) async fn flush(
    builder: ClientBuilder,
    timeout: Option<Duration>,
) -> Result<ExitCode, Error> {
    // The bar is drawn only on a terminal.
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} settled");
    let bar =
        ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (trouble, troubles) = std::sync::mpsc::channel();
    let last_failure = tokio::sync::watch::Sender::new(None);
    let (progress, failure) = (bar.clone(), last_failure.clone());
    let client = inspect(builder.observer(move |occurrence| match occurrence {
        Occurrence::Committed { .. }
        | Occurrence::RecoveredByEvent { .. }
        | Occurrence::AlreadyCharged { .. } => progress.inc(1),
        Occurrence::Retry { error, .. } | Occurrence::Retained { error, .. } => {
            failure.send_replace(Some(error.clone()));
        }
        other => trouble.send(other.clone()).unwrap_or_default(),
    }))?;
    visit(&client, |listed| bar.inc_length(matches!(listed, Listed::Pending(_)).into()))?;

    let report = client.shutdown(timeout).await;
    // Finishing moves the bar to its end.
    let settled = bar.position();
    bar.finish_and_clear();
    let mut refused = 0;
    for occurrence in troubles.try_iter() {
        refused += usize::from(matches!(occurrence, Occurrence::CommitRefused { .. }));
        writeln!(std::io::stderr(), "{occurrence}").unwrap_or_default();
    }
    print_line(format!("Settled: {settled}"));
    print_line(format!("Refused: {refused}"));
    print_line(format!("Pending records: {}", report.pending));
    print_line(format!("Set-aside records: {}", report.set_aside));
    if let Some(error) = last_failure.borrow().as_ref().filter(|_| !report.is_settled()) {
        print_line(format!("Last failure: {error}"));
    }
    let clean = report.is_settled() && report.set_aside == 0 && refused == 0;
    Ok(if clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
