//! Runs a `metered` function, future or stream, so that it pays for the requests made inside.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, ready};

use futures_util::Stream;

use super::context::{Context, Scoped};
use super::metering::{Metering, Refusal};
use super::running::Running;
use super::{Host, Spec};
use crate::error::Error;
use crate::sync::lock;

/// Identifies who pays for a function's model requests, and with which options.
#[doc(hidden)]
#[derive(Clone)]
pub struct Payer(Context);

/// Replaces the error in a stream's item or a future's output with the meter's refusal, if there is
/// one and the type allows.
pub type MapError<T> = fn(T, &dyn Fn() -> Option<Error>) -> T;

#[doc(hidden)]
impl Payer {
    /// Enters a `metered` function. Levels and dimensions that it does not set are inherited from
    /// an enclosing `metered` function.
    pub fn begin(spec: &mut Spec) -> Self {
        let mut spec = spec.clone();
        let client = spec.host().take();
        Self::within(Context::current(), spec, client, Arc::default())
    }

    fn within(
        around: Context,
        mut spec: Spec,
        client: Option<Arc<dyn Host>>,
        refusal: Arc<Mutex<Option<Refusal>>>,
    ) -> Self {
        if let Some(outer) = &around.metering {
            spec.0.request.subject.fill_from(&outer.spec.0.request.subject);
        }
        let host = client.clone().or(around.host);
        let metering = Metering { spec, client, refusal, outer: around.metering };
        Self(Context { host, metering: Some(Arc::new(metering)), ..around })
    }

    /// Enters the function again where its future is first polled, as an `async fn` would. Anything
    /// that is not set in that context comes from where the function was called.
    #[must_use]
    pub fn resume(self) -> Self {
        let Some(metering) = self.0.metering.clone() else { return self };
        let called_in = Context { metering: metering.outer.clone(), ..self.0 };
        let Metering { spec, client, refusal, .. } = &*metering;
        let around = Context::current().over(called_in);
        Self::within(around, spec.clone(), client.clone(), Arc::clone(refusal))
    }

    pub fn run<F>(&self, body: F) -> Running<'static, F> {
        Running::new(self.0.clone(), body, None)
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0
    }

    fn take(&self) -> Option<Refusal> {
        lock(&self.0.metering.as_ref()?.refusal).take()
    }

    /// Takes the refusal that explains a failure of the body.
    pub(crate) fn take_refusal(&self) -> Option<Error> {
        self.take().map(|refusal| refusal.error)
    }

    /// Like `take_refusal`, for a body that cannot fail. Returns `None` if a later request was
    /// admitted: the body's result from that request is paid for, so it is kept.
    pub(crate) fn take_last_refusal(&self) -> Option<Error> {
        self.take().filter(|refusal| !refusal.is_overtaken).map(|refusal| refusal.error)
    }

    /// Notifies the enclosing functions that this function's `fallback` handles the refusal.
    pub(crate) fn fall_back(&self) {
        for metering in self.0.metering.iter().flat_map(|metering| metering.chain()) {
            if let Some(refusal) = &mut *lock(&metering.refusal) {
                refusal.is_handled = true;
            }
        }
    }

    pub fn stream<S: Stream>(
        &self,
        stream: S,
        map_error: MapError<S::Item>,
    ) -> Pin<Box<PaidFor<S>>> {
        Box::pin(PaidFor {
            stream: self.0.clone().carry_into(stream),
            payer: self.clone(),
            map_error,
        })
    }

    pub(crate) fn future<F: Future>(
        &self,
        future: F,
        map_error: MapError<F::Output>,
    ) -> PaidForFuture<F> {
        let payer = self.clone();
        let future = Scoped::deriving(move |_| payer.resume().0, future);
        PaidForFuture { future, payer: self.clone(), map_error }
    }
}

impl fmt::Debug for Payer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Payer").field(&self.0.metering.as_ref().map(|it| &it.spec)).finish()
    }
}

pin_project_lite::pin_project! {
    /// A stream that keeps its function's client, run and payer, wherever it is polled.
    pub struct PaidFor<S: Stream> {
        #[pin]
        stream: Scoped<S>,
        payer: Payer,
        map_error: MapError<S::Item>,
    }
}

impl<S: Stream> Stream for PaidFor<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.project();
        let item = ready!(this.stream.poll_next(cx));
        Poll::Ready(item.map(|item| (this.map_error)(item, &|| this.payer.take_refusal())))
    }
}

pin_project_lite::pin_project! {
    /// A future whose requests its function pays for.
    pub struct PaidForFuture<F: Future> {
        #[pin]
        future: Scoped<F>,
        payer: Payer,
        map_error: MapError<F::Output>,
    }
}

impl<F: Future> Future for PaidForFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.future.poll(cx).map(|output| (this.map_error)(output, &|| this.payer.take_refusal()))
    }
}
