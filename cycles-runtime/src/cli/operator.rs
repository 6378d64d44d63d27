//! The commands that apply across budgets: `refund`, `freeze`, `unfreeze`, `erase` and `feed`.

use std::io::Write;
use std::time::Duration;

use super::ledger::{existing, persistent};
use super::{escape_json, print_line};
use crate::client::Client;
use crate::error::{Error, ErrorKind};
use crate::text::printable;

/// How long `feed --follow` waits once it has caught up.
const FOLLOW_PAUSE: Duration = Duration::from_millis(500);

/// A key of a call and its value.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct Target {
    /// A key and its value, such as dimensions.user=ada@example.com
    #[arg(value_name = "KEY=VALUE", value_parser = super::key_and_value)]
    target: (String, String),
}

pub(super) async fn refund(client: &Client, charge_id: &str) -> Result<(), Error> {
    existing(client, "changed")?;
    let amount = client.refund(charge_id).await?;
    match amount.amount {
        0 => print_line(
            "Nothing was refunded: the charge was refunded before, or its amount was zero.",
        ),
        _ => print_line(format!("Refunded {amount}.")),
    }
    Ok(())
}

pub(super) async fn freeze(
    client: &Client,
    Target { target: (key, value) }: Target,
) -> Result<(), Error> {
    persistent(client, "changed")?;
    let how =
        if client.freeze(&key, &value).await? { "is now frozen" } else { "was already frozen" };
    print_line(printable(&format!("{key} {value:?} {how}.")));
    Ok(())
}

pub(super) async fn unfreeze(
    client: &Client,
    Target { target: (key, value) }: Target,
) -> Result<(), Error> {
    existing(client, "changed")?;
    let how =
        if client.unfreeze(&key, &value).await? { "is no longer frozen" } else { "was not frozen" };
    print_line(printable(&format!("{key} {value:?} {how}.")));
    Ok(())
}

pub(super) async fn erase(
    client: &Client,
    Target { target: (key, value) }: Target,
) -> Result<(), Error> {
    existing(client, "changed")?;
    if client.erase(&key, &value).await? {
        print_line("Erased. Backups, journals, logs and exports may still contain it.");
    } else {
        print_line(printable(&format!("The ledger has no {key} {value:?}; nothing was erased.")));
    }
    Ok(())
}

pub(super) async fn feed(client: &Client, mut cursor: String, follows: bool) -> Result<(), Error> {
    persistent(client, "read")?;
    let mut has_worked = false;
    loop {
        let page = match client.feed().after(&cursor).await {
            Ok(page) => page,
            Err(error)
                if follows
                    && has_worked
                    && (error.is_outage() || error.kind() == ErrorKind::Overloaded) =>
            {
                super::print_error(&error.with_note("trying again"));
                tokio::time::sleep(10 * FOLLOW_PAUSE).await;
                continue;
            }
            Err(error) => return Err(error),
        };
        for entry in &page.entries {
            let line = escape_json(&serde_json::to_string(entry).unwrap_or_default()) + "\n";
            match std::io::stdout().write_all(line.as_bytes()) {
                Ok(()) => {}
                // The reader closed the pipe, as `head` does.
                Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => return Ok(()),
                Err(cause) => {
                    return Err(Error::caused(
                        ErrorKind::Storage,
                        "the feed could not be written",
                        cause,
                    ));
                }
            }
        }
        (cursor, has_worked) = (page.cursor, true);
        match (page.has_more, follows) {
            (true, _) => {}
            (false, true) => tokio::time::sleep(FOLLOW_PAUSE).await,
            (false, false) => return Ok(()),
        }
    }
}
