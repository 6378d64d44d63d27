//! The feed: every charge, refund, warning and change, in one order, for a billing system to follow.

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

/// A request for one page of the feed; see [`Client::feed`]. Await it.
#[derive(Clone, Debug)]
#[must_use = "nothing is read until this is awaited"]
pub struct FeedQuery {
    client: Client,
    cursor: String,
    limit: usize,
}

/// The answer to a [`FeedQuery`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedPage {
    /// Oldest first.
    pub entries: Vec<FeedEntry>,
    /// Where the next page starts. An empty page has one too.
    pub cursor: String,
    /// Whether the next page has entries already.
    pub has_more: bool,
}

/// One entry of the feed. With serde it is a line of `cycles feed`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedEntry {
    /// The feed goes on after this entry from here.
    pub cursor: String,
    /// It never changes, and no other entry has it. A charge's is what [`Client::refund`] takes.
    pub id: String,
    /// When it happened. Times need not rise along the feed. With serde it is RFC 3339 text.
    #[serde(serialize_with = "as_present_text")]
    pub at: SystemTime,
    /// What happened.
    #[serde(flatten)]
    pub kind: FeedKind,
}

/// What an entry of the feed tells of. With serde, `type` has the variant's name in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum FeedKind {
    /// A call was charged.
    Charge(FeedCharge),
    /// An earlier charge was given back.
    #[non_exhaustive]
    Refund {
        /// The id of that charge.
        charge_id: String,
        /// The ledger took back the estimate of an expired hold, since its call was settled after all.
        correction: bool,
        /// A copy of that charge.
        #[serde(flatten)]
        charge: FeedCharge,
    },
    /// An account reached one of its budget's [`warn_at`](crate::Budget::warn_at) thresholds.
    #[non_exhaustive]
    Warning {
        /// Which account.
        #[serde(flatten)]
        account: FeedAccount,
        /// The threshold.
        percent: u8,
        /// What it had spent in its period.
        spent: u64,
        /// Its limit, with its credit.
        limit: u64,
    },
    /// An account was changed, or a key's value was frozen or erased.
    #[non_exhaustive]
    Change {
        /// What was done.
        change: ChangeKind,
        /// Which account. For a freeze or an erasure, it has only the one key.
        #[serde(flatten)]
        account: FeedAccount,
        /// Of the credit or the limit.
        amount: Option<u64>,
        /// The idempotency key of the credit.
        key: Option<String>,
        /// The anchor, or when the credit expires. With serde it is RFC 3339 text.
        #[serde(serialize_with = "as_text")]
        time: Option<SystemTime>,
    },
}

/// What the feed says of a charge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedCharge {
    /// Each key that the call had, such as `tenant` and `dimensions.user`.
    pub keys: BTreeMap<String, String>,
    /// Of the amounts.
    pub unit: Unit,
    /// What was spent.
    pub amount: u64,
    /// What budgets counted: less than `amount` only under one of the protocol's overage policies.
    pub charged: u64,
    /// The amount stands in for one that was not measured.
    pub estimated: bool,
    /// Who served the model, as OpenTelemetry names them.
    pub provider: Option<String>,
    /// The model that answered.
    pub model: Option<String>,
    /// Tokens read, with those of the cache.
    pub tokens_input: Option<u64>,
    /// Tokens written.
    pub tokens_output: Option<u64>,
    /// The part of the input that a cache gave.
    pub tokens_cache_read: Option<u64>,
    /// The part of the input that was written to a cache.
    pub tokens_cache_write: Option<u64>,
}

/// The account that a warning or a change is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FeedAccount {
    /// Its budget's name, or else scope, if this client has that budget.
    pub budget: Option<String>,
    /// The keys that tell it from other accounts. A value that was erased is `None`.
    pub keys: BTreeMap<String, Option<String>>,
    /// Of its amounts.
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
            budget: plan.covering(path, *unit).map(|budget| budget.goes_by().to_owned()),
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
    /// The embedded ledger's charges, refunds, warnings and changes, for all tenants.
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
    /// Awaiting it fails with [`NotFound`](crate::ErrorKind::NotFound) if entries after the cursor
    /// are no longer kept, and with [`InvalidRequest`](crate::ErrorKind::InvalidRequest) if the
    /// cursor is not this ledger's. It also fails if the authority is a Cycles server.
    pub fn feed(&self) -> FeedQuery {
        FeedQuery { client: self.clone(), cursor: String::new(), limit: DEFAULT_PAGE }
    }
}

impl FeedQuery {
    /// Starts after the entry or page that has this cursor. An empty one starts at the oldest entry.
    pub fn after(mut self, cursor: impl AsRef<str>) -> Self {
        cursor.as_ref().clone_into(&mut self.cursor);
        self
    }

    /// Gives at most so many entries, from 1 to 10,000. The default is 1,000.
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
