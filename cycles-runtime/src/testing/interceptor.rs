//! Sits between clients and the kit's ledger, recording each request and applying scripted faults.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use hyper::header::HeaderMap;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::fault::{Effect, Raw};
use super::log::Log;
use super::{Fault, Operation, Received};
use crate::authority::{
    Answer, Attempt, Authority, Capabilities, Group, Request, ShadowSpend, timed_out, wire,
};
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::ledger::Ledger;
use crate::protocol::trace::Trace;
use crate::protocol::{Action, Balance, ReservationCreateRequest, Subject, Unit};
use crate::random::unique;
use crate::sync::lock;

pub(super) type Rule = Arc<dyn Fn(&Received) -> Option<Fault> + Send + Sync>;

pub(super) struct Interceptor {
    pub(super) ledger: Ledger,
    pub(super) executor: Executor,
    pub(super) log: watch::Sender<Log>,
    pub(super) script: Mutex<HashMap<Operation, VecDeque<Fault>>>,
    pub(super) rule: Mutex<Option<Rule>>,
}

/// One request on its way through.
pub(super) struct Intercepted {
    request: Request,
    attempt: Attempt,
    effect: Option<Effect>,
    /// The request's index in the log.
    place: usize,
}

pub(super) struct Played {
    pub(super) raw: Raw,
    /// The same reply, unless a fault has changed it.
    answer: Option<Answer>,
}

pub(super) fn error_json(error: &Error, trace: Trace) -> (u16, Value) {
    (error.kind().http_status(), json!(error.to_response(unique(), trace.id())))
}

impl Raw {
    pub(super) fn json((status, body): (u16, Value)) -> Self {
        let headers = vec![("content-type".to_owned(), "application/json".to_owned())];
        Self { status, headers, body: body.to_string().into() }
    }

    pub(super) fn header_map(&self) -> HeaderMap {
        let valid =
            |(name, value): &(String, String)| Some((name.parse().ok()?, value.parse().ok()?));
        self.headers.iter().filter_map(valid).collect()
    }
}

impl Interceptor {
    pub(super) fn receive(
        &self,
        request: Request,
        attempt: Attempt,
        received: Received,
    ) -> Intercepted {
        let scripted =
            lock(&self.script).get_mut(&received.operation).and_then(VecDeque::pop_front);
        let rule = lock(&self.rule).clone();
        let effect = scripted.or_else(|| rule?(&received)).map(|fault| fault.0);
        let mut place = 0;
        self.log.send_modify(|log| {
            place = log.requests.len();
            log.requests.push(received);
        });
        Intercepted { request, attempt, effect, place }
    }

    /// Returns `None` for a broken connection.
    pub(super) async fn play(&self, intercepted: Intercepted) -> Option<Played> {
        let Intercepted { request, attempt, effect, place } = intercepted;
        let outcome = self.act(&request, attempt, effect.as_ref()).await?;
        let reply = serde_json::from_slice(&outcome.raw.body).unwrap_or_default();
        self.log.send_modify(|log| log.requests[place].reply = Some((outcome.raw.status, reply)));
        match effect {
            Some(Effect::LoseReply) => return None,
            Some(Effect::HoldReply(gate)) => gate.passed().await,
            _ => {}
        }
        Some(outcome)
    }

    async fn act(
        &self,
        request: &Request,
        attempt: Attempt,
        effect: Option<&Effect>,
    ) -> Option<Played> {
        let trace = attempt.trace;
        let changed = |raw| Some(Played { raw, answer: None });
        match effect {
            Some(Effect::LoseRequest) => return None,
            Some(Effect::Reply(raw)) => return changed(raw.clone()),
            Some(Effect::Deny(kind)) => return changed(Raw::json(denial(request, *kind, trace))),
            Some(Effect::Delay(delay)) => tokio::time::sleep(*delay).await,
            Some(Effect::HoldRequest(gate)) => gate.passed().await,
            _ => {}
        }
        let answer = self.ledger.send(request.clone(), attempt).await;
        let (status, mut body) = match &answer {
            Ok(reply) => {
                self.log.send_modify(|log| log.note(request, &reply.body).unwrap_or_default());
                (wire::success_status(request), json!(reply.body))
            }
            Err(error) => error_json(error, trace),
        };
        body.get_mut("balances")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(fit_javascript);
        if let Some(Effect::Edit(edit)) = effect {
            edit(&mut body);
            return changed(Raw::json((status, body)));
        }
        Some(Played { raw: Raw::json((status, body)), answer: Some(answer) })
    }
}

