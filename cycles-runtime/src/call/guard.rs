//! Manual reserve and commit, for work that is not a single function.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::context::{Context, Scoped};
use super::{
    AmountValue, Call, Charge, End, Hold, Host, Quantity, Settling, Spec, SubjectValue, begin,
};
use crate::error::Error;
use crate::protocol::{Amount, OveragePolicy};
use crate::settlement::Settle;

/// Configures a reservation. Create one with [`Client::reserve`](crate::Client::reserve), and await
/// it to get a [`Guard`].
///
/// Each method sets an option of [`#[cycles]`](macro@crate::cycles).
#[must_use = "nothing is reserved until this is awaited"]
pub struct ReserveBuilder {
    host: Arc<dyn Host>,
    spec: Spec,
}

macro_rules! texts {
    ($($option:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $option(self, value: impl SubjectValue) -> Self {
            self.with(|spec| spec.$option(&value))
        }
    )*};
}

impl ReserveBuilder {
    pub(crate) fn new(host: Arc<dyn Host>, estimate: Amount) -> Self {
        let spec = Spec::new("unknown", estimate.unit);
        Self { host, spec }.with(|spec| spec.estimate(Quantity::of(&estimate)))
    }

    fn with(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        change(&mut self.spec);
        self
    }

    texts! {
        tenant "Charges this tenant.",
        workspace "Charges this workspace.",
        app "Charges this app.",
        workflow "Charges this workflow.",
        agent "Charges this agent.",
        toolset "Charges this toolset.",
        action_kind "Sets the action's kind, which is `unknown` otherwise.",
        action_name "Sets the action's name, which is `unknown` otherwise.",
        tag "Adds one of the `action_tags`.",
    }

    /// Adds one of the subject's `dimensions`.
    pub fn dimension(self, key: &str, value: impl SubjectValue) -> Self {
        self.with(|spec| spec.dimension(key, &value))
    }

    /// Adds an entry to the metadata of the reserve and commit requests.
    pub fn metadata(self, key: &str, value: impl Serialize) -> Self {
        self.with(|spec| spec.metadata(key, &value))
    }

    /// Sets how long the hold lasts between heartbeats.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|spec| spec.ttl(ttl))
    }

    /// Sets how long after the hold expires a commit is still accepted.
    pub fn grace_period(self, grace: Duration) -> Self {
        self.with(|spec| spec.grace_period(grace))
    }

    /// Sets how long the call waits for other calls' holds to end while it
    /// [is busy](Error::is_busy).
    pub fn wait(self, wait: Duration) -> Self {
        self.with(|spec| spec.wait(wait))
    }

    /// Sets what happens when the actual cost exceeds the estimate.
    pub fn overage_policy(self, policy: OveragePolicy) -> Self {
        self.with(|spec| spec.overage_policy(policy))
    }

    /// Sets the charge for a guard that [fails](Guard::fail), or is dropped during a panic.
    pub fn on_error(self, charge: Charge) -> Self {
        self.with(|spec| spec.on_error(charge))
    }

    /// Sets the charge for a guard that is dropped for any reason other than a panic.
    pub fn on_cancel(self, charge: Charge) -> Self {
        self.with(|spec| spec.on_cancel(charge))
    }

    /// Sets what awaiting the commit waits for.
    pub fn settle(self, settle: Settle) -> Self {
        self.with(|spec| spec.settle(settle))
    }

    /// Makes this a shadow call: it is checked with a dry run and the result is reported, but it
    /// always gets a guard and is never charged.
    pub fn shadow(self) -> Self {
        self.with(Spec::shadow)
    }
}

impl IntoFuture for ReserveBuilder {
    type Output = Result<Guard, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { begin(self.spec, self.host, Context::current()).await.map(Guard) })
    }
}

impl fmt::Debug for ReserveBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReserveBuilder").field(&self.spec).finish()
    }
}

/// A hold on a budget, kept alive until it is committed, released or dropped.
///
/// Dropping the guard cancels the call. By default, any recorded spend is committed; if there is
/// none, the hold is released.
#[must_use = "dropping a guard ends its hold; call `commit` or `release` when the work is done"]
#[derive(Debug)]
pub struct Guard(Hold);

impl Guard {
    /// Returns the call's handle, for reading its id, caps and balances, and for recording its
    /// spend, metrics and metadata.
    #[must_use]
    pub fn call(&self) -> &Call {
        self.0.call()
    }

    /// Makes this the [`current`](crate::current) call inside `future`.
    pub fn scope<F: IntoFuture>(&self, future: F) -> Scoped<F::IntoFuture> {
        self.call().context().carry_into(future.into_future())
    }

    /// Charges `actual`. If `actual` is unknown, charges the recorded spend, or the estimate if no
    /// spend was recorded.
    ///
    /// This method returns no error. An unconfirmed commit is retried, and a refused commit is
    /// reported as an [`Occurrence`](crate::Occurrence).
    pub fn commit(mut self, actual: impl AmountValue) -> Settling {
        self.0.actual(|| Quantity::of(&actual));
        self.0.end(End::Success)
    }

    /// Marks that a provider has started streaming, and therefore billing. From then on, a guard
    /// that is dropped or fails with no recorded spend is charged its estimate.
    pub fn streaming(mut self) -> Self {
        self.0.streaming();
        self
    }

    /// Ends the call as failed. [`on_error`](ReserveBuilder::on_error) determines the charge.
    #[expect(clippy::must_use_candidate, reason = "the settlement goes on if this is dropped")]
    pub fn fail(mut self) -> Settling {
        self.0.end(End::Error)
    }

    /// Releases the hold. If spend was recorded, commits that spend instead.
    #[expect(clippy::must_use_candidate, reason = "the release goes on if this is dropped")]
    pub fn release(mut self) -> Settling {
        self.0.end(End::Released)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.end(End::Panic);
        }
    }
}
