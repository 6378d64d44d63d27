//! A *tab* is the open charge of one model request, from admission until it is paid. Dropping it pays it.

use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::SystemTime;

use hyper::body::{Body, Bytes, Frame, SizeHint};
use hyper::header::CONTENT_TYPE;
use reqwest::{Response, ResponseBuilderExt};

use super::bill::Biller;
use super::endpoint::ModelApi;
use super::reply::ReplyReader;
use crate::call::{Call, End, Hold, Settling};
use crate::client::Client;
use crate::money::Usd;
use crate::pricing::Model;
use crate::protocol::{Metrics, Unit};

/// Where a request's cost goes.
pub(super) enum Payee {
    Own(Hold),
    /// To the enclosing call, which has an estimate. The number is the least to record if the exact
    /// cost is not known.
    Recorded(Call, u64),
}

impl Payee {
    pub(super) fn call(&self) -> &Call {
        match self {
            Self::Own(hold) => hold.call(),
            Self::Recorded(call, _) => call,
        }
    }
}

pub(super) struct Tab {
    pub(super) payee: Option<Payee>,
    pub(super) client: Client,
    pub(super) model: Model,
    pub(super) at: SystemTime,
    pub(super) api: ModelApi,
    pub(super) asked_for_a_stream: bool,
    pub(super) reader: Option<ReplyReader>,
}

impl Tab {
    /// For a request that cost nothing.
    pub(super) async fn waive(mut self) {
        if let Some(Payee::Own(mut hold)) = self.payee.take() {
            hold.end(End::Released).await;
        }
    }

    /// Charges the exact cost if the reply gave it, and otherwise what `end` calls for.
    pub(super) fn close(&mut self, end: End) -> Option<Settling> {
        let payee = self.payee.take()?;
        let call = payee.call();
        let biller =
            Biller { pricing: &self.client.0.core.pricing, model: &self.model, at: self.at };
        let mut said = self.reader.take().map(|reader| reader.said);
        let bill = said.as_mut().and_then(|said| biller.bill(said));
        let known = bill.as_ref().and_then(|bill| match call.estimate().unit {
            Unit::Tokens => bill.metrics.tokens(),
            _ => bill.dollars.map(Usd::microcents),
        });
        let known = known.map(|amount| Usd::from_microcents(amount).microcents());
        let exact = known.filter(|_| said.is_some_and(|said| said.is_final));
        call.add_metrics(
            bill.map_or_else(
                || Metrics::new().model_version(&*self.model.name),
                |bill| bill.metrics,
            ),
        );
        match payee {
            Payee::Recorded(call, bound) => {
                call.add_spend(exact.unwrap_or(known.unwrap_or(0).max(bound)));
                None
            }
            Payee::Own(mut hold) => {
                // A reply that came whole and says too little is never charged less than its hold.
                let floor = if end == End::Success && exact.is_none() {
                    hold.call().estimate().amount
                } else {
                    0
                };
                known
                    .filter(|&known| known >= floor)
                    .inspect(|&known| hold.call().set_spend(known));
                Some(hold.end(if exact.is_some() { End::Success } else { end }))
            }
        }
    }

    /// The same response, which charges this once its body has been read.
    pub(super) fn follow(mut self, response: Response) -> Response {
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default()
            .to_ascii_lowercase();
        let is_events =
            kind.contains("event-stream") || (self.asked_for_a_stream && !kind.contains("json"));
        self.reader = Some(ReplyReader::new(self.api, is_events));
        let with_url = hyper::Response::builder().url(response.url().clone()).body(());
        let (mut head, inner) = hyper::Response::from(response).into_parts();
        head.extensions.extend(with_url.map(|it| it.into_parts().0.extensions).unwrap_or_default());
        let body = Metered { inner, tab: self, ending: None };
        hyper::Response::from_parts(head, reqwest::Body::wrap(body)).into()
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        self.close(End::Cancelled);
    }
}

struct Metered {
    inner: reqwest::Body,
    tab: Tab,
    /// Once the reply is over: its charge, which the reader waits for, and any error to give then.
    ending: Option<(Option<Settling>, Option<reqwest::Error>)>,
}

impl Body for Metered {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        loop {
            if let Some((settling, error)) = &mut this.ending {
                if let Some(settling) = settling {
                    ready!(Pin::new(settling).poll(cx));
                }
                *settling = None;
                return Poll::Ready(error.take().map(Err));
            }
            this.ending = Some(match ready!(Pin::new(&mut this.inner).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    if let Some((reader, bytes)) = this.tab.reader.as_mut().zip(frame.data_ref()) {
                        reader.feed(bytes);
                    }
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(Err(error)) => (this.tab.close(End::Error), Some(error)),
                None => {
                    this.tab.reader.iter_mut().for_each(ReplyReader::end);
                    (this.tab.close(End::Success), None)
                }
            });
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
