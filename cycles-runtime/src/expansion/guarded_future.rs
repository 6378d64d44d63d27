//! Wraps a future that a non-async function returned after reserving. The call ends with the
//! future.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use super::shape::{Carrier, Finishing};
use crate::call::context::Scoped;
use crate::call::{End, Hold};

pin_project_lite::pin_project! {
    /// This is a manual `Future` so that its type parameters omit the output type, which need not
    /// live as long as the future.
    pub struct GuardedFuture<F: Future, C: Carrier<F::Output>, M> {
        // Dropped before the hold, so that its destructors can still record spend.
        #[pin]
        future: Scoped<F>,
        measure: Option<M>,
        // An `actual` that was read when the function returned. It counts only on success.
        early_actual: Option<u64>,
        hold: Hold,
        finishing: Option<Finishing<C::Held, F::Output>>,
    }
}

impl<F: Future, C: Carrier<F::Output>, M> GuardedFuture<F, C, M> {
    pub(super) fn new(mut hold: Hold, future: F, measure: M) -> Self {
        Self {
            future: hold.call().context().carry_call_into(future),
            measure: Some(measure),
            early_actual: hold.replace_actual(None),
            hold,
            finishing: None,
        }
    }
}

impl<F, C, M> Future for GuardedFuture<F, C, M>
where
    F: Future,
    C: Carrier<F::Output>,
    M: FnOnce(&mut Hold, &F::Output) -> bool,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(finishing) = this.finishing {
            return Pin::new(finishing).poll(cx);
        }
        let output = ready!(this.hold.watch(|| this.future.as_mut().poll(cx)));
        this.future.clear();
        let is_success = this.measure.take().is_some_and(|measure| measure(this.hold, &output));
        if is_success && this.early_actual.is_some() {
            this.hold.replace_actual(*this.early_actual);
        }
        let settling = this.hold.end(if is_success { End::Success } else { End::Error });
        match C::hold(output) {
            Ok(held) => {
                let finishing = Finishing::new(held, C::give_back, settling);
                Pin::new(this.finishing.insert(finishing)).poll(cx)
            }
            Err(output) => Poll::Ready(output),
        }
    }
}
