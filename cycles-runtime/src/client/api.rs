//! The protocol's eleven operations as typed calls.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, stream};

use super::Client;
use crate::authority::{Answer, Attempt, Body, Request, Response, typed};
use crate::call::context::{Context, current};
use crate::error::{Error, ErrorKind};
use crate::protocol::trace::Trace;
use crate::protocol::{
    Balance, BalanceQuery, BalanceResponse, CommitRequest, CommitResponse, DecisionRequest,
    DecisionResponse, Envelope, EventCreateRequest, EventCreateResponse, Jwks, Metrics,
    ReleaseRequest, ReleaseResponse, Reply, ReservationCreateRequest, ReservationCreateResponse,
    ReservationDetail, ReservationExtendRequest, ReservationExtendResponse,
    ReservationListResponse, ReservationQuery, limits,
};

/// The protocol's operations, on either a server or the embedded ledger; see [`Client::api`].
///
/// Requests are sent as given: the client's default subject, mode and run limits do not apply. Each
/// method fails with the error from the ledger or server. A request with a value that is out of
/// bounds fails with [`InvalidRequest`](ErrorKind::InvalidRequest) before it is sent.
#[derive(Clone, Debug)]
pub struct Api(pub(super) Client);

fn check_page(limit: Option<u32>) -> Result<(), Error> {
    limit.map_or(Ok(()), |limit| {
        limits::within("limit", limit.into(), &limits::PAGE).map_err(Error::invalid)
    })
}

#[expect(clippy::missing_errors_doc, reason = "the type says it once")]
impl Api {
    async fn send<T>(&self, request: Request) -> Answer<T>
    where
        T: Clone + Send + Sync + Unpin + 'static,
        Arc<T>: TryFrom<Response, Error = Error>,
    {
        let settler = &self.0.0.core.engine.settler;
        let authority = Arc::clone(&self.0.0.route.authority);
        let trace = current().map(|call| call.trace());
        let trace = Context::current().trace.or(trace).unwrap_or_else(Trace::fresh);
        let attempt = Attempt::new(trace, settler.timeout);
        let capabilities = authority.capabilities();
        let shared_settler = Arc::clone(settler);
        let asked = async move {
            let answer = authority.send(request, attempt).await;
            shared_settler.record_result(answer.as_ref().err());
            typed::<Arc<T>>(answer)
        };
        Ok(capabilities.start(&settler.executor, asked).await??.map(Arc::unwrap_or_clone))
    }

    /// Checks whether a reservation would be allowed. A denial is returned as `Ok`.
    pub async fn decide(
        &self,
        request: &DecisionRequest,
    ) -> Result<Reply<DecisionResponse>, Error> {
        request.check().map_err(Error::invalid)?;
        self.send(Request::Decide(Arc::new(request.clone()))).await
    }

    /// Holds an estimate. With `dry_run`, only checks whether it would be allowed.
    pub async fn create_reservation(
        &self,
        request: &ReservationCreateRequest,
    ) -> Result<Reply<ReservationCreateResponse>, Error> {
        request.check().map_err(Error::invalid)?;
        self.send(Request::Reserve(Arc::new(request.clone()))).await
    }

    /// Looks up one reservation. An expired one is an error.
    pub async fn get_reservation(&self, id: &str) -> Result<Reply<ReservationDetail>, Error> {
        self.send(Request::Get(id.into())).await
    }

    /// Gets one page of reservations.
    pub async fn list_reservations(
        &self,
        query: &ReservationQuery,
    ) -> Result<Reply<ReservationListResponse>, Error> {
        check_page(query.limit)?;
        self.send(Request::List(Arc::new(query.clone()))).await
    }

    /// Turns a hold into a charge.
    pub async fn commit_reservation(
        &self,
        id: &str,
        request: &CommitRequest,
    ) -> Result<Reply<CommitResponse>, Error> {
        request.check().map_err(Error::invalid)?;
        let mut request = request.clone();
        request.metrics.iter_mut().for_each(Metrics::clamp);
        self.send(Request::Commit(id.into(), Body::Typed(Arc::new(request)))).await
    }

    /// Releases a hold without charging it.
    pub async fn release_reservation(
        &self,
        id: &str,
        request: &ReleaseRequest,
    ) -> Result<Reply<ReleaseResponse>, Error> {
        request.check().map_err(Error::invalid)?;
        self.send(Request::Release(id.into(), Arc::new(request.clone()))).await
    }

