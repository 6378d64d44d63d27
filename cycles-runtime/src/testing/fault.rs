//! Faults that a test can inject into one request.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::error::ErrorKind;
use crate::protocol::Caps;

/// Holds requests or replies back until the test opens it.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    /// Creates a closed gate.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens the gate for everything that is waiting now or arrives later.
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub(super) async fn passed(&self) {
        drop(self.0.subscribe().wait_for(|open| *open).await);
    }
}

/// A reply as HTTP would carry it.
#[derive(Clone, Debug)]
pub(super) struct Raw {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Vec<u8>,
}

#[derive(Clone)]
pub(super) enum Effect {
    Deny(ErrorKind),
    LoseRequest,
    LoseReply,
    Delay(Duration),
    HoldRequest(Gate),
    HoldReply(Gate),
    Reply(Raw),
    Edit(Arc<dyn Fn(&mut Value) + Send + Sync>),
}

/// A fault to inject into one request; see [`TestKit::script`](super::TestKit::script).
#[derive(Clone)]
pub struct Fault(pub(super) Effect);

impl Fault {
    /// Refuses the request with `kind`, without changing the ledger. A reserve that gets
    /// [`InternalError`](ErrorKind::InternalError) is retried once, as after a lost request.
    ///
    /// # Panics
    ///
    /// Panics if `kind` is not an error that a ledger or server can return, which fails the test.
    #[must_use]
    #[track_caller]
    pub fn deny(kind: ErrorKind) -> Self {
        assert!(
            kind.code().is_some() || kind == ErrorKind::Denied,
            "no ledger or server returns {kind:?}; for an outage, `intercept` with \
             `Fault::lose_request`, and for a bare error use `Error::from_kind`"
        );
        Self(Effect::Deny(kind))
    }

    /// Adds `caps` to a reply that allows the call.
    #[must_use]
    pub fn caps(caps: Caps) -> Self {
        Self::edit_reply(move |reply| {
            if reply["decision"].as_str().is_some_and(|decision| decision.starts_with("ALLOW")) {
                reply["decision"] = json!("ALLOW_WITH_CAPS");
                reply["caps"] = json!(caps);
            }
        })
    }

    /// Breaks the connection before the ledger sees the request.
    #[must_use]
    pub fn lose_request() -> Self {
        Self(Effect::LoseRequest)
    }

    /// Breaks the connection after the ledger has acted.
    #[must_use]
    pub fn lose_reply() -> Self {
        Self(Effect::LoseReply)
    }

    /// Lets the ledger see the request only after `delay`.
    #[must_use]
    pub fn delay(delay: Duration) -> Self {
        Self(Effect::Delay(delay))
    }

    /// Never answers.
    #[must_use]
    pub fn hang() -> Self {
        Self::hold_request(&Gate::new())
    }

    /// Lets the ledger see the request only once `gate` is open.
    #[must_use]
    pub fn hold_request(gate: &Gate) -> Self {
        Self(Effect::HoldRequest(gate.clone()))
    }

    /// Lets the ledger act, and sends its reply only once `gate` is open.
    #[must_use]
    pub fn hold_reply(gate: &Gate) -> Self {
        Self(Effect::HoldReply(gate.clone()))
    }

    /// Replies with status 429 and a `Retry-After` of `seconds`.
    #[must_use]
    pub fn throttle(seconds: u64) -> Self {
        let body =
            json!({ "error": "LIMIT_EXCEEDED", "message": "slow down", "request_id": "scripted" });
        Self::reply(429, &[("retry-after", &seconds.to_string())], body.to_string())
    }

    /// Replies with exactly this status, headers and body, without changing the ledger.
    pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self(Effect::Reply(Raw { status, headers, body: body.into() }))
    }

    /// Lets the ledger act, and changes the JSON of its reply.
    pub fn edit_reply(edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        Self(Effect::Edit(Arc::new(edit)))
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fault").finish_non_exhaustive()
    }
}
