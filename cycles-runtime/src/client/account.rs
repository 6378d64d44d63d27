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

/// Follows the words "the authority is a Cycles server".
pub(crate) const NO_ACCOUNTS: &str = "whose protocol has no named budgets, credit or limits; use that \
    server's admin API, or `status` and `api().balances` to read";

/// One account of a budget; see [`Client::budget`].
///
/// Changes are stored in the ledger, and every process sees them at its next call. Each method
/// fails if there is no such budget, if it was not given a value for each of the budget's keys, or
/// if the authority is a Cycles server.
#[derive(Clone, Debug)]
#[must_use]
pub struct BudgetAccount {
    client: Client,
    budget: String,
    values: Vec<String>,
}

/// How one account stands: `left` is what its limit and credit have room for, less what is held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// Its allowance in each period: its own limit if it has one, else its budget's.
    pub limit: Amount,
    /// What it has spent in this period, from its allowance and from credit.
    pub spent: Amount,
    /// What running calls hold.
    pub held: Amount,
    /// The credit that it has not yet spent.
    pub credit: Amount,
    /// What new calls can have. It is negative after an overshoot.
    pub left: SignedAmount,
    /// When its period ends. With serde it is RFC 3339 text.
    #[serde(serialize_with = "as_text")]
    pub resets_at: Option<SystemTime>,
}

#[expect(clippy::ref_option, reason = "serde passes the field")]
pub(super) fn as_text<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| timestamp(unix_ms(time)).to_string()).serialize(to)
}

/// A time in another unit than was meant, such as milliseconds taken for seconds, is refused.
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
    /// The account of the budget with this name. An unnamed budget goes by its scope.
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

    /// The embedded ledger. `instead` says what to do with a server.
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
    /// Chooses the account of `value`. Call it once for each `*` of the budget's scope, and then
    /// for each key of its `per`. A level that the client has a default for may be left out.
    ///
    /// Give what the calls give: if they pass a level through [`id`](crate::id), so do that here.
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
                "several budgets go by {:?}; give each a `name`",
                self.budget
            ))),
        }
    }

    /// How it stands now, also if it has never been used.
    pub async fn standing(&self) -> Result<Standing, Error> {
        let (id, executor) = (self.locate(None)?, &self.client.0.core.engine.settler.executor);
        let read = self.ledger()?.survey(executor, move |reader| {
            reader.account(id).map(|tally| Standing::of(&tally.id, &tally.account, tally.budget))
        });
        read.await?
    }

    /// Gives it before and after.
    pub(crate) async fn adjust(
        &self,
        id: AccountId,
        adjustment: Adjustment,
    ) -> Result<[Standing; 2], Error> {
        let budget = self.ledger()?.plan().covering(&id.path, id.unit);
        let accounts = self.client.operate(|ledger| ledger.adjust(id.clone(), adjustment)).await?;
        let [before, after] = &accounts;
        let has_more_room =
            after.remaining() > before.remaining() || (before.over_limit && !after.over_limit);
        if let Some(allowance) =
            self.client.0.core.engine.allowance.as_ref().filter(|_| has_more_room)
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

    /// Adds credit, once for each `key`, so that a repeated payment webhook is harmless. The same
    /// key with another amount is an [`IdempotencyMismatch`](ErrorKind::IdempotencyMismatch).
    ///
    /// Credit lasts until it is spent, across periods, and is used after the period's allowance.
    /// It first pays for anything that the account has spent past its limit.
    pub async fn credit(
        &self,
        amount: impl Into<Amount>,
        key: impl Into<String>,
    ) -> Result<Standing, Error> {
        self.add_credit(amount.into(), key.into(), None).await
    }

    /// Like [`credit`](Self::credit), for credit of which what is left is lost at `ends_at`.
    ///
    /// What expires first is spent first. A key that comes again keeps its first end. An account can
    /// have 100 such credits at a time.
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

    /// Takes back the credit that `key` gave, as after a chargeback. Asking again is harmless, and
    /// the key gives no credit again. A key that gave none is [`NotFound`](ErrorKind::NotFound).
    ///
    /// What was spent of it is paid from the account's allowance and other credit. The rest is debt,
    /// and calls are refused until a top-up or later periods have repaid that.
    pub async fn revoke(&self, key: impl Into<String>) -> Result<Standing, Error> {
        let key = key.into();
        limits::filled("key", &key, limits::KEY_CHARS).map_err(Error::invalid)?;
        self.change(None, Adjustment::Revoke { key }).await
    }

    /// Gives it a limit of its own, until [`clear_limit`](Self::clear_limit). What it has spent stays.
    /// If the limit falls, what was spent within the old one is not taken from its credit.
    pub async fn set_limit(&self, limit: impl Into<Amount>) -> Result<Standing, Error> {
        let limit = limit.into();
        self.change(Some(limit), Adjustment::Limit(Some(limit.amount))).await
    }

    /// Gives it its budget's limit again.
    pub async fn clear_limit(&self) -> Result<Standing, Error> {
        self.change(None, Adjustment::Limit(None)).await
    }

    /// Starts its periods from `anchor`, such as a customer's billing date, in its budget's time zone.
    ///
    /// A monthly period that starts on the 31st starts on the last day of a shorter month. What was
    /// spent in the new period still counts. It fails if the budget has no period.
    pub async fn set_anchor(&self, anchor: SystemTime) -> Result<Standing, Error> {
        let id = self.locate(None)?;
        let budget = self.ledger()?.plan().covering(&id.path, id.unit);
        if let Some(budget) = budget.filter(|budget| budget.period.is_none()) {
            return Err(Error::invalid(format!("the budget {budget} has no period to anchor")));
        }
        self.change(None, Adjustment::Anchor(checked_ms("anchor", anchor)?)).await
    }

    /// Clears what it has spent and owes. Its credit, limit and anchor stay, and so do running calls' holds.
    pub async fn reset(&self) -> Result<Standing, Error> {
        self.change(None, Adjustment::RESET).await
    }
}
