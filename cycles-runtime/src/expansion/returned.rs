//! Uses the type of a body's return value to decide whether it is a future that still has to run.
//!
//! Method resolution chooses between [`Finished`] and [`Unfinished`], which have the same methods.

#![expect(clippy::unused_self, reason = "the receiver's type chooses the method")]

use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;

use futures_util::future::Either;

use super::blocking::end_blocking;
use super::boxing::{BoxedFuture, Boxing};
use super::guarded_future::GuardedFuture;
use super::shape::{Carrier, Fallible, Plain, Witness, markers};
use crate::call::{End, Hold, MapError, PaidForFuture, Payer};

markers! {
    /// A value of type `V`. `Made` is [`NewBox`] or [`AnyBox`].
    Returned<V, Made>;
    /// A value that is not a future, or one that cannot be guarded.
    Finished<V>;
    /// A future of a `T`, which is returned in the box `B`.
    Unfinished<T, B>;
}

/// The body ends in `Box::pin(..)`, and its future is wrapped before it becomes a trait object.
#[derive(Debug)]
pub struct NewBox;

/// The body returns a trait object.
#[derive(Debug)]
pub struct AnyBox;

/// Wrapping a `dyn Future<Output = T> + 'a` needs `T: 'a`, but method resolution cannot test
/// lifetimes. `Unpin` serves as a proxy: `T: 'a` holds unless `T` is generic, and a generic type is
/// `Unpin` only if a bound says so.
pub trait CanWrap<T> {}
impl<T> CanWrap<T> for NewBox {}
impl<T: Unpin> CanWrap<T> for AnyBox {}

impl<V, Made> Returned<V, Made> {
    #[must_use]
    pub fn new(_: Witness<V>, _: Made) -> Self {
        Self(PhantomData)
    }
}

// Method resolution tries these in order.
impl<B: BoxedFuture, Made: CanWrap<B::Output>> Returned<B, Made> {
    #[must_use]
    pub fn cycles_work(self) -> Unfinished<B::Output, B> {
        Unfinished(PhantomData)
    }
}

pub trait OtherFuture<F> {
    #[deprecated = "this future runs outside the guard, since its type cannot hold another. Return \
        `impl Future<Output = ..>`, or `Box::pin(..)` as a `Pin<Box<dyn Future<Output = ..> + Send>>`"]
    fn cycles_work(&self) -> Finished<F> {
        Finished(PhantomData)
    }
}

impl<F: Future, Made> OtherFuture<F> for Returned<F, Made> {}

pub trait FutureInside<V> {
    #[deprecated = "this future runs outside the guard, which can wrap only an `impl Future` or a \
        `BoxFuture`, alone or written out in an `Option`. Return one of those"]
    fn cycles_work(&self) -> Finished<V> {
        Finished(PhantomData)
    }
}

impl<F: Future, Made> FutureInside<Option<F>> for Returned<Option<F>, Made> {}
impl<F: Future, Made> FutureInside<Vec<F>> for Returned<Vec<F>, Made> {}

pub trait NoFuture<V> {
    fn cycles_work(&mut self) -> Finished<V> {
        Finished(PhantomData)
    }
}

impl<V, Made> NoFuture<V> for Returned<V, Made> {}

// The return type contains an `impl Future` inside another type. These methods distinguish a
// `Result` from any other wrapper.
impl<F, E> Fallible<F, E> {
    #[must_use]
    pub fn cycles_opaque_work<T>(self, output: Witness<T>) -> Unfinished<T, OpaqueEither> {
        Unfinished::opaque(output)
    }
}

impl<V> Plain<V> {
    #[deprecated = "this future runs outside the guard, since it is inside another type. Put \
        `#[cycles]` on a function that returns it alone, or in a `Result` or `Option`"]
    #[must_use]
    pub fn cycles_opaque_work<T>(self, _: Witness<T>) -> Finished<V> {
        Finished(PhantomData)
    }
}

impl<V> Finished<V> {
    #[must_use]
    pub fn new(_: Witness<V>) -> Self {
        Self(PhantomData)
    }

