//! Uses the result type of a `fallback` function to decide whether it is a value or a future.

use std::future::Pending;
use std::ops::ControlFlow;

use super::shape::Witness;

/// The result of the `fallback` function, where an `R` is expected. `cycles_resolve` breaks with a
/// value to return, or continues with a future to await.
///
/// In a non-async function, `cycles_now` returns the value.
///
/// Method resolution tries the inherent method, then the one that takes `self`, then the one that
/// takes `&mut self`.
#[derive(Debug)]
pub struct Fallback<T, R>(Option<T>, Witness<R>);

impl<T, R> Fallback<T, R> {
    pub fn new(wanted: Witness<R>, given: T) -> Self {
        Self(Some(given), wanted)
    }

    fn take(&mut self) -> T {
        self.0.take().expect("generated code resolves it once")
    }
}

#[expect(clippy::mismatching_type_param_order, reason = "both are the same type")]
impl<R> Fallback<R, R> {
    pub fn cycles_resolve(mut self) -> ControlFlow<R, Pending<R>> {
        ControlFlow::Break(self.take())
    }

    pub fn cycles_now(mut self) -> R {
        self.take()
    }
}

/// Nothing implements it.
#[diagnostic::on_unimplemented(
    message = "a plain function cannot wait for an async `fallback`",
    label = "this gives a future",
    note = "make the guarded function an `async fn`, or give a `fallback` that is not async"
)]
pub trait InPlainFunction<R> {
    fn value(self) -> R;
}

pub trait Awaited<F, R> {
    fn cycles_resolve(self) -> ControlFlow<R, F>;

    fn cycles_now(self) -> R
    where
        F: InPlainFunction<R>;
}

impl<F: Future<Output = R>, R> Awaited<F, R> for Fallback<F, R> {
    fn cycles_resolve(mut self) -> ControlFlow<R, F> {
        ControlFlow::Continue(self.take())
    }

    fn cycles_now(mut self) -> R
    where
        F: InPlainFunction<R>,
    {
        self.take().value()
    }
}

/// The value coerces to an `R` where it is returned, or the compiler says why not.
pub trait Coerced<T, R> {
    fn cycles_resolve(&mut self) -> ControlFlow<T, Pending<R>>;

    fn cycles_now(&mut self) -> T;
}

impl<T, R> Coerced<T, R> for Fallback<T, R> {
    fn cycles_resolve(&mut self) -> ControlFlow<T, Pending<R>> {
        ControlFlow::Break(self.take())
    }

    fn cycles_now(&mut self) -> T {
        self.take()
    }
}
