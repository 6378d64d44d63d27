//! A record of one unsettled charge, and the JSON format that the Cycles SDKs share for it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::spend::{Essentials, Reason, event_for};
use crate::authority::{Body, Request, ReservationId};
use crate::protocol::{
    Action, Amount, CommitRequest, EventCreateRequest, Metadata, Metrics, OveragePolicy,
    ReservationCreateRequest, Subject,
};
use crate::time::now_ms;

const VERSION: u64 = 1;

/// The hash of a record's id, which makes a safe file name whatever characters the id contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name(pub(super) [u8; 32]);

impl Name {
    pub(super) fn of(reservation_id: &str) -> Self {
        Self(Sha256::digest(reservation_id).into())
    }

    pub(super) fn file(self) -> String {
        ["v2-", const_hex::Buffer::<32>::new().format(&self.0), ".json"].concat()
    }
}

/// The variants are in the order in which a record changes: from commit to event, never back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RecordMode {
    #[default]
    Commit,
    Event,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) id: ReservationId,
    pub(crate) mode: RecordMode,
    pub(crate) recorded_at_ms: u64,
    pub(crate) not_before_ms: Option<u64>,
    bodies: Bodies,
}

#[derive(Clone, Debug)]
enum Bodies {
    /// The fallback event is derived when it is needed.
    Live {
        reserve: Arc<ReservationCreateRequest>,
        commit: Arc<CommitRequest>,
    },
    Given {
        commit: Option<Body<CommitRequest>>,
        event: Option<Body<EventCreateRequest>>,
    },
}

#[derive(Serialize, Deserialize)]
struct Json<Text, Commit, Event> {
    version: u64,
    reservation_id: Text,
    #[serde(default)]
    base_url: Text,
    #[serde(default)]
    mode: RecordMode,
    commit_body: Option<Commit>,
    event_fallback_body: Option<Event>,
    #[serde(default)]
    recorded_at_ms: u64,
    not_before_ms: Option<u64>,
}

fn stored<T>(name: &str, body: Option<Arc<RawValue>>) -> Result<Option<Body<T>>, String> {
    match body {
        Some(json) if !json.get().starts_with('{') => Err(format!("`{name}` is not an object")),
        body => Ok(body.map(Body::Stored)),
    }
}

impl Record {
    fn new(id: ReservationId, mode: RecordMode, bodies: Bodies) -> Self {
        Self { id, mode, recorded_at_ms: now_ms(), not_before_ms: None, bodies }
    }

    pub(crate) fn commit(
        id: ReservationId,
        reserve: Arc<ReservationCreateRequest>,
        commit: CommitRequest,
    ) -> Self {
        Self::new(id, RecordMode::Commit, Bodies::Live { reserve, commit: Arc::new(commit) })
    }

    /// Creates a record of spend that has no hold. `name` must be unique among records, and `id` is
    /// the call that the spend belongs to.
    pub(crate) fn event(
        name: ReservationId,
        id: &str,
        reserve: &ReservationCreateRequest,
        spend: CommitRequest,
        reason: Reason,
    ) -> Self {
        let event = Some(Body::Typed(Arc::new(event_for(id, reserve, spend, reason))));
        Self::new(name, RecordMode::Event, Bodies::Given { commit: None, event })
    }

    #[cfg(test)]
    pub(crate) fn sample(id: &str) -> Self {
        let (subject, spent) = (Subject::new().tenant("a"), Amount::tokens(1));
        let reserve = ReservationCreateRequest::new(subject, Action::new("a", "a"), spent);
        Self::event(id.into(), id, &reserve, CommitRequest::new(spent), Reason::AfterSettlement)
    }

    fn commit_body(&self) -> Option<Body<CommitRequest>> {
        match &self.bodies {
            Bodies::Live { commit, .. } => Some(Body::Typed(Arc::clone(commit))),
            Bodies::Given { commit, .. } => commit.clone(),
        }
    }

    fn event_body(&self) -> Option<Body<EventCreateRequest>> {
        let (reserve, commit) = match &self.bodies {
            Bodies::Live { reserve, commit } => (reserve, commit),
            Bodies::Given { event, .. } => return event.clone(),
        };
        let event = event_for(&self.id, reserve, (**commit).clone(), Reason::HoldExpired);
        Some(Body::Typed(Arc::new(event)))
    }

    /// Returns the request that settles the record. Another SDK's record may have no fallback
    /// event.
    pub(crate) fn request(&self, mode: RecordMode) -> Option<Request> {
        match mode {
            RecordMode::Commit => Some(Request::Commit(Arc::clone(&self.id), self.commit_body()?)),
            RecordMode::Event => self.event_body().map(Request::Event),
        }
    }

    /// Returns the reservation that the spend belongs to. This differs from `id` for spend that was
    /// reported after its call ended.
    pub(crate) fn reservation_id(&self) -> String {
        let recovered = || match &self.bodies {
            Bodies::Given { commit: None, event } => {
                let event = event.as_ref()?.typed().ok()?;
                Some(event.metadata.get(EventCreateRequest::RECOVERED_ID)?.as_str()?.to_owned())
            }
            _ => None,
        };
        recovered().unwrap_or_else(|| self.id.to_string())
    }

    /// Returns the id that the record's charge is expected to get.
    pub(crate) fn charge_id(&self) -> String {
        let event = (self.mode == RecordMode::Event).then(|| self.event_body()?.typed().ok());
        event.flatten().and_then(|it| it.expected_id()).unwrap_or_else(|| self.id.to_string())
    }

    pub(crate) fn metadata(&self) -> Option<Metadata> {
        match self.commit_body() {
            Some(commit) => Some(commit.typed().ok()?.metadata.clone()),
            None => Some(self.event_body()?.typed().ok()?.metadata.clone()),
        }
    }

