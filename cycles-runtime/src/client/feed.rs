//! The feed: an ordered log of every charge, refund, warning and change, for a billing system to
//! read.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use serde::{Serialize, Serializer};

use super::Client;
use super::account::{NO_ACCOUNTS, as_text};
use crate::error::Error;
use crate::ledger::{
    AccountId, ChangeKind, Cursor, Entry, Fact, FeedScan, Plan, RecordedCharge, keys_in_path,
};
use crate::protocol::{Unit, limits};
use crate::time::system_time;

const DEFAULT_PAGE: usize = 1_000;
const MAX_PAGE: u64 = 10_000;

/// A request for one page of the feed. Create one with [`Client::feed`], and await it.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct FeedQuery {
    client: Client,
    cursor: String,
    limit: usize,
}

/// One page of the feed, returned by a [`FeedQuery`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedPage {
    /// The entries, oldest first.
    pub entries: Vec<FeedEntry>,
    /// The cursor to pass to [`FeedQuery::after`] for the next page. An empty page also has one.
    pub cursor: String,
    /// Whether more entries are already available.
    pub has_more: bool,
}

/// One entry of the feed. It serializes to the same JSON as a line of `cycles feed`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedEntry {
    /// The cursor that resumes the feed after this entry.
    pub cursor: String,
    /// A unique, permanent id. Pass a charge's id to [`Client::refund`] to refund it.
    pub id: String,
    /// When it happened. Times may be out of order along the feed. Serialized as RFC 3339 text.
    #[serde(serialize_with = "as_present_text")]
    pub at: SystemTime,
    /// What happened.
    #[serde(flatten)]
    pub kind: FeedKind,
}

/// The event that a feed entry describes. When serialized, the `type` field contains the variant's
/// name in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum FeedKind {
    /// A call was charged.
    Charge(FeedCharge),
    /// An earlier charge was refunded.
    #[non_exhaustive]
    Refund {
        /// The id of the refunded charge.
        charge_id: String,
        /// Whether the ledger itself reversed the estimate charged for an expired hold, because the
        /// call was settled after all.
        correction: bool,
        /// A copy of the refunded charge.
        #[serde(flatten)]
        charge: FeedCharge,
    },
    /// An account reached one of its budget's [`warn_at`](crate::Budget::warn_at) thresholds.
    #[non_exhaustive]
    Warning {
        /// The account that reached the threshold.
        #[serde(flatten)]
        account: FeedAccount,
        /// The threshold.
        percent: u8,
        /// What the account had spent in its period.
        spent: u64,
        /// The account's limit, including its credit.
        limit: u64,
    },
    /// An account was changed, or a key's value was frozen or erased.
    #[non_exhaustive]
    Change {
        /// What was done.
        change: ChangeKind,
        /// The account that changed. For a freeze or an erasure, this contains only the affected
        /// key.
        #[serde(flatten)]
        account: FeedAccount,
        /// The amount of the credit or the limit.
        amount: Option<u64>,
        /// The idempotency key of the credit.
        key: Option<String>,
        /// The new anchor, or when the credit expires. Serialized as RFC 3339 text.
        #[serde(serialize_with = "as_text")]
        time: Option<SystemTime>,
    },
}

/// The details of a charge in the feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedCharge {
    /// The call's keys and their values, such as `tenant` and `dimensions.user`.
    pub keys: BTreeMap<String, String>,
    /// The unit of the amounts.
    pub unit: Unit,
    /// The amount spent.
    pub amount: u64,
    /// The amount counted against budgets. It is less than `amount` only under one of the
    /// protocol's overage policies.
    pub charged: u64,
    /// Whether the amount was estimated instead of measured.
    pub estimated: bool,
    /// The provider that served the model, under its OpenTelemetry name.
    pub provider: Option<String>,
    /// The model that answered.
    pub model: Option<String>,
    /// The number of input tokens, including cached ones.
    pub tokens_input: Option<u64>,
    /// The number of output tokens.
    pub tokens_output: Option<u64>,
    /// The number of input tokens that were read from a cache.
    pub tokens_cache_read: Option<u64>,
    /// The number of input tokens that were written to a cache.
    pub tokens_cache_write: Option<u64>,
}

/// The account that a warning or a change is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedAccount {
    /// The budget's name, or its scope if it has no name. `None` if this client does not have that
    /// budget.
    pub budget: Option<String>,
    /// The keys that identify the account. An erased value is `None`.
    pub keys: BTreeMap<String, Option<String>>,
    /// The unit of the account's amounts.
    pub unit: Option<Unit>,
}

fn as_present_text<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    as_text(&Some(*time), to)
}

