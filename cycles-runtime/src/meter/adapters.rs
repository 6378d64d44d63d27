//! The meter as reqwest middleware, and as a tower layer.

use std::error::Error as StdError;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use hyper::http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use tower_layer::Layer;
use tower_service::Service;

use super::Meter;
use super::refusal::causes;
use super::send::SendFailure;

type BoxError = Box<dyn StdError + Send + Sync>;

impl Middleware for Meter {
    // This is the signature that `async_trait` gives the method.
    fn handle<'meter, 'extensions, 'next, 'future>(
        &'meter self,
        request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> BoxFuture<'future, reqwest_middleware::Result<Response>>
    where
        'meter: 'future,
        'extensions: 'future,
        'next: 'future,
    {
        let sent = self.send(
            request,
            |request| next.run(request, extensions),
            |error| match error {
                reqwest_middleware::Error::Reqwest(cause) => SendFailure::of(Some(cause)),
                reqwest_middleware::Error::Middleware(inner) => {
                    SendFailure::of(inner.chain().find_map(|cause| cause.downcast_ref()))
                }
            },
        );
        Box::pin(sent.map(|outcome| outcome.map_err(reqwest_middleware::Error::middleware)?))
    }
}

impl<S> Layer<S> for Meter {
    type Service = MeterService<S>;

    fn layer(&self, inner: S) -> MeterService<S> {
        MeterService { meter: self.clone(), inner }
    }
}

/// A service with a [`Meter`] in front of it.
#[derive(Clone, Debug)]
pub struct MeterService<S> {
    meter: Meter,
    inner: S,
}

impl<S> Service<Request> for MeterService<S>
where
    S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // The request takes the service that `poll_ready` was called on, and leaves a clone.
        let fresh = self.clone();
        let Self { meter, mut inner } = std::mem::replace(self, fresh);
        Box::pin(async move {
            let send = move |request| inner.call(request).map_err(Into::<BoxError>::into);
            meter
                .send(request, send, |error| {
                    SendFailure::of(causes(&**error).find_map(|cause| cause.downcast_ref()))
                })
                .await?
        })
    }
}