    /// Prefers the event, since the commit may have been reduced to the amount of its hold.
    fn essentials(&self) -> Option<Essentials> {
        let of_event = self.event_body().as_ref().and_then(Essentials::of);
        of_event.or_else(|| Essentials::of(&self.commit_body()?))
    }

    /// Returns the amount that was spent.
    pub(crate) fn actual(&self) -> Option<Amount> {
        match &self.bodies {
            Bodies::Live { commit, .. } => Some(commit.actual),
            Bodies::Given { .. } => Some(self.essentials()?.actual),
        }
    }

    /// Returns the subject that is charged. Another SDK's record may not include one.
    pub(crate) fn subject(&self) -> Option<Subject> {
        match &self.bodies {
            Bodies::Live { reserve, .. } => Some(reserve.subject.clone()),
            Bodies::Given { .. } => self.essentials()?.subject,
        }
    }

    pub(crate) fn action(&self) -> Option<Action> {
        match &self.bodies {
            Bodies::Live { reserve, .. } => Some(reserve.action.clone()),
            Bodies::Given { .. } => self.essentials()?.action,
        }
    }

    pub(crate) fn metrics(&self) -> Option<Metrics> {
        match self.commit_body() {
            Some(commit) => commit.typed().ok()?.metrics.clone(),
            None => self.event_body()?.typed().ok()?.metrics.clone(),
        }
    }

    /// Returns the amount that the reservation holds. The shared format does not store this.
    pub(crate) fn held(&self) -> Option<Amount> {
        match &self.bodies {
            Bodies::Live { reserve, .. } => Some(reserve.estimate),
            Bodies::Given { .. } => None,
        }
    }

    fn sending(
        &self,
        commit: Option<Body<CommitRequest>>,
        event: Option<Body<EventCreateRequest>>,
    ) -> Self {
        Self { id: Arc::clone(&self.id), bodies: Bodies::Given { commit, event }, ..*self }
    }

    /// Returns a copy without metrics or metadata, or `None` if the request has neither.
    pub(crate) fn without_labels(&self) -> Option<Self> {
        let commit = self.commit_body().as_ref().and_then(Essentials::of);
        let event = self.event_body().as_ref().and_then(Essentials::of);
        let sent = if self.mode == RecordMode::Commit { &commit } else { &event };
        let had_labels = sent.as_ref()?.had_labels();
        let bare = self.sending(commit.map(Essentials::commit), event.and_then(Essentials::event));
        Some(bare).filter(|bare| had_labels && bare.request(bare.mode).is_some())
    }

    /// Returns a copy that commits only `held`, or `None` if the commit is not above that. The
    /// fallback event keeps the whole spend.
    pub(crate) fn capped_at(&self, held: Amount) -> Option<Self> {
        let mut commit = Arc::unwrap_or_clone(self.commit_body()?.typed().ok()?);
        if commit.actual.unit != held.unit || commit.actual.amount <= held.amount {
            return None;
        }
        // A different request needs a different key, which must be the same in every process.
        commit.idempotency_key = format!("held-{}", const_hex::encode(Name::of(&self.id).0));
        commit
            .metadata
            .insert(CommitRequest::UNCHARGED.into(), (commit.actual.amount - held.amount).into());
        commit.actual = held;
        Some(self.sending(Some(Body::Typed(Arc::new(commit))), self.event_body()))
    }

    /// Returns a copy whose event charges as much as the budget has available, or `None` if the
    /// event already has that policy.
    pub(crate) fn with_allow_if_available(&self) -> Option<Self> {
        let mut event = Arc::unwrap_or_clone(self.event_body()?.typed().ok()?);
        let fits = OveragePolicy::AllowIfAvailable;
        (event.overage_policy.replace(fits) != Some(fits))
            .then(|| self.sending(self.commit_body(), Some(Body::Typed(Arc::new(event)))))
    }

    pub(crate) fn to_json(&self, base_url: &str) -> serde_json::Result<Vec<u8>> {
        let json = Json {
            version: VERSION,
            reservation_id: &*self.id,
            base_url,
            mode: self.mode,
            commit_body: self.commit_body(),
            event_fallback_body: self.event_body(),
            recorded_at_ms: self.recorded_at_ms,
            not_before_ms: self.not_before_ms,
        };
        let mut bytes = Vec::with_capacity(768);
        serde_json::to_writer(&mut bytes, &json).map(|()| bytes)
    }

    /// Parses a record and its server's base URL. The error describes what is wrong with it.
    pub(crate) fn from_json(bytes: &[u8]) -> Result<(Self, String), String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let corrupt = |cause| format!("it is not a journal record ({cause})");
        // An operator may have saved it from an editor that adds a byte order mark.
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Versioned { version } = serde_json::from_slice(bytes).map_err(corrupt)?;
        if version != VERSION {
            return Err(format!("it has version {version}, and this release reads {VERSION}"));
        }
        let json: Json<String, _, _> = serde_json::from_slice(bytes).map_err(corrupt)?;
        let record = Self {
            id: json.reservation_id.into(),
            mode: json.mode,
            recorded_at_ms: json.recorded_at_ms,
            not_before_ms: json.not_before_ms,
            bodies: Bodies::Given {
                commit: stored("commit_body", json.commit_body)?,
                event: stored("event_fallback_body", json.event_fallback_body)?,
            },
        };
        if record.id.is_empty() {
            return Err("its `reservation_id` is empty".to_owned());
        }
        if record.request(record.mode).is_none() {
            return Err("it lacks the body for its mode".to_owned());
        }
        Ok((record, json.base_url))
    }
}