impl FeedCharge {
    fn of(RecordedCharge { labels, unit, figures, .. }: &RecordedCharge) -> Self {
        Self {
            keys: labels.call().shown().collect(),
            unit: *unit,
            amount: figures.spent,
            charged: figures.charged,
            estimated: figures.is_estimate,
            provider: labels.provider().map(Into::into),
            model: labels.model().map(Into::into),
            tokens_input: figures.tokens_input,
            tokens_output: figures.tokens_output,
            tokens_cache_read: figures.tokens_cache_read,
            tokens_cache_write: figures.tokens_cache_write,
        }
    }
}

impl FeedAccount {
    fn of(AccountId { path, unit }: &AccountId, plan: &Plan) -> Self {
        Self {
            budget: plan.covering(path, *unit).map(|budget| budget.display_name().to_owned()),
            keys: keys_in_path(path).map(|(key, value)| (key.to_string(), value)).collect(),
            unit: Some(*unit).filter(|&unit| unit != Unit::Unknown),
        }
    }
}

impl FeedEntry {
    fn of(entry: &Entry, plan: &Plan) -> Self {
        let kind = match &entry.fact {
            Fact::Charge(charge) => FeedKind::Charge(FeedCharge::of(charge)),
            Fact::Refund(refund) => FeedKind::Refund {
                charge_id: refund.charge_id.to_string(),
                correction: refund.is_correction,
                charge: FeedCharge::of(&refund.charge),
            },
            Fact::Warning(warning) => FeedKind::Warning {
                account: FeedAccount::of(&warning.account, plan),
                percent: warning.percent,
                spent: warning.spent,
                limit: warning.limit,
            },
            Fact::Change(change) => FeedKind::Change {
                change: change.kind,
                account: FeedAccount::of(&change.account, plan),
                amount: change.amount,
                key: change.key.clone(),
                time: change.time_ms.map(system_time),
            },
        };
        let (cursor, id) = (Cursor::of(entry).to_string(), entry.id.to_string());
        Self { cursor, id, at: system_time(entry.at_ms), kind }
    }
}

impl Client {
    /// Reads the embedded ledger's charges, refunds, warnings and changes, for all tenants.
    ///
    /// A reader that stores its cursor gets each entry once, whichever process wrote it.
    ///
    /// ```
    /// # use cycles_runtime::{Budget, Client, Error, FeedKind, usd};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let client = Client::builder().tenant("acme").budget(Budget::new("tenant:acme", usd!("$5"))).build()?;
    /// client.reserve(usd!("$1")).dimension("user", "ada").await?.commit(usd!("$0.25")).await;
    ///
    /// let page = client.feed().await?;
    /// let FeedKind::Charge(charge) = &page.entries[0].kind else { unreachable!() };
    /// assert_eq!((&*charge.keys["dimensions.user"], charge.amount), ("ada", 25_000_000));
    /// assert!(client.feed().after(page.cursor).await?.entries.is_empty());
    /// # Ok(()) }
    /// ```
    ///
    /// Awaiting the query fails with [`NotFound`](crate::ErrorKind::NotFound) if entries after the
    /// cursor are no longer retained, and with [`InvalidRequest`](crate::ErrorKind::InvalidRequest)
    /// if the cursor is not from this ledger. It also fails if the client uses a Cycles server.
    pub fn feed(&self) -> FeedQuery {
        FeedQuery { client: self.clone(), cursor: String::new(), limit: DEFAULT_PAGE }
    }
}

impl FeedQuery {
    /// Starts after the entry or page with this cursor. An empty cursor starts at the oldest entry.
    pub fn after(mut self, cursor: impl AsRef<str>) -> Self {
        cursor.as_ref().clone_into(&mut self.cursor);
        self
    }

    /// Sets the maximum number of entries in the page, from 1 to 10,000. The default is 1,000.
    pub fn limit(mut self, entries: usize) -> Self {
        self.limit = entries;
        self
    }
}

impl IntoFuture for FeedQuery {
    type Output = Result<FeedPage, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let plan = self.client.ledger(NO_ACCOUNTS)?.plan();
            limits::within("limit", self.limit as u64, &(1..=MAX_PAGE)).map_err(Error::invalid)?;
            let scan = FeedScan { after: Cursor::parse(&self.cursor)?, most: self.limit };
            let slice = self.client.operate(|ledger| ledger.feed(scan)).await?;
            Ok(FeedPage {
                entries: slice.entries.iter().map(|entry| FeedEntry::of(entry, plan)).collect(),
                cursor: slice.next.to_string(),
                has_more: slice.has_more,
            })
        })
    }
}
