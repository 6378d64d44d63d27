//! Groups the calls that could share a budget.

use crate::protocol::{Subject, Unit};

/// The budgets in one unit under one top-level scope. Calls in different groups share no budget.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Group {
    pub(crate) unit: Unit,
    /// `None` if the scope is unknown, or if budgets span scopes.
    widest_scope: Option<Box<str>>,
}

impl Group {
    pub(crate) fn of(subject: &Subject, unit: Unit) -> Self {
        Self { unit, widest_scope: subject.scope_path().split('/').next().map(Into::into) }
    }

    pub(crate) fn any(unit: Unit) -> Self {
        Self { unit, widest_scope: None }
    }

    /// The groups whose unsettled spend can affect a call in this one.
    pub(crate) fn and_any(&self) -> [Self; 2] {
        [self.clone(), Self::any(self.unit)]
    }
}
