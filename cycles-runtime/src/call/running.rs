//! The body of an async function, while it runs in its call's context.

use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{self, Poll};

use super::Hold;
use super::context::{Context, Scoped};

/// The body is boxed to stay within the compiler's recursion limit. Laying out 32 nested futures
/// exhausts that limit, and each guarded function counts as two.
#[derive(Debug)]
pub struct Running<'a, F> {
    /// The compiler proves `Send` for this field first, in fewer steps than through the box.
    _body: PhantomData<F>,
    body: Scoped<Pin<Box<F>>>,
    /// Notified if the body panics. `None` for a `metered` function.
    hold: AssertUnwindSafe<Option<&'a mut Hold>>,
}

impl<'a, F> Running<'a, F> {
    pub(super) fn new(context: Context, body: F, hold: Option<&'a mut Hold>) -> Self {
        let body = Scoped::within(context, Box::pin(body));
        Self { _body: PhantomData, body, hold: AssertUnwindSafe(hold) }
    }
}

impl<F> Unpin for Running<'_, F> {}

impl<F: Future> Future for Running<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let Self { body, hold, .. } = self.get_mut();
        let mut poll = || Pin::new(&mut *body).poll(cx);
        match &mut hold.0 {
            Some(hold) => hold.watch(poll),
            None => poll(),
        }
    }
}
