//! Takes one request through the meter, for any adapter.

use reqwest::{Request, Response, StatusCode, Url};

use super::api::Certainty;
use super::body::{follow, peek_error_code};
use super::prepare::{self, Prepared};
#[cfg(feature = "proxy")]
use super::proxy::listens_at as is_metered_by_proxy;
use super::reply::Report;
use super::target::Target;
use super::traffic::{Traffic, Verb};
use super::watch::Event;
use super::{Meter, redirect, refusal};
use crate::call::context::Context;
use crate::call::{End, Settling};
use crate::error::Error;

#[cfg(not(feature = "proxy"))]
fn is_metered_by_proxy(_: &Url) -> bool {
    false
}

async fn settled(settling: Option<Settling>) {
    if let Some(settling) = settling {
        settling.await;
    }
}

/// How far a request got before sending failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SendFailure {
    /// The request did not arrive in full, so no provider can have billed it.
    NeverArrived,
    TimedOut,
    MayHaveArrived,
}

impl SendFailure {
    /// `cause` is reqwest's own error, if the failure has one.
    pub(super) fn of(cause: Option<&reqwest::Error>) -> Self {
        match cause {
            Some(cause) if cause.is_connect() || cause.is_builder() => Self::NeverArrived,
            Some(cause) if cause.is_timeout() => Self::TimedOut,
            _ => Self::MayHaveArrived,
        }
    }
}

impl Meter {
    /// Notifies the paying function of a refusal, and returns the error for the HTTP client.
    pub(super) fn refuse(&self, context: &Context, error: Error) -> Error {
        if let Some(metering) = &context.metering {
            metering.refused(&error);
        }
        self.watcher.notify(Event::Refused(&error));
        refusal::mark(error)
    }

    /// The outer error is a refusal, and the inner one is that of `send`.
    pub(super) async fn send<E, F>(
        &self,
        mut request: Request,
        send: impl FnOnce(Request) -> F,
        classify: impl FnOnce(&E) -> SendFailure,
    ) -> Result<Result<Response, E>, Error>
    where
        F: Future<Output = Result<Response, E>>,
    {
        let verb = Verb::of(&request);
        if (verb == Verb::Other && self.routes.is_empty()) || is_metered_by_proxy(request.url()) {
            self.watcher.notify(Event::Passed);
            return Ok(send(request).await);
        }
        let context = self.caller();
        let url = request.url().clone();
        let prepared = self.prepare(&context, verb, &url, &mut request).await;
        let Some(mut prepared) = prepared.map_err(|error| self.refuse(&context, error))? else {
            self.watcher.notify(Event::Passed);
            return Ok(match send(request).await {
                Ok(response) if verb == Verb::Post => {
                    Ok(redirect::charge_if_paid(self, &context, &url, response))
                }
                outcome => outcome,
            });
        };
        if let Some(metering) = &context.metering {
            metering.admitted();
        }
        self.watcher.notify(Event::Admitted);
        Ok(match send(request).await {
            Ok(response) if has_succeeded(response.status()) => {
                let reply =
                    follow(response, prepared.reader, prepared.charge, prepared.drop_policy);
                Ok(if prepared.has_added_usage { self.added_usage.apply_to(reply) } else { reply })
            }
            Ok(response) => Ok(Box::pin(settle_failure(prepared, response)).await),
            Err(error) => {
                let (failure, charge) = (classify(&error), &mut prepared.charge);
                if failure == SendFailure::TimedOut {
                    charge.warn_of_timeout();
                }
                let is_free = failure == SendFailure::NeverArrived;
                settled(if is_free { charge.waive() } else { charge.close(End::Error) }).await;
                Err(error)
            }
        })
    }

    /// Returns `None` for a request that is sent without a hold.
    async fn prepare(
        &self,
        context: &Context,
        verb: Verb,
        url: &Url,
        request: &mut Request,
    ) -> Result<Option<Prepared>, Error> {
        let destination;
        let mut target = Target::of(url);
        let mut traffic = Traffic::of(verb, &target, &self.routes, context);
        if verb == Verb::Post
            && matches!(traffic, Traffic::Unmetered | Traffic::Other)
            && let Some(known) = self.redirects.destination_of(url)
        {
            destination = known;
            target = Target::of(&destination);
            traffic = match Traffic::of(verb, &target, &self.routes, context) {
                // The URL may lead elsewhere for another body.
                Traffic::Model(format, _) if target.model().is_none() => {
                    Traffic::Model(format, Certainty::Possible)
                }
                traffic => traffic,
            };
        }
        match traffic {
            Traffic::Model(format, certainty) => {
                prepare::model_request(self, context, &target, (format, certainty), request).await
            }
            Traffic::Priced(price) => {
                Box::pin(prepare::priced_request(self, context, &target, price)).await.map(Some)
            }
            Traffic::Unmetered => prepare::unmetered_request(self, context, &target).map(|()| None),
            Traffic::Other => Ok(None),
        }
    }
}

fn has_succeeded(status: StatusCode) -> bool {
    status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS
}

/// An error status is free, unless the host bills the input for it.
async fn settle_failure(prepared: Prepared, response: Response) -> Response {
    let Prepared { mut charge, reader, billed_errors, .. } = prepared;
    let billed = billed_errors.iter().find(|billed| billed.status == response.status());
    let (response, is_billed) = match billed.map(|billed| billed.codes) {
        None => (response, false),
        Some(None) => (response, true),
        Some(Some(codes)) => {
            // The request counts as failed even if the caller is dropped while the body is read.
            charge.begin_reply(Box::new(Report::failed()));
            let (response, code) = peek_error_code(response, reader).await;
            (response, code.is_some_and(|code| codes.contains(&&*code)))
        }
    };
    settled(if is_billed { charge.charge_input() } else { charge.waive() }).await;
    response
}
