//! The interface to the budget authority, which keeps the accounts: a server or the embedded
//! ledger.

mod body;
mod capabilities;
mod group;
pub(crate) mod http;
pub(crate) mod wire;

use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use tokio::sync::oneshot;

pub(crate) use body::Body;
pub(crate) use capabilities::{Capabilities, Journaling};
pub(crate) use group::Group;

use crate::error::{Error, ErrorKind};
use crate::protocol::trace::Trace;
use crate::protocol::{
    Action, Amount, Balance, BalanceQuery, BalanceResponse, CommitRequest, CommitResponse,
    DecisionRequest, DecisionResponse, Envelope, EventCreateRequest, EventCreateResponse, Jwks,
    Metadata, Metrics, ReleaseRequest, ReleaseResponse, Reply, ReservationCreateRequest,
    ReservationCreateResponse, ReservationDetail, ReservationExtendRequest,
    ReservationExtendResponse, ReservationListResponse, ReservationQuery, Subject, Unit, scopes,
};

pub(crate) type ReservationId = Arc<str>;
pub(crate) type Answer<T = Response> = Result<Reply<T>, Error>;

pub(crate) trait Authority: Send + Sync {
    /// Makes one attempt. Poll the future on the executor, unless `answers_in_place` is set.
    fn send(&self, request: Request, attempt: Attempt) -> BoxFuture<'_, Answer>;

    /// Answers a guarded call's own request synchronously, if that needs no waiting.
    fn answer_at_once(&self, _: &Request) -> Option<Result<Response, Error>> {
        None
    }

    fn capabilities(&self) -> Capabilities;

    /// Whether a commit with no overage policy is charged in full, even if no budget remains.
    fn charges_in_full(&self) -> bool {
        false
    }

    /// Whether a hold that expires unsettled is charged. If so, the authority must be notified when
    /// another hold replaces it.
    fn charges_on_expiry(&self) -> bool {
        false
    }

    fn group(&self, subject: &Subject, unit: Unit) -> Group {
        Group::of(subject, unit)
    }

    /// Returns the paths of the balances that spend with this subject, action and unit is charged
    /// to.
    fn accounts(&self, subject: &Subject, _: &Action, _: Unit) -> Vec<Arc<str>> {
        scopes(&subject.scope_path()).map(Into::into).collect()
    }

    /// Fails if it is known without asking that no budget covers `call`.
    fn require_budget(&self, _: &ReservationCreateRequest) -> Result<(), Error> {
        Ok(())
    }

    /// Returns the balances that `call` would reserve from, as far as the authority reports them.
    /// Poll the future in the same way as that of `send`.
    fn balances_of(
        &self,
        call: Arc<ReservationCreateRequest>,
        attempt: Attempt,
    ) -> BoxFuture<'_, Result<Vec<Balance>, Error>> {
        // A dry run is used because the protocol's balance query is optional, and makes the
        // reference server scan every key.
        let (subject, action) = (call.subject.clone(), call.action.clone());
        let mut nothing =
            ReservationCreateRequest::new(subject, action, Amount::new(call.estimate.unit, 0));
        nothing.dry_run = true;
        Box::pin(async move {
            let answer = self.send(Request::Reserve(Arc::new(nothing)), attempt).await;
            Ok(typed::<Arc<ReservationCreateResponse>>(answer)?.balances.clone())
        })
    }

    /// Notes that a call reported token counts although its unit is not tokens.
    fn note_tokens(&self, _: &ReservationCreateRequest) {}

    /// Records a shadow call's spend separately from real spend. Returns `None` if the authority
    /// does not track shadow spend.
    fn record_shadow(
        &self,
        _: ShadowSpend,
        _: Attempt,
    ) -> Option<BoxFuture<'_, Result<(), Error>>> {
        None
    }

    /// Fails if no request could ever be answered.
    fn ready(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// Converts a response to the type that its request expects.
pub(crate) fn typed<T: TryFrom<Response, Error = Error>>(answer: Answer) -> Answer<T> {
    let Reply { body, info } = answer?;
    Ok(Reply { body: body.try_into()?, info })
}

/// How a shadow call ended.
#[derive(Clone, Debug)]
pub(crate) struct ShadowSpend {
    pub(crate) request: Arc<ReservationCreateRequest>,
    /// If the authority allowed the call and counted its estimate, how long ago that was.
    pub(crate) allowed_ms_ago: Option<u64>,
    /// The call would have been refused if budgets were enforced.
    pub(crate) is_denied: bool,
    pub(crate) spent: Option<u64>,
    pub(crate) metrics: Metrics,
    pub(crate) metadata: Metadata,
}

#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) trace: Trace,
    /// The timeout of the whole attempt, from waiting for a connection to the last byte of the
    /// reply.
    pub(crate) timeout: Duration,
    /// The previous attempt may have been applied, or may have failed with its connection.
    pub(crate) is_repeat: bool,
    /// Calls on other accounts are waiting for this attempt, so it must not wait for a locked
    /// account.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) blocks_other_calls: bool,
    /// Closed when the caller no longer wants the response.
    pub(crate) caller: Option<oneshot::Sender<()>>,
}

