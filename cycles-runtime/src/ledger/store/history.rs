//! The columns of the table `history`, which every SQL store has.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::columns::{failed, signed, to_json, unit_code, unit_of};
use crate::error::Error;
use crate::ledger::history::{
    Change, ChangeKind, Entry, EntryId, Fact, Figures, Kind, OwnedLabels, Place, RecordedCharge,
    Refund, Warning,
};
use crate::ledger::key::Key;
use crate::ledger::period::DAY_MS;
use crate::ledger::read::Field;
use crate::ledger::rows::{AccountId, Share, Times};
use crate::protocol::{Action, Level, Subject, is_default};

pub(super) const KINDS: [(&str, Kind); 3] =
    [("charge", Kind::Real), ("shadow", Kind::Shadow), ("denied", Kind::ShadowDenied)];
const REFUND: &str = "refund";
const WARNING: &str = "warning";
/// The prefix of the generated id for a row that has none, such as one that version 0.1.0 wrote.
const UNNAMED: &str = "row_";

pub(super) fn column(field: &Field) -> &'static str {
    match field {
        Field::Key(Key::Level(level)) => level.name(),
        Field::Key(Key::ActionKind) => "action_kind",
        Field::Key(Key::ActionName) => "action_name",
        Field::Key(Key::Dimension(_)) => "dimensions",
        Field::Model => "model",
        Field::Provider => "provider",
    }
}

/// Returns the id of an entry, given the columns `id`, `at_ms` and `seq`.
pub(super) fn entry_id(id: Option<&str>, at_ms: u64, seq: u64) -> EntryId {
    id.map_or_else(|| format!("{UNNAMED}{at_ms:x}_{seq:x}").into(), Into::into)
}

/// Returns the `at_ms` and `seq` of the row that `id` was generated from, if it is such an id.
pub(super) fn unnamed_row(id: &str) -> Option<(i64, i64)> {
    let (at_ms, seq) = id.strip_prefix(UNNAMED)?.split_once('_')?;
    i64::from_str_radix(at_ms, 16).ok().zip(i64::from_str_radix(seq, 16).ok())
}

/// Returns the position up to which the feed may be pruned, given the positions and times of its
/// oldest entries.
///
/// Entries are pruned in feed order, so that the rest has no gap. An entry that was dated by a
/// clock far ahead does not prevent the others from being pruned.
pub(super) fn forgettable(oldest: &[(u64, u64)], before_ms: u64, times: Times) -> Option<u64> {
    let kept = before_ms..times.seen_ms.saturating_add(DAY_MS);
    let going = oldest.iter().take_while(|(_, at_ms)| !kept.contains(at_ms));
    going.filter(|(_, at_ms)| *at_ms < before_ms).last().map(|(position, _)| *position)
}

/// The fields that no query inspects, stored as JSON in the column `detail`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Detail {
    #[serde(skip_serializing_if = "is_default")]
    shares: Option<Arc<[Share]>>,
    /// For a refund, the id of its charge.
    #[serde(skip_serializing_if = "is_default")]
    charge_id: EntryId,
    #[serde(skip_serializing_if = "is_default")]
    is_correction: bool,
    /// The time of a refund's charge, an anchor, or the expiry time of a credit.
    #[serde(skip_serializing_if = "is_default")]
    time_ms: Option<u64>,
    /// For a warning, the account's path. It cannot use the `account` column, since version 0.1.0
    /// treats any row with an `account` as a change.
    #[serde(skip_serializing_if = "is_default")]
    path: Arc<str>,
    #[serde(skip_serializing_if = "is_default")]
    percent: u8,
    #[serde(skip_serializing_if = "is_default")]
    limit: u64,
}

#[derive(Default)]
pub(super) struct HistoryRow<'a> {
    pub(super) at_ms: u64,
    pub(super) kind: &'a str,
    pub(super) unit: i64,
    /// In the order of [`FIGURES`].
    pub(super) figures: [Option<i64>; 9],
    /// In the order of [`TEXTS`].
    pub(super) texts: [Option<Cow<'a, str>>; 14],
    pub(super) dimensions: Option<Cow<'a, BTreeMap<String, String>>>,
}

pub(super) const FIGURES: [&str; 9] = [
    "amount",
    "charged",
    "estimate",
    "tokens_input",
    "tokens_output",
    "tokens_cache_read",
    "tokens_cache_write",
    "estimated",
    "refunded",
];
pub(super) const TEXTS: [&str; 14] = [
    "tenant",
    "workspace",
    "app",
    "workflow",
    "agent",
    "toolset",
    "action_kind",
    "action_name",
    "model",
    "provider",
    "account",
    "key",
    "id",
    "detail",
];

/// Reads a charge's columns, in the order of [`FIGURES`].
pub(super) fn figures_of(kind: Kind, columns: [Option<i64>; 9]) -> Figures {
    let [spent, charged, estimate, input, output, cache_read, cache_write, estimated, refunded] =
        columns.map(|column| column.map(i64::unsigned_abs));
    Figures {
        kind,
        spent: spent.unwrap_or(0),
        charged: charged.unwrap_or(0),
        estimate,
        tokens_input: input,
        tokens_output: output,
        tokens_cache_read: cache_read,
        tokens_cache_write: cache_write,
        is_estimate: estimated.is_some(),
        is_refunded: refunded.is_some(),
    }
}