    /// Nothing is kept across an await, so the value's type needs no bounds.
    #[must_use]
    pub fn cycles_output<Given>(self, _: &Given) -> Witness<()> {
        Witness::NEW
    }

    pub fn cycles_read_early(self) {}

    pub fn cycles_guard<C>(
        self,
        mut hold: Hold,
        value: V,
        _: C,
        measure: impl FnOnce(&mut Hold, &Result<V, Infallible>) -> bool,
    ) -> V {
        let output = Ok(value);
        measure(&mut hold, &output);
        end_blocking(&mut hold, End::Success);
        let Ok(value) = output;
        value
    }

    pub fn cycles_unguarded(self, value: V) -> V {
        value
    }

    pub fn cycles_check_output(self) {}

    pub fn cycles_check_fallback(self) {}

    pub fn cycles_pay_for(self, _: &Payer, value: V, _: MapError<()>) -> V {
        value
    }
}

/// For an `impl Future` that is either the body's, in its wrapper, or that of a `fallback`.
#[derive(Debug)]
pub struct OpaqueEither;

impl<F: Future, C: Carrier<F::Output>, M> Boxing<GuardedFuture<F, C, M>> for OpaqueEither {
    type Boxed = Pin<Box<Either<GuardedFuture<F, C, M>, F>>>;

    fn boxed(future: GuardedFuture<F, C, M>) -> Self::Boxed {
        Box::pin(Either::Left(future))
    }
}

impl<F: Future> Boxing<PaidForFuture<F>> for OpaqueEither {
    type Boxed = Pin<Box<Either<PaidForFuture<F>, F>>>;

    fn boxed(future: PaidForFuture<F>) -> Self::Boxed {
        Box::pin(Either::Left(future))
    }
}

impl<T> Unfinished<T, OpaqueEither> {
    #[must_use]
    pub fn opaque(_: Witness<T>) -> Self {
        Self(PhantomData)
    }

    pub fn cycles_unguarded<Wrapped, F>(self, future: F) -> Pin<Box<Either<Wrapped, F>>> {
        Box::pin(Either::Right(future))
    }
}

impl<T, E, B> Unfinished<Result<T, E>, B> {
    pub fn cycles_check_output(self) {}
}

pub trait OutputLosesRefusal: Sized {
    #[deprecated = "the caller cannot learn that a request of this future was refused. Make its \
        output a `Result<T, E>` where `E: From<cycles_runtime::Error>`"]
    fn cycles_check_output(self) {}
}

impl<T, B> OutputLosesRefusal for Unfinished<T, B> {}

impl<T, B> Unfinished<T, B> {
    #[must_use]
    pub fn cycles_output(self, _: &impl IntoFuture<Output = T>) -> Witness<T> {
        Witness::NEW
    }

    #[deprecated = "this is read when the function returns, before its future runs. To read it \
        afterwards, write `{ let copy = ..; move |_| .. }`"]
    pub fn cycles_read_early(self) {}

    #[deprecated = "this `fallback` does not apply to the requests of the returned future. For \
        that, write the return type out as `impl Future<Output = ..>` or `BoxFuture<'_, ..>`"]
    pub fn cycles_check_fallback(self) {}

    /// `measure` reads the cost from the future's output, and returns whether the output is a
    /// success.
    pub fn cycles_guard<F, C, M>(self, hold: Hold, future: F, _: C, measure: M) -> B::Boxed
    where
        F: IntoFuture<Output = T>,
        C: Carrier<T>,
        M: FnOnce(&mut Hold, &T) -> bool,
        B: Boxing<GuardedFuture<F::IntoFuture, C, M>>,
    {
        B::boxed(GuardedFuture::new(hold, future.into_future(), measure))
    }

    pub fn cycles_pay_for<F>(self, payer: &Payer, future: F, map_error: MapError<T>) -> B::Boxed
    where
        F: IntoFuture<Output = T>,
        B: Boxing<PaidForFuture<F::IntoFuture>>,
    {
        B::boxed(payer.future(future.into_future(), map_error))
    }
}
