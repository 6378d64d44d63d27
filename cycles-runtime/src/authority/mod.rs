//! The one interface to whoever keeps the budgets: a server or the embedded ledger.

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
    /// Makes one attempt. Poll the future on the executor, unless it answers in place.
    fn send(&self, request: Request, attempt: Attempt) -> BoxFuture<'_, Answer>;

    /// Answers a guarded call's own request, if that takes no waiting.
    fn answer_at_once(&self, _: &Request) -> Option<Result<Response, Error>> {
        None
    }

    fn capabilities(&self) -> Capabilities;

    /// Whether a commit that names no overage policy is charged whole, even with no room left.
    fn charges_in_full(&self) -> bool {
        false
    }

    /// Whether it charges a hold that expires unsettled, and so must be told of any that another stands in for.
    fn charges_on_expiry(&self) -> bool {
        false
    }

    fn group(&self, subject: &Subject, unit: Unit) -> Group {
        Group::of(subject, unit)
    }

    /// The paths of the balances that such spend would be charged to.
    fn accounts(&self, subject: &Subject, _: &Action, _: Unit) -> Vec<Arc<str>> {
        scopes(&subject.scope_path()).map(Into::into).collect()
    }

    /// Fails if it is known without asking that no budget covers `call`.
    fn require_budget(&self, _: &ReservationCreateRequest) -> Result<(), Error> {
        Ok(())
    }

    /// The balances that `call` would be held on, as far as it tells them. Poll it as for `send`.
    fn balances_of(
        &self,
        call: Arc<ReservationCreateRequest>,
        attempt: Attempt,
    ) -> BoxFuture<'_, Result<Vec<Balance>, Error>> {
        // The protocol's query for balances is optional, and has the reference server scan every key.
        let (subject, action) = (call.subject.clone(), call.action.clone());
        let mut nothing =
            ReservationCreateRequest::new(subject, action, Amount::new(call.estimate.unit, 0));
        nothing.dry_run = true;
        Box::pin(async move {
            let answer = self.send(Request::Reserve(Arc::new(nothing)), attempt).await;
            Ok(typed::<Arc<ReservationCreateResponse>>(answer)?.balances.clone())
        })
    }

    /// Hears that a call which is not in tokens reported some.
    fn note_tokens(&self, _: &ReservationCreateRequest) {}

    /// Counts what a shadow call spent, apart from real spend, if it keeps such a count.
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

/// Gives an answer the type that its request calls for.
pub(crate) fn typed<T: TryFrom<Response, Error = Error>>(answer: Answer) -> Answer<T> {
    let Reply { body, info } = answer?;
    Ok(Reply { body: body.try_into()?, info })
}

/// How a shadow call ended.
#[derive(Clone, Debug)]
pub(crate) struct ShadowSpend {
    pub(crate) request: Arc<ReservationCreateRequest>,
    /// How long ago the authority allowed it, and counted its estimate, if it did.
    pub(crate) allowed_ms_ago: Option<u64>,
    /// Enforcing would have refused it.
    pub(crate) is_denied: bool,
    pub(crate) spent: Option<u64>,
    pub(crate) metrics: Metrics,
    pub(crate) metadata: Metadata,
}

#[derive(Debug)]
pub(crate) struct Attempt {
    pub(crate) trace: Trace,
    /// For the whole attempt, from waiting for a connection to the last byte of the reply.
    pub(crate) timeout: Duration,
    /// The attempt just before this one may have landed, or died with its connection.
    pub(crate) is_repeat: bool,
    /// Calls on other accounts are waiting for it, so it is not to wait for one that is locked.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) holds_up_others: bool,
    /// Closed once nobody wants the answer.
    pub(crate) caller: Option<oneshot::Sender<()>>,
}

impl Attempt {
    pub(crate) fn new(trace: Trace, timeout: Duration) -> Self {
        Self { trace, timeout, is_repeat: false, holds_up_others: false, caller: None }
    }

    /// Waits in a queue, and leaves it if the caller goes away first.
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
                    _ => Err(Error::new(ErrorKind::UnexpectedReply, "the answer is to another request")),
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

/// Stands in when there is neither a server nor a budget, so that nothing runs unguarded.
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