fn figure_columns(figures: &Figures) -> [Option<i64>; 9] {
    let columns = [
        Some(figures.spent),
        Some(figures.charged),
        figures.estimate,
        figures.tokens_input,
        figures.tokens_output,
        figures.tokens_cache_read,
        figures.tokens_cache_write,
        figures.is_estimate.then_some(1),
        figures.is_refunded.then_some(1),
    ];
    columns.map(|column| column.map(signed))
}

impl<'a> HistoryRow<'a> {
    pub(super) fn of(entry: &'a Entry) -> Result<Self, Error> {
        let (mut row, mut detail) = (Self::default(), Detail::default());
        match &entry.fact {
            Fact::Charge(charge) => {
                row = Self::of_charge(charge);
                detail.shares.clone_from(&charge.shares);
            }
            Fact::Refund(refund) => {
                row = Self { kind: REFUND, ..Self::of_charge(&refund.charge) };
                detail.charge_id = Arc::clone(&refund.charge_id);
                detail.time_ms = Some(refund.charged_ms);
                detail.is_correction = refund.is_correction;
            }
            Fact::Warning(warning) => {
                (row.kind, row.unit) = (WARNING, unit_code(warning.account.unit));
                row.figures[0] = Some(signed(warning.spent));
                detail.path = Arc::clone(&warning.account.path);
                (detail.percent, detail.limit) = (warning.percent, warning.limit);
            }
            Fact::Change(change) => {
                (row.kind, row.unit) = (change.kind.name(), unit_code(change.account.unit));
                row.figures[0] = change.amount.map(signed);
                let [.., account, key, _, _] = &mut row.texts;
                *account = Some(Cow::Borrowed(&*change.account.path));
                *key = change.key.as_deref().map(Cow::Borrowed);
                detail.time_ms = change.time_ms;
            }
        }
        let [.., id, detail_json] = &mut row.texts;
        *id = entry.is_in_feed().then_some(Cow::Borrowed(&*entry.id));
        *detail_json =
            (!is_default(&detail)).then(|| to_json(&detail)).transpose()?.map(Cow::Owned);
        Ok(Self { at_ms: entry.at_ms, ..row })
    }

    fn of_charge(RecordedCharge { labels, unit, figures, .. }: &'a RecordedCharge) -> Self {
        let (call, mut texts) = (labels.call(), <[_; 14]>::default());
        let levels = Level::ALL.into_iter().map(|level| call.value(&Key::Level(level)));
        let others =
            [Some(&*call.action.kind), Some(&call.action.name), labels.model(), labels.provider()];
        for (text, value) in
            texts.iter_mut().zip(levels.chain(others.map(|it| it.map(Cow::Borrowed))))
        {
            *text = value;
        }
        let dimensions = &call.subject.dimensions;
        Self {
            at_ms: 0,
            kind: KINDS.iter().find(|known| known.1 == figures.kind).map_or("", |known| known.0),
            unit: unit_code(*unit),
            figures: figure_columns(figures),
            texts,
            dimensions: (!dimensions.is_empty()).then_some(Cow::Borrowed(dimensions)),
        }
    }

    pub(super) fn into_entry(self, place: Place) -> Result<Entry, Error> {
        let Self { at_ms, kind, unit, figures, texts, dimensions } = self;
        let [levels @ .., action_kind, action_name, model, provider, account, key, id, detail] =
            texts.map(|text| text.map(Cow::into_owned));
        let detail: Detail =
            serde_json::from_str(detail.as_deref().unwrap_or("{}")).map_err(failed)?;
        let (unit, amount) = (unit_of(unit), figures[0].map(i64::unsigned_abs));
        let charge = |kind: Kind| {
            let [tenant, workspace, app, workflow, agent, toolset] = levels;
            let dimensions = dimensions.map(Cow::into_owned).unwrap_or_default();
            let subject = Subject { tenant, workspace, app, workflow, agent, toolset, dimensions };
            let action =
                Action::new(action_kind.unwrap_or_default(), action_name.unwrap_or_default());
            let labels = OwnedLabels { subject, action, model, provider }.into();
            RecordedCharge {
                labels,
                unit,
                figures: figures_of(kind, figures),
                shares: detail.shares,
            }
        };
        let fact = if let Some(&(_, kind)) = KINDS.iter().find(|known| known.0 == kind) {
            Fact::Charge(charge(kind))
        } else if kind == REFUND {
            Fact::Refund(Box::new(Refund {
                charge_id: detail.charge_id,
                charged_ms: detail.time_ms.unwrap_or(at_ms),
                charge: charge(Kind::Real),
                is_correction: detail.is_correction,
            }))
        } else if kind == WARNING {
            let account = AccountId { path: detail.path, unit };
            let (percent, spent, limit) = (detail.percent, amount.unwrap_or(0), detail.limit);
            Fact::Warning(Box::new(Warning { account, percent, spent, limit }))
        } else {
            let known = ChangeKind::NAMES.iter().find(|known| known.0 == kind);
            let kind =
                known.ok_or_else(|| failed("its history has an entry of an unknown kind"))?.1;
            let account = AccountId { path: account.unwrap_or_default().into(), unit };
            Fact::Change(Box::new(Change { kind, account, amount, key, time_ms: detail.time_ms }))
        };
        Ok(Entry { id: entry_id(id.as_deref(), at_ms, place.seq), at_ms, fact, place })
    }
}