/// Shows an unlimited budget as the largest one whose numbers JavaScript can read.
fn fit_javascript(balance: &mut Value) {
    const EXCESS: i64 = i64::MAX - ((1 << 53) - 1);
    if balance["allocated"]["amount"] == i64::MAX {
        for field in ["allocated", "remaining"] {
            let amount = &mut balance[field]["amount"];
            *amount = amount.as_i64().map(|amount| amount.saturating_sub(EXCESS)).into();
        }
    }
}

/// Builds a denial: a `DENY` decision for a dry run or a decide request, and an error otherwise.
fn denial(request: &Request, kind: ErrorKind, trace: Trace) -> (u16, Value) {
    let error = Error::new(kind, "refused by the test's script");
    let asks_only = match request {
        Request::Reserve(body) => body.dry_run,
        other => matches!(other, Request::Decide(_)),
    };
    if kind == ErrorKind::Denied || (asks_only && error.is_ceiling()) {
        (200, json!({ "decision": "DENY", "reason_code": kind.reason(), "affected_scopes": [] }))
    } else {
        error_json(&error, trace)
    }
}

/// The in-process route from a client to the interceptor.
pub(super) struct Direct(pub(super) Arc<Interceptor>);

impl Authority for Direct {
    fn send(&self, request: Request, attempt: Attempt) -> BoxFuture<'_, Answer> {
        Box::pin(async move {
            let encoded = wire::encode(&request)?;
            let received =
                Received::new(&request, encoded.target, &encoded.body.unwrap_or_default());
            let timeout = attempt.timeout;
            let intercepted = self.0.receive(request.clone(), attempt, received);
            let waits = matches!(
                intercepted.effect,
                Some(Effect::Delay(_) | Effect::HoldRequest(_) | Effect::HoldReply(_))
            );
            let outcome = if waits {
                // Like a server, the ledger still acts after the client has stopped waiting.
                let (interceptor, executor) = (Arc::clone(&self.0), &self.0.executor);
                let played = executor.spawn(async move { interceptor.play(intercepted).await });
                let timed = async move { tokio::time::timeout(timeout, played).await };
                executor.spawn(timed).await?.map_err(|_| timed_out(timeout))??
            } else {
                self.0.play(intercepted).await
            };
            let lost =
                || Error::new(ErrorKind::Unreachable, "the test's script broke the connection");
            let Played { raw, answer } = outcome.ok_or_else(lost)?;
            answer.unwrap_or_else(|| {
                wire::decode(&request, wire::reply_info(raw.status, &raw.header_map()), &raw.body)
            })
        })
    }

    fn capabilities(&self) -> Capabilities {
        self.0.ledger.capabilities()
    }

    fn charges_in_full(&self) -> bool {
        self.0.ledger.charges_in_full()
    }

    fn charges_on_expiry(&self) -> bool {
        self.0.ledger.charges_on_expiry()
    }

    fn group(&self, subject: &Subject, unit: Unit) -> Group {
        self.0.ledger.group(subject, unit)
    }

    fn accounts(&self, subject: &Subject, action: &Action, unit: Unit) -> Vec<Arc<str>> {
        self.0.ledger.accounts(subject, action, unit)
    }

    fn require_budget(&self, call: &ReservationCreateRequest) -> Result<(), Error> {
        self.0.ledger.require_budget(call)
    }

    fn balances_of(
        &self,
        call: Arc<ReservationCreateRequest>,
        attempt: Attempt,
    ) -> BoxFuture<'_, Result<Vec<Balance>, Error>> {
        self.0.ledger.balances_of(call, attempt)
    }

    fn record_shadow(
        &self,
        spend: ShadowSpend,
        attempt: Attempt,
    ) -> Option<BoxFuture<'_, Result<(), Error>>> {
        self.0.ledger.record_shadow(spend, attempt)
    }

    fn note_tokens(&self, call: &ReservationCreateRequest) {
        self.0.ledger.note_tokens(call);
    }
}
