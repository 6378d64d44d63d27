//! Queries for listing reservations and balances.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ReservationStatus;

/// What a list of reservations is ordered by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SortBy {
    /// The id.
    ReservationId,
    /// The subject's tenant.
    Tenant,
    /// The narrowest scope.
    ScopePath,
    /// The status.
    Status,
    /// The estimate.
    Reserved,
    /// The time of creation. This is the default.
    CreatedAtMs,
    /// The time of expiry.
    ExpiresAtMs,
}

/// Which end of a list comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SortDirection {
    /// Ascending order.
    Asc,
    /// Descending order. This is the default.
    Desc,
}

/// A field that a list leaves out unless asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Include {
    /// The reserve request's metadata.
    Metadata,
    /// The commit's metadata.
    CommittedMetadata,
    /// References to evidence.
    Evidence,
}

/// Filters for listing reservations. A row must match every filter that is set. Time bounds are
/// inclusive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReservationQuery {
    /// Created with this key.
    pub idempotency_key: Option<String>,
    /// In this state.
    pub status: Option<ReservationStatus>,
    /// For this tenant.
    pub tenant: Option<String>,
    /// For this workspace.
    pub workspace: Option<String>,
    /// For this app.
    pub app: Option<String>,
    /// For this workflow.
    pub workflow: Option<String>,
    /// For this agent.
    pub agent: Option<String>,
    /// For this toolset.
    pub toolset: Option<String>,
    /// Created at or after this time.
    #[serde(with = "instant")]
    pub from: Option<SystemTime>,
    /// Created at or before this time.
    #[serde(with = "instant")]
    pub to: Option<SystemTime>,
    /// Expiring at or after this time.
    #[serde(with = "instant")]
    pub expires_from: Option<SystemTime>,
    /// Expiring at or before this time.
    #[serde(with = "instant")]
    pub expires_to: Option<SystemTime>,
    /// Committed or released at or after this time.
    #[serde(with = "instant")]
    pub finalized_from: Option<SystemTime>,
    /// Committed or released at or before this time.
    #[serde(with = "instant")]
    pub finalized_to: Option<SystemTime>,
    /// The field to sort by.
    pub sort_by: Option<SortBy>,
    /// The sort direction.
    pub sort_dir: Option<SortDirection>,
    /// Optional fields to fill in.
    #[serde(with = "commas", skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<Include>,
    /// The number of rows in a page, from 1 to 200. The default is 50.
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
}

/// Filters for listing balances. At least one level must be set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BalanceQuery {
    /// Scopes with this tenant.
    pub tenant: Option<String>,
    /// Scopes with this workspace.
    pub workspace: Option<String>,
    /// Scopes with this app.
    pub app: Option<String>,
    /// Scopes with this workflow.
    pub workflow: Option<String>,
    /// Scopes with this agent.
    pub agent: Option<String>,
    /// Scopes with this toolset.
    pub toolset: Option<String>,
    /// Whether to include narrower scopes. The reference server and the embedded ledger always do.
    pub include_children: Option<bool>,
    /// The number of rows in a page, from 1 to 200. The default is 50.
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous page.
    pub cursor: Option<String>,
}

impl From<super::Subject> for BalanceQuery {
    fn from(subject: super::Subject) -> Self {
        let super::Subject { tenant, workspace, app, workflow, agent, toolset, .. } = subject;
        Self { tenant, workspace, app, workflow, agent, toolset, ..Self::default() }
    }
}

/// ISO 8601, where blank means absent.
mod instant {
    use std::time::SystemTime;

    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    #[expect(clippy::ref_option, reason = "serde passes the field by reference")]
    pub(super) fn serialize<S: Serializer>(
        time: &Option<SystemTime>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let time = time.map(Timestamp::try_from).transpose().map_err(ser::Error::custom)?;
        time.map(|time| time.to_string()).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<SystemTime>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?.filter(|t| !t.trim().is_empty());
        let time = text.map(|text| text.parse::<Timestamp>().and_then(SystemTime::try_from));
        time.transpose().map_err(de::Error::custom)
    }
}

/// A comma-separated list, where unknown words are skipped.
mod commas {
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_json::{Value, json};

    use super::Include;

    pub(super) fn serialize<S: Serializer>(
        fields: &[Include],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let words: Vec<Value> = fields.iter().map(|field| json!(field)).collect();
        let words: Vec<&str> = words.iter().filter_map(Value::as_str).collect();
        serializer.serialize_str(&words.join(","))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Include>, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(text.split(',').filter_map(|w| Include::deserialize(json!(w.trim())).ok()).collect())
    }
}
