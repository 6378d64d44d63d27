//! Reading and changing one account of the embedded ledger while the program runs.

use std::fmt;
use std::time::SystemTime;

use serde::{Serialize, Serializer};

use super::Client;
use super::assemble::Backend;
use crate::authority::Unconfigured;
use crate::error::{Error, ErrorKind};
use crate::ledger::{Account, AccountId, Adjustment, Ledger, Planned, timestamp};
use crate::protocol::{Amount, SignedAmount, Unit, limits};
use crate::time::{system_time, unix_ms};

/// The rest of an error message that starts with "the authority is a Cycles server".
pub(crate) const NO_ACCOUNTS: &str = "whose protocol has no named budgets, credit or limits; use that \
    server's admin API, or `status` and `api().balances` to read";

/// One account of a budget; see [`Client::budget`].
///
/// Changes are stored in the ledger, and every process sees them at its next call. Each method
/// fails if the budget does not exist, if one of the budget's keys was not given a value, or if the
/// client uses a Cycles server.
#[derive(Clone, Debug)]
#[must_use]
pub struct BudgetAccount {
    client: Client,
    budget: String,
    values: Vec<String>,
}

/// The current state of one account. `left` is what remains of its limit and credit, minus what is
/// held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// The allowance for each period: the account's own limit if it has one, otherwise the
    /// budget's.
    pub limit: Amount,
    /// The amount spent in this period, from both the allowance and credit.
    pub spent: Amount,
    /// The amount held by running calls.
    pub held: Amount,
    /// The unspent credit.
    pub credit: Amount,
    /// The amount available to new calls. It is negative if the account has overspent.
    pub left: SignedAmount,
    /// When the current period ends. Serialized as RFC 3339 text.
    #[serde(serialize_with = "as_text")]
    pub resets_at: Option<SystemTime>,
}

#[expect(clippy::ref_option, reason = "serde passes the field")]
pub(super) fn as_text<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| timestamp(unix_ms(time)).to_string()).serialize(to)
}

/// Rejects a time that is out of range, as when milliseconds were mistaken for seconds.
fn checked_ms(name: &str, time: SystemTime) -> Result<u64, Error> {
    let ms = unix_ms(time);
    let is_in_range = time >= SystemTime::UNIX_EPOCH && unix_ms(system_time(ms)) == ms;
    is_in_range
        .then_some(ms)
        .ok_or_else(|| Error::invalid(format!("`{name}` is not between the years 1970 and 9999")))
}

impl Standing {
    pub(crate) fn of(id: &AccountId, account: &Account, budget: Option<&Planned>) -> Self {
        let (amount, end_ms) = (|amount| Amount::new(id.unit, amount), account.window.end_ms);
        Self {
            limit: amount(account.limit_under(budget.map(|budget| budget.limit.amount))),
            spent: amount(account.spent.saturating_add(account.debt)),
            held: amount(account.reserved),
            credit: amount(account.credit),
            left: account.snapshot(&id.path).remaining(id.unit),
            resets_at: (end_ms < limits::AMOUNT).then(|| system_time(end_ms)),
        }
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, spent, held, credit, left, resets_at } = self;
        write!(f, "{left} left (limit {limit}, credit {credit}, spent {spent}, held {held})")?;
        resets_at.map_or(Ok(()), |time| write!(f, "; resets at {}", timestamp(unix_ms(time))))
    }
}

impl Client {
    /// Returns a handle to an account of the budget called `name`. For an unnamed budget, pass its
    /// scope.
    ///
    /// ```
    /// # use cycles_runtime::{Budget, Client, Error, usd};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let free = Budget::new("tenant:acme", usd!("$0.50")).name("free").per("dimensions.user");
    /// let client = Client::builder().tenant("acme").budget(free).build()?;
    ///
    /// let ada = client.budget("free").of("ada@example.com");
    /// ada.credit(usd!("$5"), "invoice-1042").await?;
    /// assert_eq!(ada.standing().await?.left.to_string(), "$5.50");
    /// # Ok(()) }
    /// ```
    pub fn budget(&self, name: impl Into<String>) -> BudgetAccount {
        BudgetAccount { client: self.clone(), budget: name.into(), values: Vec::new() }
    }

