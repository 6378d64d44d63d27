//! What a company bills from: the feed, receipts, refunds, credit, anchors, freezes and erasure.

mod anchors;
mod credit;
mod erasure;
mod expiry;
mod export;
mod feed;
mod freezes;
mod receipts;
mod refunds;
pub(crate) mod released;

use std::time::Duration;

use cycles_runtime::testing::TestKit;
use cycles_runtime::{
    Amount, Budget, BudgetAccount, Client, ClientBuilder, Error, FeedEntry, FeedKind, Period,
    ReserveBuilder,
};
use cycles_tests::{Served, builder_with, monday, secs, tokens};

pub(crate) const ADA: &str = "ada@example.com";
pub(crate) const BOB: &str = "bob@example.com";
pub(crate) const USER: &str = "dimensions.user";
const DAY: Duration = secs(86_400);

/// A monthly allowance for each user.
pub(crate) fn plan(limit: u64) -> Budget {
    tokens(limit).name("plan").per(USER).period(Period::Month)
}

/// [`plan`], inside a budget `org` of 1,000 tokens.
pub(crate) fn with_plan(limit: u64) -> ClientBuilder {
    builder_with(&[tokens(1_000).name("org"), plan(limit)])
}

fn ada(kit: &TestKit) -> BudgetAccount {
    kit.client().budget("plan").of(ADA)
}

pub(crate) fn call(client: &Client, user: &str, estimate: u64) -> ReserveBuilder {
    client.reserve(Amount::tokens(estimate)).dimension("user", user)
}

/// Holds `estimate` and spends `actual`. Gives the charge's id.
pub(crate) async fn overspend(
    client: &Client,
    user: &str,
    estimate: u64,
    actual: u64,
) -> Result<String, Error> {
    let guard = call(client, user, estimate).await?;
    let id = guard.call().id().unwrap().to_owned();
    guard.commit(actual).await;
    Ok(id)
}

pub(crate) async fn charge(client: &Client, user: &str, amount: u64) -> Result<String, Error> {
    overspend(client, user, amount, amount).await
}

/// What it has spent, its credit, and what is left.
pub(crate) async fn figures(account: &BudgetAccount) -> (u64, u64, i64) {
    let standing = account.standing().await.unwrap();
    (standing.spent.amount, standing.credit.amount, standing.left.amount)
}

async fn org_spent(client: &Client) -> u64 {
    figures(&client.budget("org")).await.0
}

pub(crate) async fn whole_feed(client: &Client) -> Vec<FeedEntry> {
    let mut page = client.feed().await.unwrap();
    let mut entries = std::mem::take(&mut page.entries);
    while page.has_more {
        page = client.feed().after(&page.cursor).await.unwrap();
        entries.append(&mut page.entries);
    }
    entries
}

/// An entry of the feed in a few words.
pub(crate) fn tell(entry: FeedEntry) -> String {
    match entry.kind {
        FeedKind::Charge(charge) if charge.estimated => format!("estimate {}", charge.amount),
        FeedKind::Charge(charge) => format!("charge {}", charge.amount),
        FeedKind::Refund { charge, correction: true, .. } => {
            format!("correction {}", charge.amount)
        }
        FeedKind::Refund { charge, .. } => format!("refund {}", charge.amount),
        FeedKind::Warning { percent, .. } => format!("warning {percent}%"),
        FeedKind::Change { change, amount: Some(amount), .. } => format!("{change} {amount}"),
        FeedKind::Change { change, .. } => change.to_string(),
        other => panic!("{other:?}"),
    }
}

pub(crate) async fn story(client: &Client) -> Vec<String> {
    whole_feed(client).await.into_iter().map(tell).collect()
}

#[tokio::test]
async fn with_a_server_each_operation_says_to_use_its_admin_api() {
    let served = Served::new(1);
    let client = served.client();
    let account = client.budget("plan").of(ADA);
    for error in [
        client.feed().await.unwrap_err(),
        client.refund("rsv_1").await.unwrap_err(),
        client.freeze(USER, ADA).await.unwrap_err(),
        client.unfreeze(USER, ADA).await.unwrap_err(),
        client.erase(USER, ADA).await.unwrap_err(),
        account.set_anchor(monday()).await.unwrap_err(),
        account.credit_until(Amount::tokens(1), "k", monday()).await.unwrap_err(),
        account.revoke("k").await.unwrap_err(),
        account.reset().await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("use that server's admin API"), "{error}");
    }
    let charging =
        served.server.client_builder().ledger_on_expiry(cycles_runtime::OnExpiry::Charge);
    let status = charging.build().unwrap().status().await.to_string();
    assert!(status.contains("ledger.on_expiry (builder) is not in force"), "{status}");
}
