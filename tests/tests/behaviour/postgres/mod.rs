//! What is particular to the ledger in PostgreSQL. `in_every_store` runs the rules on it too.

mod contention;
mod faults;
mod feed;
mod fleet;
mod libpq;
mod locks;
mod mistakes;
mod outages;
mod rolling;
mod setup;
mod storage;
mod waiting;

use cycles_runtime::{Amount, Budget, Client, ClientBuilder};
use cycles_tests::database::Schema;
use cycles_tests::{builder_with, quick};

fn shared(limit: u64) -> Budget {
    Budget::new("tenant:test", Amount::tokens(limit)).name("shared")
}

/// With no journal, so that nothing touches a home folder.
fn builder(url: &str, limit: u64) -> ClientBuilder {
    quick(builder_with(&[shared(limit)])).ledger_url(url).journal_enabled(false)
}

fn replica(schema: &Schema, limit: u64) -> Client {
    schema.of(builder(&schema.url, limit)).build().unwrap()
}

async fn spent_and_held(client: &Client) -> (u64, u64) {
    let standing = client.budget("shared").standing().await.unwrap();
    (standing.spent.amount, standing.held.amount)
}