    /// Returns the embedded ledger. With a server, returns an error that ends with the advice
    /// `instead`.
    pub(crate) fn ledger(&self, instead: &str) -> Result<&Ledger, Error> {
        match &self.0.core.backend {
            Backend::Ledger(embedded) => Ok(&embedded.ledger),
            Backend::Unconfigured => Err(Unconfigured::error()),
            Backend::Server(_) => {
                let message = format!(
                    "the authority is a Cycles {}, {instead}",
                    self.0.core.authority_name()
                );
                Err(Error::new(ErrorKind::InvalidConfig, message))
            }
        }
    }
}

#[expect(clippy::missing_errors_doc, reason = "the type says it once")]
impl BudgetAccount {
    /// Selects the account for `value`.
    ///
    /// Call this once for each `*` in the budget's scope, and then once for each key in its `per`.
    /// You may omit a level for which the client has a default.
    ///
    /// Pass the same value that the calls use. If they pass a level through [`id`](crate::id), do
    /// the same here.
    pub fn of(mut self, value: impl fmt::Display) -> Self {
        self.values.push(value.to_string());
        self
    }

    fn ledger(&self) -> Result<&Ledger, Error> {
        self.client.ledger(NO_ACCOUNTS)
    }

    /// Unnamed budgets in several units may share a scope, and an amount chooses among them.
    pub(crate) fn locate(&self, unit: Option<Unit>) -> Result<AccountId, Error> {
        let found =
            self.ledger()?.plan().locate(&self.budget, &self.values, &self.client.0.defaults)?;
        let mut fitting = found.iter().filter(|id| unit.is_none_or(|unit| unit == id.unit));
        match (fitting.next(), fitting.next(), unit) {
            (Some(id), None, _) => Ok(id.clone()),
            (None, _, Some(unit)) => {
                let units: Vec<&str> = found.iter().map(|id| id.unit.as_str()).collect();
                let message = format!(
                    "the budget {:?} counts {}, not {unit}",
                    self.budget,
                    units.join(" and ")
                );
                Err(Error::new(ErrorKind::UnitMismatch, message))
            }
            _ => Err(Error::invalid(format!(
                "several budgets match {:?}; give each a `name`",
                self.budget
            ))),
        }
    }

    /// Returns the account's current state, even if it has never been used.
    pub async fn standing(&self) -> Result<Standing, Error> {
        let (id, executor) = (self.locate(None)?, &self.client.0.core.engine.settler.executor);
        let read = self.ledger()?.spawn_read(executor, move |reader| {
            reader.account(id).map(|tally| Standing::of(&tally.id, &tally.account, tally.budget))
        });
        read.await?
    }

    /// Applies `adjustment`, and returns the account's state before and after.
    pub(crate) async fn adjust(
        &self,
        id: AccountId,
        adjustment: Adjustment,
    ) -> Result<[Standing; 2], Error> {
        let budget = self.ledger()?.plan().covering(&id.path, id.unit);
        let accounts = self.client.operate(|ledger| ledger.adjust(id.clone(), adjustment)).await?;
        let [before, after] = &accounts;
        let has_more_headroom =
            after.remaining() > before.remaining() || (before.over_limit && !after.over_limit);
        if let Some(allowance) =
            self.client.0.core.engine.allowance.as_ref().filter(|_| has_more_headroom)
        {
            allowance.funded(&id);
        }
        Ok(accounts.map(|account| Standing::of(&id, &account, budget)))
    }

    async fn change(
        &self,
        amount: Option<Amount>,
        adjustment: Adjustment,
    ) -> Result<Standing, Error> {
        amount.map_or(Ok(()), |amount| amount.check("amount")).map_err(Error::invalid)?;
        let [_, after] =
            self.adjust(self.locate(amount.map(|amount| amount.unit))?, adjustment).await?;
        Ok(after)
    }

