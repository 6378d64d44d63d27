//! Puts a future in the box that a function is declared to return.

use std::pin::Pin;

use super::shape::{CarriesRefusal, Witness};
use crate::error::Error;

/// A boxed trait object. It can hold another future, and so one that is guarded.
pub trait BoxedFuture: Future + Sized {}

/// Turns an `F` into what the function returns.
pub trait Boxing<F> {
    type Boxed;

    fn boxed(future: F) -> Self::Boxed;
}

/// For `impl Future`. The box keeps it `Unpin`, as the body's own future may have been.
#[derive(Debug)]
pub struct Opaque;

impl<F> Boxing<F> for Opaque {
    type Boxed = Pin<Box<F>>;

    fn boxed(future: F) -> Pin<Box<F>> {
        Box::pin(future)
    }
}

/// Each row lists a box type, the bounds on the future inside it, and its constructor.
macro_rules! boxes {
    ($($boxed:ty, [$($bound:ident),*], $new:expr;)*) => {$(
        impl<'a, T> BoxedFuture for $boxed {}

        #[diagnostic::do_not_recommend]
        impl<'a, T> DeclaredBox<Self, T> for $boxed {}

        impl<'a, T, F: Future<Output = T> $(+ $bound)* + 'a> Boxing<F> for $boxed {
            type Boxed = Self;

            fn boxed(future: F) -> Self {
                $new(future)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<'a, T: CarriesRefusal> CarriesRefusal for $boxed {
            fn refused(error: Error) -> Self {
                Self::boxed(async { T::refused(error) })
            }
        }
    )*};
}
boxes! {
    Pin<Box<dyn Future<Output = T> + 'a>>, [], Box::pin;
    Pin<Box<dyn Future<Output = T> + Send + 'a>>, [Send], Box::pin;
    Pin<Box<dyn Future<Output = T> + Sync + 'a>>, [Sync], Box::pin;
    Pin<Box<dyn Future<Output = T> + Unpin + 'a>>, [], |it| Box::pin(Box::pin(it));
    Pin<Box<dyn Future<Output = T> + Send + Sync + 'a>>, [Send, Sync], Box::pin;
    Pin<Box<dyn Future<Output = T> + Send + Unpin + 'a>>, [Send], |it| Box::pin(Box::pin(it));
    Box<dyn Future<Output = T> + Unpin + 'a>, [], |it| Box::new(Box::pin(it));
    Box<dyn Future<Output = T> + Send + Unpin + 'a>, [Send], |it| Box::new(Box::pin(it));
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold a guarded future",
    label = "this is not a boxed future",
    note = "make it `Pin<Box<dyn Future<Output = ..> + Send>>`, and return `Box::pin(..)`"
)]
pub trait DeclaredBox<B, T> {}

/// Infers the box type that a function returns, and its output. If the type is not a box, both stay
/// unknown, so the code that uses them causes no second error.
#[must_use]
pub fn declared_box<R: DeclaredBox<B, T>, B, T>(_: Witness<R>) -> (Witness<B>, Witness<T>) {
    (Witness::NEW, Witness::NEW)
}

#[diagnostic::on_unimplemented(
    message = "the body does not give a future of `{T}`",
    label = "the body gives `{Self}`"
)]
pub trait FutureOf<T, Taken> {
    fn take(self) -> Taken;
}

/// The future is boxed because another future captures it and then runs it, which would otherwise
/// store it twice.
#[diagnostic::do_not_recommend]
impl<F: IntoFuture<Output = T, IntoFuture = I>, T, I> FutureOf<T, Pin<Box<I>>> for F {
    fn take(self) -> Pin<Box<I>> {
        Box::pin(self.into_future())
    }
}

/// Nothing implements it.
pub trait Impossible {}

/// With a second candidate, `Taken` stays unknown when the output is wrong, and so the code that uses
/// it causes no second error.
#[diagnostic::do_not_recommend]
impl<F: Impossible, T> FutureOf<T, ()> for F {
    fn take(self) {}
}

pub fn take_future<F: FutureOf<T, Taken>, T, Taken>(_: Witness<T>, future: F) -> Taken {
    future.take()
}

pub fn box_future<B: Boxing<F>, F>(_: Witness<B>, future: F) -> B::Boxed {
    B::boxed(future)
}
