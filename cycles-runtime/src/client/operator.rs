//! The changes that reach across budgets: refunds, freezes and erasures.

use std::fmt::Display;

use super::Client;
use super::account::NO_ACCOUNTS;
use crate::error::Error;
use crate::ledger::{KeyValue, Ledger};
use crate::protocol::{Amount, limits};

impl Client {
    /// Runs one of the ledger's methods for operators.
    pub(crate) async fn operate<T, F>(&self, method: impl FnOnce(Ledger) -> F) -> Result<T, Error>
    where
        T: Send + Unpin + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.ledger(NO_ACCOUNTS)?.operate(&self.0.core.engine.settler.executor, method).await
    }

    /// Gives a charge back, on every budget that it counted on. Its id comes from a
    /// [`receipt`](crate::receipt) or from the [`feed`](Self::feed).
    ///
    /// Each part goes back to the allowance or the credit that paid for it. An allowance whose period
    /// has ended gets nothing, and neither does credit that has expired. Reports net it out.
    ///
    /// It returns what was given back. That is zero for a charge that was refunded before, so
    /// asking again is harmless.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if the history has no such charge. It also fails if
    /// the authority is a Cycles server.
    pub async fn refund(&self, charge_id: &str) -> Result<Amount, Error> {
        limits::length("the charge's id", charge_id, 2 * limits::KEY_CHARS)
            .map_err(Error::invalid)?;
        self.operate(|ledger| ledger.refund(charge_id.trim().into())).await
    }

    /// Refuses every new call in which `key` has `value`, in every process and whatever credit it
    /// has, as [`BudgetFrozen`](crate::ErrorKind::BudgetFrozen). Running calls are still charged.
    ///
    /// `key` is one of those of [`Budget::per`](crate::Budget::per), and no budget need have it. It
    /// returns false if the value was frozen already.
    ///
    /// ```
    /// # use cycles_runtime::{Budget, Client, Error, ErrorKind, usd};
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// # let client = Client::builder().tenant("acme").budget(Budget::new("tenant:acme", usd!("$5"))).build()?;
    /// client.freeze("dimensions.user", "ada@example.com").await?;
    /// let refused = client.reserve(usd!("$1")).dimension("user", "ada@example.com").await;
    /// assert_eq!(refused.unwrap_err().kind(), ErrorKind::BudgetFrozen);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the key is misspelt, or the authority is a Cycles server.
    pub async fn freeze(&self, key: &str, value: impl Display) -> Result<bool, Error> {
        let target = KeyValue::parse(key, &value.to_string())?;
        let is_new = self.operate(|ledger| ledger.freeze(target.clone())).await?;
        if let Some(allowance) = &self.0.core.engine.allowance {
            allowance.frozen(&target);
        }
        Ok(is_new)
    }

    /// Ends a [`freeze`](Self::freeze). It returns false if the value was not frozen.
    ///
    /// # Errors
    ///
    /// As for `freeze`.
    pub async fn unfreeze(&self, key: &str, value: impl Display) -> Result<bool, Error> {
        let target = KeyValue::parse(key, &value.to_string())?;
        let was_frozen = self.operate(|ledger| ledger.unfreeze(target.clone())).await?;
        if let Some(allowance) = &self.0.core.engine.allowance {
            allowance.unfrozen(&target);
        }
        Ok(was_frozen)
    }

    /// Removes `value` of `key` from the ledger's accounts, history and finished holds, and from a
    /// file's free pages. It returns false if the ledger did not have it.
    ///
    /// Wider budgets and totals keep the spend. A freeze, the keys of credits, debt and the period's
    /// spend stay under a keyed hash, and still apply if the value calls again. Backups, journals and
    /// logs are out of its reach.
    ///
    /// It reads the whole history, and calls on a file wait while that is rewritten. If it fails part
    /// way, call it again.
    ///
    /// # Errors
    ///
    /// [`InvalidRequest`](crate::ErrorKind::InvalidRequest) while the value has running calls or
    /// unspent credit. Otherwise as for [`freeze`](Self::freeze).
    pub async fn erase(&self, key: &str, value: impl Display) -> Result<bool, Error> {
        let target = KeyValue::parse(key, &value.to_string())?;
        self.operate(|ledger| ledger.erase(target)).await
    }
}
