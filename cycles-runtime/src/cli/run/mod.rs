//! `cycles run`: a program whose model requests go through the proxy.

mod base_urls;
mod child;
mod setup;
mod summary;
mod warnings;

use std::ffi::OsString;
use std::io::Write;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{Either, select};

use self::base_urls::BaseUrls;
use self::setup::{Assignment, Setup};
use self::summary::Summary;
use self::warnings::Warnings;
use crate::client::{Client, ClientBuilder};
use crate::error::Error;
use crate::flush::FlushReport;
use crate::meter::stop_listening;
use crate::protocol::Amount;
use crate::sync::lock;

/// The exit code that `env` uses, so a script can distinguish our failure from the program's.
const COULD_NOT_START: u8 = 125;
/// The time allowed to settle the charges of replies that had to be stopped.
const TIME_TO_SETTLE_THE_REST: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    /// The spending limit, in single quotes: '$5' or '100000 tokens'
    #[arg(long, value_name = "AMOUNT", value_parser = setup::limit, allow_hyphen_values = true)]
    limit: Option<Amount>,
    /// Who pays, for the budgets in cycles.toml: agent=coder or dimensions.user=ada
    #[arg(long = "as", value_name = "KEY=VALUE", value_parser = Assignment::parse)]
    subject: Vec<Assignment>,
    /// Never exceed a limit: shorten replies to fit, and refuse requests with unbounded cost
    #[arg(long)]
    hard: bool,
    /// The program and its arguments. {openai_base_url}, {anthropic_base_url} and
    /// {google_gemini_base_url} in them become the proxy's URLs
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Prints sanitized text to standard error, since standard output belongs to the program.
fn print_stderr(text: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "cycles: {text}").unwrap_or_default();
}

pub(super) async fn run(builder: ClientBuilder, options: Options) -> ExitCode {
    try_run(builder, options).await.unwrap_or_else(|error| {
        print_stderr(error);
        COULD_NOT_START.into()
    })
}

async fn try_run(builder: ClientBuilder, options: Options) -> Result<ExitCode, Error> {
    let warnings = Arc::new(Warnings::default());
    let Setup { client, meter, limits } = Setup::new(builder, &options, &warnings)?;
    let summary = Arc::new(Mutex::new(Summary::new(options.limit)));
    let counted = Arc::clone(&summary);
    let meter = meter.hiding_added_usage().watched_by(move |event| lock(&counted).count(event));
    let base_urls = client.run_blocking(limits, || BaseUrls::open(&meter))?;
    let command = base_urls.command(&options.command, &client.0.core.config, &warnings);

    warnings.defer_on_a_terminal();
    let ended = child::run(command);
    drop(base_urls);
    let settled = settle(&client).await;

    warnings.print_held();
    let status = match ended {
        Ok(status) => status,
        Err(failure) => {
            print_stderr(&failure);
            return Ok(failure.exit_code());
        }
    };
    lock(&summary).paragraphs().into_iter().for_each(print_stderr);
    if !settled.is_settled() {
        print_stderr(format!(
            "some of the spend has not been settled ({settled}); run `cycles journal flush`"
        ));
    }
    Ok(child::exit_like(status))
}

/// Settles the run. A process that the program left behind may still be reading a reply, so this
/// waits a while for it, unless the user interrupts.
async fn settle(client: &Client) -> FlushReport {
    if let Either::Left((report, _)) =
        select(pin!(client.shutdown(None)), pin!(child::interrupted())).await
        && report.calls_in_flight == 0
    {
        return report;
    }
    stop_listening();
    client.shutdown(TIME_TO_SETTLE_THE_REST).await
}