impl Attempt {
    pub(crate) fn new(trace: Trace, timeout: Duration) -> Self {
        Self { trace, timeout, is_repeat: false, blocks_other_calls: false, caller: None }
    }

    /// Awaits `waiting`, a place in a queue, and cancels it if the caller is dropped first.
    pub(crate) async fn unless_abandoned<T>(
        &mut self,
        waiting: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let Some(caller) = &mut self.caller else { return Ok(waiting.await) };
        match select(pin!(waiting), pin!(caller.closed())).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right(_) => Err(Error::new(ErrorKind::ShutDown, "the call was dropped")),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Request {
    Decide(Arc<DecisionRequest>),
    Reserve(Arc<ReservationCreateRequest>),
    Commit(ReservationId, Body<CommitRequest>),
    Release(ReservationId, Arc<ReleaseRequest>),
    Extend(ReservationId, Arc<ReservationExtendRequest>),
    Event(Body<EventCreateRequest>),
    Get(ReservationId),
    List(Arc<ReservationQuery>),
    Balances(Arc<BalanceQuery>),
    Evidence(String),
    Jwks,
}

impl Request {
    pub(crate) const fn operation(&self) -> &'static str {
        match self {
            Self::Decide(_) => "decide",
            Self::Reserve(_) => "reserve",
            Self::Commit(..) => "commit",
            Self::Release(..) => "release",
            Self::Extend(..) => "extend",
            Self::Event(_) => "event",
            _ => "read",
        }
    }
}

macro_rules! responses {
    ($($operation:ident($body:ty),)*) => {
        #[derive(Clone, Debug, serde::Serialize)]
        #[serde(untagged)]
        pub(crate) enum Response {
            $($operation(Arc<$body>),)*
        }

        $(impl TryFrom<Response> for Arc<$body> {
            type Error = Error;

            fn try_from(response: Response) -> Result<Self, Error> {
                match response {
                    Response::$operation(body) => Ok(body),
                    _ => Err(Error::new(ErrorKind::UnexpectedReply, "the response does not match the request")),
                }
            }
        })*
    };
}

responses! {
    Decide(DecisionResponse),
    Reserve(ReservationCreateResponse),
    Commit(CommitResponse),
    Release(ReleaseResponse),
    Extend(ReservationExtendResponse),
    Event(EventCreateResponse),
    Get(ReservationDetail),
    List(ReservationListResponse),
    Balances(BalanceResponse),
    Evidence(Envelope),
    Jwks(Jwks),
}

/// The authority when neither a server nor a budget is configured. It refuses every request, so
/// that nothing runs unguarded.
pub(crate) struct Unconfigured;

impl Unconfigured {
    pub(crate) fn error() -> Error {
        Error::of_lines(
            ErrorKind::NotConfigured,
            [
                "no budget and no server is configured, so guarded calls are refused.",
                "Either give the embedded ledger a budget, in cycles.toml:",
                "    tenant = \"acme\"",
                "    [[budget]]",
                "    scope = \"tenant:acme\"",
                "    limit = \"$5\"",
                "  or with Client::builder().tenant(..).budget(Budget::new(..)),",
                "or use a Cycles server: set CYCLES_BASE_URL, CYCLES_API_KEY and CYCLES_TENANT,",
                "  or call Client::builder().base_url(..).api_key(..).tenant(..).",
                "A client built in code takes effect through set_default_client or Client::scope.",
            ],
        )
    }
}

impl Authority for Unconfigured {
    fn send(&self, _: Request, _: Attempt) -> BoxFuture<'_, Answer> {
        Box::pin(ready(Err(Self::error())))
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::MEMORY
    }

    fn ready(&self) -> Result<(), Error> {
        Err(Self::error())
    }
}

pub(crate) fn timed_out(timeout: Duration) -> Error {
    let timeout = humantime::format_duration(timeout);
    Error::new(ErrorKind::Unreachable, format!("no answer came within {timeout}"))
}