    /// Extends a hold's expiry.
    pub async fn extend_reservation(
        &self,
        id: &str,
        request: &ReservationExtendRequest,
    ) -> Result<Reply<ReservationExtendResponse>, Error> {
        request.check().map_err(Error::invalid)?;
        self.send(Request::Extend(id.into(), Arc::new(request.clone()))).await
    }

    /// Gets one page of balances.
    pub async fn get_balances(
        &self,
        query: &BalanceQuery,
    ) -> Result<Reply<BalanceResponse>, Error> {
        check_page(query.limit)?;
        self.send(Request::Balances(Arc::new(query.clone()))).await
    }

    /// Charges without a hold.
    pub async fn create_event(
        &self,
        request: &EventCreateRequest,
    ) -> Result<Reply<EventCreateResponse>, Error> {
        request.check().map_err(Error::invalid)?;
        let mut request = request.clone();
        request.metrics.iter_mut().for_each(Metrics::clamp);
        self.send(Request::Event(Body::Typed(Arc::new(request)))).await
    }

    /// Fetches signed evidence from the configured server. Signing takes a moment, so
    /// [`NotFound`](ErrorKind::NotFound) just after the original reply may mean that the evidence
    /// is not ready yet.
    pub async fn get_evidence(&self, evidence_id: &str) -> Result<Reply<Envelope>, Error> {
        let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        if evidence_id.len() != 64 || !evidence_id.bytes().all(is_hex) {
            return Err(Error::invalid("`evidence_id` must be 64 lower-case hex digits"));
        }
        let reply: Reply<Envelope> = self.send(Request::Evidence(evidence_id.to_owned())).await?;
        if reply.evidence_id != evidence_id {
            let message = "the server returned evidence with a different id than requested";
            return Err(Error::new(ErrorKind::UnexpectedReply, message).with_info(reply.info));
        }
        Ok(reply)
    }

    /// Fetches the configured server's signing keys.
    pub async fn get_evidence_jwks(&self) -> Result<Reply<Jwks>, Error> {
        self.send(Request::Jwks).await
    }

    /// Streams every reservation that matches `query`, fetching one page at a time.
    pub fn reservations(
        &self,
        query: ReservationQuery,
    ) -> impl Stream<Item = Result<ReservationDetail, Error>> + Send + Unpin + use<> {
        let api = self.clone();
        pages(query.cursor.clone(), move |cursor| {
            let (api, query) = (api.clone(), ReservationQuery { cursor, ..query.clone() });
            async move {
                let page = api.list_reservations(&query).await?.body;
                Ok((page.reservations, page.next_cursor, page.has_more))
            }
        })
    }

    /// Streams every balance that matches `query`, fetching one page at a time.
    pub fn balances(
        &self,
        query: BalanceQuery,
    ) -> impl Stream<Item = Result<Balance, Error>> + Send + Unpin + use<> {
        let api = self.clone();
        pages(query.cursor.clone(), move |cursor| {
            let (api, query) = (api.clone(), BalanceQuery { cursor, ..query.clone() });
            async move {
                let page = api.get_balances(&query).await?.body;
                Ok((page.balances, page.next_cursor, page.has_more))
            }
        })
    }
}

/// `fetch` returns a page's rows, its `next_cursor` and its `has_more`.
fn pages<T, Fetch, Page>(
    first: Option<String>,
    fetch: Fetch,
) -> impl Stream<Item = Result<T, Error>> + Unpin
where
    Fetch: Fn(Option<String>) -> Page,
    Page: Future<Output = Result<(Vec<T>, Option<String>, Option<bool>), Error>>,
{
    let next_page = |(fetch, mut seen, next): (Fetch, HashSet<_>, Option<Option<String>>)| async move {
        let Some(cursor) = next else { return Ok(None) };
        if !seen.insert(cursor.clone()) {
            let message = "the server repeated a cursor, so this list would never end";
            return Err(Error::new(ErrorKind::UnexpectedReply, message));
        }
        let (rows, cursor, has_more) = fetch(cursor).await?;
        // An empty page is the last unless the server says outright that more follow.
        let goes_on = has_more.unwrap_or(!rows.is_empty());
        let next = cursor.filter(|cursor| goes_on && !cursor.is_empty()).map(Some);
        Ok(Some((stream::iter(rows.into_iter().map(Ok)), (fetch, seen, next))))
    };
    Box::pin(stream::try_unfold((fetch, HashSet::new(), Some(first)), next_page).try_flatten())
}
