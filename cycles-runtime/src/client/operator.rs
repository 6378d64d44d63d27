//! Operations that span budgets: refunds, freezes and erasures.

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

    /// Refunds a charge on every budget that it counted against. Get the charge's id from a
    /// [`receipt`](crate::receipt) or from the [`feed`](Self::feed).
    ///
    /// Each part returns to the allowance or credit that paid for it, unless that allowance's
    /// period has ended or that credit has expired. Reports subtract the refund.
    ///
    /// Returns the amount refunded. This is zero if the charge was already refunded, so repeating
    /// the call is harmless.
    ///
    /// # Errors
    ///
    /// Fails with [`NotFound`](crate::ErrorKind::NotFound) if the history has no such charge. Also
    /// fails if the client uses a Cycles server.
    pub async fn refund(&self, charge_id: &str) -> Result<Amount, Error> {
        limits::length("the charge's id", charge_id, 2 * limits::KEY_CHARS)
            .map_err(Error::invalid)?;
        self.operate(|ledger| ledger.refund(charge_id.trim().into())).await
    }

    /// Blocks every new call in which `key` has `value`, in every process and regardless of credit.
    ///
    /// Such calls are refused with [`BudgetFrozen`](crate::ErrorKind::BudgetFrozen). Running calls
    /// are still charged.
    ///
    /// `key` can be any key that [`Budget::per`](crate::Budget::per) accepts, whether or not a
    /// budget uses it. Returns false if the value was already frozen.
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
    /// Fails if the key is unknown, or if the client uses a Cycles server.
    pub async fn freeze(&self, key: &str, value: impl Display) -> Result<bool, Error> {
        let target = KeyValue::parse(key, &value.to_string())?;
        let is_new = self.operate(|ledger| ledger.freeze(target.clone())).await?;
        if let Some(allowance) = &self.0.core.engine.allowance {
            allowance.frozen(&target);
        }
        Ok(is_new)
    }

    /// Lifts a [`freeze`](Self::freeze). Returns false if the value was not frozen.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as `freeze`.
    pub async fn unfreeze(&self, key: &str, value: impl Display) -> Result<bool, Error> {
        let target = KeyValue::parse(key, &value.to_string())?;
        let was_frozen = self.operate(|ledger| ledger.unfreeze(target.clone())).await?;
        if let Some(allowance) = &self.0.core.engine.allowance {
            allowance.unfrozen(&target);
        }
        Ok(was_frozen)
    }

    /// Removes `value` of `key` from the ledger's accounts, history and finished holds, and from a
    /// ledger file's free pages. Returns false if the ledger did not contain the value.
    ///
    /// Wider budgets and totals keep the spend. Any freeze, credit keys, debt and the current
    /// period's spend are kept under a keyed hash, and still apply if a call uses the value again.
    /// Backups, journals and logs are not changed.
    ///
    /// Erasing reads the whole history, and calls on a ledger file wait while the history is
    /// rewritten. If it fails partway, call it again.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidRequest`](crate::ErrorKind::InvalidRequest) while the value has running
    /// calls or unspent credit, and in the same cases as [`freeze`](Self::freeze).
    pub async fn erase(&self, key: &str, value: impl Display) -> Result<bool, Error> {
        let target = KeyValue::parse(key, &value.to_string())?;
        self.operate(|ledger| ledger.erase(target)).await
    }
}
