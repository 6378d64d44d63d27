//! Drives the official Rust SDK for `tests/behaviour/peers.rs`. Its one argument names the job.

use std::time::Duration;

use runcycles::models::{Action, Amount, CommitRequest, ReservationCreateRequest, Subject};
use runcycles::{CyclesClient, CyclesConfig, Error};

fn main() -> Result<(), Error> {
    // Made inside a runtime, it would also replay by itself, beside the flush.
    work(&CyclesClient::new(CyclesConfig::from_env()?))
}

#[tokio::main]
async fn work(client: &CyclesClient) -> Result<(), Error> {
    if std::env::args().any(|job| job == "flush") {
        client.flush_pending_commits_with_timeout(Duration::from_secs(30)).await;
        return Ok(());
    }
    let request = ReservationCreateRequest::builder()
        .subject(Subject { tenant: Some("test".into()), ..Subject::default() })
        .action(Action::new("llm", "peer"))
        .estimate(Amount::tokens(10));
    let guard = client.reserve(request.build()).await?;
    guard.commit(CommitRequest::builder().actual(Amount::tokens(7)).build()).await.map(drop)
}
