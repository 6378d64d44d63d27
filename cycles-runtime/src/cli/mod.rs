//! The `cycles` command.

#![expect(clippy::doc_markdown, reason = "the doc comments here are the help text")]

mod account;
mod changes;
mod journal;
mod ledger;
mod operator;
mod prices;
mod range;
mod report;
mod run;
mod table;
mod usage;
mod watch;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::client::assemble::{self, Purpose};
use crate::client::{Client, ClientBuilder};
use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::executor::no_thread;
use crate::ledger::Opening;
use crate::protocol::Unit;
use crate::text::printable;

/// Shows and manages the budgets of a program that uses cycles-runtime.
///
/// It reads the same configuration as that program: cycles.toml, then the CYCLES_* variables.
#[derive(Debug, Parser)]
#[command(name = "cycles", version)]
struct Cli {
    /// Read this file instead of $CYCLES_CONFIG or ./cycles.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Show budgets, limits, unsettled records and settings
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Print one line
        #[arg(long, conflicts_with = "json")]
        line: bool,
        /// Show only budgets whose scope has these segments, such as agent:ada
        #[arg(long)]
        scope: Option<String>,
        /// Show only this budget or, with values, only one of its accounts
        #[arg(value_name = "BUDGET [VALUE]", conflicts_with = "scope")]
        account: Vec<String>,
        #[command(flatten)]
        watch: watch::Watch,
    },
    /// Run any program with a limit on what its model requests spend
    ///
    /// The base URL variables of OpenAI, Anthropic and Google point the program at a local proxy.
    /// This is not a sandbox: the program has the API key, and can bypass the proxy.
    #[command(
        override_usage = "cycles run [--limit AMOUNT] [--as KEY=VALUE]... [--hard] -- COMMAND..."
    )]
    Run(run::Options),
    /// Show who spent what
    Report(report::Options),
    /// Print charges, refunds, warnings and changes as JSON lines, up to the present
    Feed {
        /// Start after the line that has this cursor [default: the oldest entry]
        #[arg(long, value_name = "CURSOR")]
        after: Option<String>,
        /// Keep printing new entries as they arrive
        #[arg(long)]
        follow: bool,
    },
    /// List credits, freezes and other changes to accounts
    Changes {
        #[command(flatten)]
        range: range::Range,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add credit to an account
    #[command(override_usage = "cycles credit BUDGET [VALUE]... AMOUNT --key KEY [--until TIME]")]
    Credit {
        /// The budget's name, the account's value for each of its keys, and the amount: free ada '$5'
        #[arg(required = true)]
        words: Vec<String>,
        /// Identifies the payment. The same key never credits an account twice
        #[arg(long)]
        key: String,
        /// When unused credit expires: 30d, 2026-12-31 or 2026-12-31T18:00:00Z [default: never]
        #[arg(long, value_name = "TIME")]
        until: Option<String>,
        /// Accept an unused account even if its name looks like a typo for another
        #[arg(long)]
        new: bool,
    },
    /// Revoke a credit. The account then owes whatever it spent of that credit
    Revoke {
        /// The budget's name, and the account's value for each of its keys
        #[arg(value_name = "BUDGET [VALUE]", required = true)]
        account: Vec<String>,
        /// The key that the credit was added with
        #[arg(long)]
        key: String,
    },
    /// Start an account's periods from its billing date
    #[command(override_usage = "cycles anchor BUDGET [VALUE]... TIME")]
    Anchor {
        /// The budget's name, the account's value for each of its keys, and the time, in UTC unless it
        /// has an offset: plan ada 2026-11-17T10:00:00Z
        #[arg(required = true)]
        words: Vec<String>,
        /// Accept an unused account even if its name looks like a typo for another
        #[arg(long)]
        new: bool,
    },
    /// Refund a charge on every budget that it counted against
    Refund {
        /// The charge's id, from a receipt or from `cycles feed`
        charge_id: String,
    },
    /// Refuse every new call that has this value
    Freeze(operator::Target),
    /// Allow calls that have a frozen value again
    Unfreeze(operator::Target),
    /// Remove a value from the ledger's accounts, history and finished holds
    Erase(operator::Target),
    /// Set a custom limit for an account
    #[command(override_usage = "cycles limit BUDGET [VALUE]... <AMOUNT|--clear>")]
    Limit {
        /// The budget's name, the account's value for each of its keys, and the limit: free ada '$20'
        #[arg(required = true)]
        words: Vec<String>,
        /// Restore the budget's limit; omit the amount
        #[arg(long)]
        clear: bool,
        /// Accept an unused account even if its name looks like a typo for another
        #[arg(long)]
        new: bool,
    },
    /// Show a model's prices, or fetch newer ones
    Prices(prices::Options),
    /// Check the configuration; exit with 1 on any problem
    Check {
        /// Also connect to the database or the server, and test the login and its permissions
        #[arg(long)]
        connect: bool,
    },
    /// List or settle spend that has not reached the server or the ledger
    #[command(subcommand)]
    Journal(JournalCommand),
    /// Back up the ledger's file safely, even while programs use it
    Backup {
        /// The file to create
        file: PathBuf,
    },
    /// Copy the ledger's file to the database at ledger.url, once, and close the file to new spend
    Migrate {
        /// The file to copy [default: ledger.path]
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
    /// Upgrade a PostgreSQL schema's format, once no replica of an older release uses it
    Upgrade,
    /// Clear what an account has spent and owes
    Reset {
        /// A scope such as tenant:acme/agent:ada, or a budget's name and the account's values
        #[arg(value_name = "BUDGET [VALUE]", required = true)]
        account: Vec<String>,
        /// Reset only the budget in this unit
        #[arg(long, value_parser = unit)]
        unit: Option<Unit>,
    },
}

#[derive(Debug, Subcommand)]
enum JournalCommand {
    /// List pending and set-aside records
    List,
    /// Send pending records; exit with 1 if any are left
    Flush {
        /// How long to keep trying, such as 30s [default: retry.flush_timeout]
        #[arg(long, value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
}

fn unit(word: &str) -> Result<Unit, String> {
    let found = Unit::KNOWN.into_iter().find(|unit| unit.as_str().eq_ignore_ascii_case(word));
    found.ok_or_else(|| "write usd_microcents, tokens, credits or risk_points".to_owned())
}

fn key_and_value(typed: &str) -> Result<(String, String), &'static str> {
    let (key, value) = typed.split_once('=').ok_or("write KEY=VALUE, as in agent=ada")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Prints text that is already sanitized. A closed pipe, as with `head`, is not an error.
fn print_line(text: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{text}").unwrap_or_default();
}

fn print_error(error: &Error) {
    writeln!(std::io::stderr(), "cycles: {error}").unwrap_or_default();
}

/// On a terminal, wraps each long row between words and indents the continuation.
fn wrap_rows(text: impl std::fmt::Display) -> String {
    if !std::io::stdout().is_terminal() {
        return text.to_string();
    }
    let wrap = |row: &str| {
        let indent = " ".repeat(row.len() - row.trim_start().len() + 2);
        let options =
            textwrap::Options::with_termwidth().subsequent_indent(&indent).break_words(false);
        textwrap::fill(row, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
    };
    text.to_string().lines().map(wrap).collect::<Vec<_>>().join("\n")
}

fn print_wrapped(text: impl std::fmt::Display) {
    print_line(wrap_rows(text));
}

/// Runs the command that the process's arguments name.
#[must_use]
pub fn main() -> ExitCode {
    let Cli { config, command } =
        Cli::try_parse().unwrap_or_else(|error| usage::reword(error).exit());
    let builder = ClientBuilder::with_config(Config::load(config));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(no_thread);
    outcome.and_then(|runtime| runtime.block_on(run(command, builder))).unwrap_or_else(|error| {
        print_error(&error);
        ExitCode::FAILURE
    })
}

fn inspect(builder: ClientBuilder) -> Result<Client, Error> {
    assemble::client(builder, Purpose::Inspect, Opening::ToInspect).inspect(Client::announce)
}

async fn run(command: Command, builder: ClientBuilder) -> Result<ExitCode, Error> {
    match command {
        Command::Status { json, line, scope, account, watch } => {
            let client = inspect(builder)?;
            let filter = match scope {
                Some(scope) => scope,
                None => account::filter(&client, &account).await?,
            };
            let page = async || {
                let status = client.status_of(&filter).await;
                Ok(match (json, line) {
                    (true, _) => terminal_json(&status),
                    (_, true) => status.line(),
                    _ => wrap_rows(status),
                })
            };
            watch.show(page).await?;
        }
        Command::Run(options) => return Ok(run::run(builder, options).await),
        Command::Report(options) => report::report(&inspect(builder)?, options).await?,
        Command::Changes { range, json } => {
            changes::list(&inspect(builder)?, &range, json).await?;
        }
        Command::Prices(options) => prices::run(&builder.config, options).await?,
        Command::Check { connect } => check(&inspect(builder)?, connect).await?,
        Command::Migrate { from } => return Box::pin(ledger::migrate(builder, from)).await,
        Command::Journal(JournalCommand::List) => journal::list(&inspect(builder)?)?,
        Command::Journal(JournalCommand::Flush { timeout }) => {
            return journal::flush(builder, timeout).await;
        }
        Command::Reset { account, unit } => {
            account::reset(&inspect(builder)?, &account, unit).await?;
        }
        Command::Credit { words, key, until, new } => {
            account::credit(&inspect(builder)?, &words, key, until.as_deref(), new).await?;
        }
        Command::Revoke { account, key } => {
            account::revoke(&inspect(builder)?, &account, key).await?;
        }
        Command::Anchor { words, new } => account::anchor(&inspect(builder)?, &words, new).await?,
        Command::Refund { charge_id } => operator::refund(&inspect(builder)?, &charge_id).await?,
        Command::Freeze(target) => operator::freeze(&inspect(builder)?, target).await?,
        Command::Unfreeze(target) => operator::unfreeze(&inspect(builder)?, target).await?,
        Command::Erase(target) => operator::erase(&inspect(builder)?, target).await?,
        Command::Feed { after, follow } => {
            operator::feed(&inspect(builder)?, after.unwrap_or_default(), follow).await?;
        }
        Command::Upgrade => ledger::upgrade(&inspect(builder)?).await?,
        Command::Limit { words, clear, new } => {
            account::limit(&inspect(builder)?, &words, clear, new).await?;
        }
        Command::Backup { file } => ledger::back_up(&inspect(builder)?, &file)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn terminal_json(facts: &impl serde::Serialize) -> String {
    escape_json(&serde_json::to_string_pretty(facts).unwrap_or_default())
}

/// JSON escapes only the ASCII control characters, and terminals obey others too.
fn escape_json(json: &str) -> String {
    let safe = |c: char| match c {
        c if c != '\n' && crate::text::is_unsafe(c) => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    };
    json.chars().map(safe).collect()
}

/// Fails unless a file can be created in `dir`, or in its nearest existing ancestor.
fn require_writable(what: &str, dir: &Path) -> Result<(), Error> {
    let existing = dir.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(dir);
    tempfile::tempfile_in(existing).map(drop).map_err(|cause| {
        Error::caused(
            ErrorKind::Storage,
            format!("cannot write in {what}, {}", dir.display()),
            cause,
        )
    })
}

async fn check(client: &Client, connects: bool) -> Result<(), Error> {
    let core = &client.0.core;
    for notice in client.startup_notices() {
        print_wrapped(printable(&format!("notice: {notice}")));
    }
    client.0.route.authority.ready()?;
    ledger::verify(client)?;
    journal::verify(client)?;
    let file = core.config.file.as_ref().map_or("none".into(), |path| path.to_string_lossy());
    print_line(printable(&format!("File: {file}")));
    print_line(printable(&format!("Authority: {}", core.authority_name())));
    if connects {
        let reached = ledger::connect(client).await?;
        print_line(printable(&format!(
            "Connection: {}",
            reached.as_deref().unwrap_or("none is needed")
        )));
    }
    print_line("No problems found.");
    Ok(())
}
