//! The columns of the table `history`, which every SQL store has.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::columns::{signed, unit_code};
use crate::ledger::history::{Entry, Kind, RecordedCharge};
use crate::ledger::key::Key;
use crate::ledger::read::Field;
use crate::ledger::rules::Adjustment;
use crate::protocol::Level;

pub(super) const KINDS: [(&str, Kind); 3] =
    [("charge", Kind::Real), ("shadow", Kind::Shadow), ("denied", Kind::ShadowDenied)];

pub(super) fn column(field: &Field) -> &'static str {
    match field {
        Field::Key(Key::Level(level)) => level.name(),
        Field::Key(Key::ActionKind) => "action_kind",
        Field::Key(Key::ActionName) => "action_name",
        Field::Key(Key::Dimension(_)) => "dimensions",
        Field::Model => "model",
    }
}

/// A credit, a change of limit or a reset.
#[cfg(feature = "cli")]
pub(crate) struct Change {
    pub(crate) at_ms: u64,
    pub(crate) kind: String,
    pub(crate) account: crate::ledger::AccountId,
    pub(crate) amount: Option<u64>,
    pub(crate) key: Option<String>,
}

pub(super) struct HistoryRow<'a> {
    pub(super) at_ms: u64,
    pub(super) kind: Cow<'a, str>,
    pub(super) unit: i64,
    pub(super) figures: [Option<i64>; 5],
    pub(super) texts: [Option<Cow<'a, str>>; 11],
    pub(super) dimensions: Option<Cow<'a, BTreeMap<String, String>>>,
}

impl<'a> HistoryRow<'a> {
    /// The names of `figures` and of `texts`.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(super) const FIGURES: [&'static str; 5] =
        ["amount", "charged", "estimate", "tokens_input", "tokens_output"];
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(super) const TEXTS: [&'static str; 11] = [
        "tenant",
        "workspace",
        "app",
        "workflow",
        "agent",
        "toolset",
        "action_kind",
        "action_name",
        "model",
        "account",
        "key",
    ];

    pub(super) fn of(entry: &'a Entry) -> Self {
        let (at_ms, account, adjustment) = match entry {
            Entry::Charge { at_ms, cause, charged } => {
                return Self::of_charge(*at_ms, cause.charge(*charged));
            }
            Entry::Change { at_ms, account, adjustment } => (*at_ms, account, adjustment),
        };
        let (kind, amount, key) = match adjustment {
            Adjustment::Credit { amount, key } => ("credit", Some(*amount), Some(key.into())),
            Adjustment::Limit(limit) => ("limit", *limit, None),
            Adjustment::Overwrite { spent, .. } => ("reset", Some(*spent), None),
        };
        let mut texts: [_; 11] = Default::default();
        (texts[9], texts[10]) = (Some(Cow::from(&*account.path)), key);
        let figures = [amount.map(signed), None, None, None, None];
        Self {
            at_ms,
            kind: kind.into(),
            unit: unit_code(account.unit),
            figures,
            texts,
            dimensions: None,
        }
    }

    fn of_charge(
        at_ms: u64,
        RecordedCharge { call, model, unit, figures }: RecordedCharge<'a>,
    ) -> Self {
        let [tenant, workspace, app, workflow, agent, toolset] =
            Level::ALL.map(|it| call.value(&Key::Level(it)));
        let [kind, name] = [&call.action.kind, &call.action.name].map(|it| Some(it.into()));
        let dimensions = &call.subject.dimensions;
        Self {
            at_ms,
            kind: KINDS
                .iter()
                .find(|known| known.1 == figures.kind)
                .map_or("", |known| known.0)
                .into(),
            unit: unit_code(unit),
            figures: [
                Some(figures.spent),
                Some(figures.charged),
                figures.estimate,
                figures.tokens_input,
                figures.tokens_output,
            ]
            .map(|figure| figure.map(signed)),
            texts: [
                tenant,
                workspace,
                app,
                workflow,
                agent,
                toolset,
                kind,
                name,
                model.map(Into::into),
                None,
                None,
            ],
            dimensions: (!dimensions.is_empty()).then_some(Cow::Borrowed(dimensions)),
        }
    }
}
