//! Collects a call's options into a request.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::outcome::Terms;
use super::{Call, Charge, Host, Quantity, SubjectValue};
use crate::error::Error;
use crate::protocol::{
    Action, Amount, OveragePolicy, ReservationCreateRequest, Subject, Unit, limits,
};
use crate::settlement::Settle;
use crate::time::millis;
use crate::waiting::Demand;

/// Boxed, so that the future of an annotated function holds one pointer.
#[doc(hidden)]
#[derive(Clone)]
pub struct Spec(pub(crate) Box<Draft>);

#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) request: ReservationCreateRequest,
    pub(super) host: Option<Arc<dyn Host>>,
    pub(crate) terms: Terms,
    /// How long the call waits while it is busy. `None` uses the client's setting.
    pub(crate) wait: Option<Duration>,
    pub(super) settle: Settle,
    pub(crate) shadow: bool,
    pub(crate) leniency: Leniency,
    pub(super) role: Role,
    /// The first value that could not be used.
    pub(crate) problem: Option<Error>,
}

/// What a reservation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Call,
    /// An addition to a running call's hold. It does not count as a call.
    Growth,
}

/// What a call may do when its full estimate does not fit the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "meter"), expect(dead_code))]
pub(crate) enum Leniency {
    None,
    /// The call can run with a hold as small as `least`, but its output is then shortened.
    Shortens {
        least: u64,
    },
    /// The call runs unchanged with a hold as small as `least`.
    HoldsLess {
        least: u64,
    },
    /// The call costs nothing, so it runs anyway.
    Free,
}

impl Leniency {
    pub(crate) fn shortens(self) -> bool {
        matches!(self, Self::Shortens { .. })
    }

    pub(crate) fn demand(self, wanted: u64, can_wait: bool) -> Demand {
        let least = match self {
            Self::Shortens { least } | Self::HoldsLess { least } => least.min(wanted),
            Self::None | Self::Free => wanted,
        };
        Demand { wanted, least, prefers_waiting: can_wait && self.shortens() }
    }
}

fn text(value: &(impl SubjectValue + ?Sized)) -> Option<String> {
    value.subject_value().map(Cow::into_owned)
}

macro_rules! levels {
    ($($name:ident),*) => {$(
        pub fn $name(&mut self, value: &(impl SubjectValue + ?Sized)) {
            self.0.request.subject.$name = text(value);
        }
    )*};
}

#[doc(hidden)]
impl Spec {
    #[must_use]
    pub fn new(name: &str, unit: Unit) -> Self {
        let action = Action::new("unknown", name);
        let mut request =
            ReservationCreateRequest::new(Subject::new(), action, Amount::new(unit, 0));
        request.ttl_ms = Some(limits::DEFAULT_TTL_MS);
        let (terms, settle) = (Terms::default(), Settle::Await);
        Self(Box::new(Draft {
            request,
            host: None,
            terms,
            wait: None,
            settle,
            shadow: false,
            leniency: Leniency::None,
            role: Role::Call,
            problem: None,
        }))
    }

    /// Creates the spec for model requests. The meter fills in the action if it is left empty.
    #[must_use]
    pub fn metered(unit: Unit) -> Self {
        let mut spec = Self::new("", unit);
        spec.0.request.action.kind.clear();
        spec
    }

    /// Creates the spec for holding `more`, with the same options as `call`.
    pub(super) fn growth(call: &Call, more: Quantity) -> Self {
        let (first, mut spec) = (call.request(), Self::new("", call.estimate().unit));
        let Draft { request, shadow, role, .. } = &mut *spec.0;
        (request.subject, request.action) = (first.subject.clone(), first.action.clone());
        (request.ttl_ms, request.grace_period_ms) = (first.ttl_ms, first.grace_period_ms);
        (request.overage_policy, request.metadata) = (first.overage_policy, first.metadata.clone());
        request.metadata.extend(call.id().map(|id| ("grows".to_owned(), id.into())));
        (*shadow, *role) = (first.is_shadow, Role::Growth);
        spec.0.wait = call.wait();
        spec.amount("the amount to grow by", more);
        spec
    }

    pub(crate) fn host(&mut self) -> &mut Option<Arc<dyn Host>> {
        &mut self.0.host
    }

    /// Returns `error`, unless this is a shadow call, which only reports it.
    pub(crate) fn tolerate(&mut self, error: Error) -> Result<(), Error> {
        if !self.0.shadow || self.0.request.dry_run {
            return Err(error);
        }
        self.0.problem = Some(error);
        Ok(())
    }

    fn refuse(&mut self, message: &str) {
        self.0.problem.get_or_insert_with(|| Error::invalid(message));
    }

    pub fn estimate(&mut self, quantity: Quantity) {
        self.amount("`estimate`", quantity);
    }

    fn amount(&mut self, what: &str, quantity: Quantity) {
        match quantity.in_unit(self.0.request.estimate.unit) {
            Ok(amount) => self.0.request.estimate.amount = amount,
            Err(problem) => self.refuse(&format!("{what} {problem}")),
        }
    }

    levels!(tenant, workspace, app, workflow, agent, toolset);

    pub fn action_kind(&mut self, value: &(impl SubjectValue + ?Sized)) {
        if let Some(kind) = value.subject_value() {
            str::clone_into(&kind, &mut self.0.request.action.kind);
        }
    }

    pub fn action_name(&mut self, value: &(impl SubjectValue + ?Sized)) {
        if let Some(name) = value.subject_value() {
            str::clone_into(&name, &mut self.0.request.action.name);
        }
    }

    pub fn tag(&mut self, value: &(impl SubjectValue + ?Sized)) {
        self.0.request.action.tags.extend(text(value));
    }

    pub fn dimension(&mut self, key: &str, value: &(impl SubjectValue + ?Sized)) {
        self.0.request.subject.dimensions.extend(text(value).map(|value| (key.to_owned(), value)));
    }

    pub fn metadata(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        match serde_json::to_value(value) {
            Ok(value) => drop(self.0.request.metadata.insert(key.to_owned(), value)),
            Err(cause) => self.refuse(&format!("`metadata.{key}` is not JSON: {cause}")),
        }
    }

    pub fn ttl(&mut self, ttl: Duration) {
        self.0.request.ttl_ms = Some(millis(ttl));
    }

    pub fn grace_period(&mut self, grace: Duration) {
        self.0.request.grace_period_ms = Some(millis(grace));
    }

    pub fn wait(&mut self, wait: Duration) {
        self.0.wait = Some(wait);
    }

    pub fn overage_policy(&mut self, policy: OveragePolicy) {
        self.0.request.overage_policy = Some(policy);
    }

    pub fn on_error(&mut self, charge: Charge) {
        self.0.terms.on_error = charge;
    }

    pub fn on_cancel(&mut self, charge: Charge) {
        self.0.terms.on_cancel = charge;
    }

    pub fn settle(&mut self, settle: Settle) {
        self.0.settle = settle;
    }

    pub fn dry_run(&mut self, dry_run: bool) {
        self.0.request.dry_run = dry_run;
    }

    pub fn shadow(&mut self) {
        self.0.shadow = true;
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.request.fmt(f)
    }
}
