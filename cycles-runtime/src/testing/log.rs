//! The kit's log of each request, and of what the ledger did.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::authority::{Request, Response};
use crate::protocol::{Action, Amount, Metadata, Metrics, Subject};

/// One of the protocol's operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// `POST /v1/decide`
    Decide,
    /// `POST /v1/reservations`
    Reserve,
    /// `POST /v1/reservations/{id}/commit`
    Commit,
    /// `POST /v1/reservations/{id}/release`
    Release,
    /// `POST /v1/reservations/{id}/extend`
    Extend,
    /// `POST /v1/events`
    Event,
    /// `GET /v1/reservations/{id}`
    Get,
    /// `GET /v1/reservations`
    List,
    /// `GET /v1/balances`
    Balances,
    /// `GET /v1/evidence/{id}`
    Evidence,
    /// `GET /v1/.well-known/cycles-jwks.json`
    Jwks,
}

/// A request as the kit received it, regardless of its outcome.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received {
    /// The operation requested.
    pub operation: Operation,
    /// The reservation in its path.
    pub reservation_id: Option<String>,
    /// Its path and query.
    pub target: String,
    /// Its headers, by lower-case name. Only a request to the loopback server has any.
    pub headers: BTreeMap<String, String>,
    /// Its body exactly as sent.
    pub text: String,
    /// Its body, or null.
    pub body: Value,
    /// The status and body of the reply, once there is one.
    pub reply: Option<(u16, Value)>,
}

impl Received {
    pub(super) fn new(request: &Request, target: String, body: &[u8]) -> Self {
        let (operation, id) = match request {
            Request::Decide(_) => (Operation::Decide, None),
            Request::Reserve(_) => (Operation::Reserve, None),
            Request::Commit(id, _) => (Operation::Commit, Some(id)),
            Request::Release(id, _) => (Operation::Release, Some(id)),
            Request::Extend(id, _) => (Operation::Extend, Some(id)),
            Request::Event(_) => (Operation::Event, None),
            Request::Get(id) => (Operation::Get, Some(id)),
            Request::List(_) => (Operation::List, None),
            Request::Balances(_) => (Operation::Balances, None),
            Request::Evidence(_) => (Operation::Evidence, None),
            Request::Jwks => (Operation::Jwks, None),
        };
        Self {
            operation,
            reservation_id: id.map(ToString::to_string),
            target,
            headers: BTreeMap::new(),
            text: String::from_utf8_lossy(body).into_owned(),
            body: serde_json::from_slice(body).unwrap_or_default(),
            reply: None,
        }
    }
}

/// A reservation, charge or release that the ledger made. A repeated request adds no entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The reservation's id, or the event's.
    pub id: String,
    /// The call's subject.
    pub subject: Subject,
    /// The call's action.
    pub action: Action,
    /// The amount.
    pub amount: Amount,
    /// The request's metrics.
    pub metrics: Option<Metrics>,
    /// The request's metadata.
    pub metadata: Metadata,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) requests: Vec<Received>,
    pub(super) reserved: Vec<Entry>,
    pub(super) committed: Vec<Entry>,
    pub(super) released: Vec<Entry>,
    /// Where each reservation is in `reserved`.
    places: HashMap<String, usize>,
    finished: HashSet<String>,
}

impl Log {
    /// Notes what a successful request did.
    pub(super) fn note(&mut self, request: &Request, response: &Response) -> Option<()> {
        let hold = |id: &str| self.reserved.get(*self.places.get(id)?).cloned();
        let (entry, list) = match (request, response) {
            (Request::Reserve(asked), Response::Reserve(answer)) => {
                let id =
                    answer.reservation_id.clone().filter(|id| !self.places.contains_key(id))?;
                self.places.insert(id.clone(), self.reserved.len());
                let (subject, action) = (asked.subject.clone(), asked.action.clone());
                let (amount, metadata) = (asked.estimate, asked.metadata.clone());
                self.reserved.push(Entry { id, subject, action, amount, metrics: None, metadata });
                return Some(());
            }
            (Request::Commit(id, asked), Response::Commit(answer)) => {
                let asked = asked.typed().ok()?;
                let (metrics, metadata) = (asked.metrics.clone(), asked.metadata.clone());
                (
                    Entry { amount: answer.charged, metrics, metadata, ..hold(id)? },
                    &mut self.committed,
                )
            }
            (Request::Event(asked), Response::Event(answer)) => {
                let asked = std::sync::Arc::unwrap_or_clone(asked.typed().ok()?);
                let entry = Entry {
                    id: answer.event_id.clone(),
                    subject: asked.subject,
                    action: asked.action,
                    amount: answer.charged.unwrap_or(asked.actual),
                    metrics: asked.metrics,
                    metadata: asked.metadata,
                };
                (entry, &mut self.committed)
            }
            (Request::Release(id, _), _) => (hold(id)?, &mut self.released),
            _ => return None,
        };
        self.finished.insert(entry.id.clone()).then(|| list.push(entry))
    }
}