    /// Adds credit to the account.
    ///
    /// Each `key` is applied only once, so a repeated payment webhook is harmless. Reusing a key
    /// with a different amount fails with [`IdempotencyMismatch`](ErrorKind::IdempotencyMismatch).
    ///
    /// Credit carries over between periods until it is spent, and is used after the period's
    /// allowance. New credit first pays for anything that the account has spent over its limit.
    pub async fn credit(
        &self,
        amount: impl Into<Amount>,
        key: impl Into<String>,
    ) -> Result<Standing, Error> {
        self.add_credit(amount.into(), key.into(), None).await
    }

    /// Like [`credit`](Self::credit), but any unspent part of the credit expires at `ends_at`.
    ///
    /// The credit that expires first is spent first. Repeating a key does not change its expiry. An
    /// account can have up to 100 expiring credits at a time.
    pub async fn credit_until(
        &self,
        amount: impl Into<Amount>,
        key: impl Into<String>,
        ends_at: SystemTime,
    ) -> Result<Standing, Error> {
        self.add_credit(amount.into(), key.into(), Some(checked_ms("ends_at", ends_at)?)).await
    }

    async fn add_credit(
        &self,
        amount: Amount,
        key: String,
        ends_ms: Option<u64>,
    ) -> Result<Standing, Error> {
        limits::filled("key", &key, limits::KEY_CHARS).map_err(Error::invalid)?;
        self.change(Some(amount), Adjustment::Credit { amount: amount.amount, key, ends_ms }).await
    }

    /// Revokes the credit that was added with `key`, for example after a chargeback.
    ///
    /// Repeating the call is harmless, and the key cannot add credit again. Fails with
    /// [`NotFound`](ErrorKind::NotFound) if no credit was added with the key.
    ///
    /// The part that was already spent is paid from the account's allowance and other credit. Any
    /// remainder becomes debt, and calls are refused until a top-up or later periods repay it.
    pub async fn revoke(&self, key: impl Into<String>) -> Result<Standing, Error> {
        let key = key.into();
        limits::filled("key", &key, limits::KEY_CHARS).map_err(Error::invalid)?;
        self.change(None, Adjustment::Revoke { key }).await
    }

    /// Gives the account its own limit, until you call [`clear_limit`](Self::clear_limit).
    ///
    /// Its spend is unchanged. If you lower the limit, spend that was within the old limit is not
    /// taken from the account's credit.
    pub async fn set_limit(&self, limit: impl Into<Amount>) -> Result<Standing, Error> {
        let limit = limit.into();
        self.change(Some(limit), Adjustment::Limit(Some(limit.amount))).await
    }

    /// Restores the budget's limit for this account.
    pub async fn clear_limit(&self) -> Result<Standing, Error> {
        self.change(None, Adjustment::Limit(None)).await
    }

    /// Starts the account's periods at `anchor`, such as a customer's billing date, in the budget's
    /// time zone.
    ///
    /// A monthly period anchored on the 31st starts on the last day of a shorter month. Spend that
    /// falls within the new period still counts. Fails if the budget has no period.
    pub async fn set_anchor(&self, anchor: SystemTime) -> Result<Standing, Error> {
        let id = self.locate(None)?;
        let budget = self.ledger()?.plan().covering(&id.path, id.unit);
        if let Some(budget) = budget.filter(|budget| budget.period.is_none()) {
            return Err(Error::invalid(format!("the budget {budget} has no period to anchor")));
        }
        self.change(None, Adjustment::Anchor(checked_ms("anchor", anchor)?)).await
    }

    /// Clears the account's spend and debt. Its credit, limit and anchor are kept, as are the holds
    /// of running calls.
    pub async fn reset(&self) -> Result<Standing, Error> {
        self.change(None, Adjustment::RESET).await
    }
}
