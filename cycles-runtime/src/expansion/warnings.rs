//! Warnings for the user's code. On stable Rust, a macro can warn only by using a deprecated item.

use futures_util::Stream;

use super::shape::Witness;

#[deprecated = "this future runs outside the guard, which can wrap only an `impl Future` or a boxed \
    one, alone or in a `Result` or `Option`. Put `#[cycles]` on a function that returns just that"]
pub const fn unguarded_future() {}

#[deprecated = "this future runs outside the guard, which ends with the `async fn`. Await it in the \
    body, or remove `async`"]
pub const fn future_of_async_fn() {}

#[deprecated = "this starts before anything is reserved, and a refusal does not stop it. Move it \
    into the returned future: `async move { spawn(..).await }`"]
pub const fn spawned_too_early() {}

// Method resolution tries these four in order.
impl<T, E> Witness<Result<T, E>> {
    pub fn cycles_refusal(self) {}
}

pub trait RefusalInFuture: Sized {
    fn cycles_refusal(self) {}
}

impl<F: Future> RefusalInFuture for Witness<F> {}

pub trait RefusalInStream {
    fn cycles_refusal(&self) {}
}

impl<S: Stream> RefusalInStream for Witness<S> {}

pub trait LosesRefusal {
    #[deprecated = "the caller of this `metered` function cannot learn that a request was refused. \
        Return `Result<T, E>` where `E: From<cycles_runtime::Error>`, or add `fallback = |error| ..`"]
    fn cycles_refusal(&mut self) {}
}

impl<R> LosesRefusal for Witness<R> {}
