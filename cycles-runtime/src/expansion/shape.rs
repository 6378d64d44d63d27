//! Handles a function's return type without naming it, since it may be an alias or `impl Trait`.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use futures_util::Stream;
use sync_wrapper::SyncWrapper;

use crate::call::{End, Hold, Settling};
use crate::error::Error;

/// Declares types that hold nothing, and are `Copy` and `Send` whatever their parameters.
macro_rules! markers {
    ($($(#[$doc:meta])* $name:ident<$($parameter:ident),*>;)*) => {$(
        $(#[$doc])*
        pub struct $name<$($parameter),*>(PhantomData<fn($($parameter),*) -> ($($parameter,)*)>);

        impl<$($parameter),*> Copy for $name<$($parameter),*> {}

        impl<$($parameter),*> Clone for $name<$($parameter),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter),*> std::fmt::Debug for $name<$($parameter),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}
pub(super) use markers;

markers! {
    /// A zero-sized value that carries an inferred type, so generated code can use a type it cannot name.
    Witness<R>;
    Fallible<T, E>;
    Plain<R>;
    /// An `Option` of a future. Like an error, `None` means that there is no work to do.
    Optional<T>;
}

impl<R> Witness<R> {
    pub const NEW: Self = Self(PhantomData);

    /// Only ever written in a branch that cannot run.
    #[must_use]
    pub fn never(self) -> R {
        unreachable!()
    }

    pub fn is(self, value: R) -> R {
        value
    }

    /// Runs the body of a plain function, which takes its return type from this.
    pub fn call(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    /// For a type that is known not to be a `Result`, although it is not yet inferred.
    #[must_use]
    pub fn cycles_plain_shape(self) -> Plain<R> {
        Plain(PhantomData)
    }

    #[must_use]
    pub fn of(_: &R) -> Self {
        Self::NEW
    }

    #[must_use]
    pub fn of_output(_: &impl Future<Output = R>) -> Self {
        Self::NEW
    }

    #[must_use]
    pub fn of_item(_: &impl Stream<Item = R>) -> Self {
        Self::NEW
    }
}

// Inherent methods are tried first, and `AnyType` covers all other types.
impl<T, E> Witness<Result<T, E>> {
    #[must_use]
    pub fn cycles_shape(self) -> Fallible<T, E> {
        Fallible(PhantomData)
    }

    #[must_use]
    pub fn cycles_with_any_value<V>(self) -> Witness<Result<V, E>> {
        Witness::NEW
    }
}

impl<T> Witness<Option<T>> {
    #[must_use]
    pub fn cycles_optional_shape(self) -> Optional<T> {
        Optional(PhantomData)
    }
}

impl<R: Send> Witness<R> {
    #[must_use]
    pub fn cycles_carrier(self) -> Across {
        Across
    }
}

pub trait AnyType<R>: Sized {
    fn cycles_shape(self) -> Plain<R> {
        Plain(PhantomData)
    }

    #[must_use]
    fn cycles_with_any_value(self) -> Self {
        self
    }

    fn cycles_carrier(self) -> HandOff {
        HandOff
    }
}

impl<R> AnyType<R> for Witness<R> {}

/// A substitute for `!`. Its field is private, so the compiler does not flag the code after it as
/// unreachable.
#[derive(Debug)]
pub struct Never(Infallible);

impl Never {
    pub fn diverge(self) -> ! {
        match self.0 {}
    }
}

/// A return type, as a value and an error.
pub trait Shape: Copy {
    type Whole;
    type Value;
    type Error;

    fn split(self, whole: Self::Whole) -> Result<Self::Value, Self::Error>;
    fn join(parts: Result<Self::Value, Self::Error>) -> Self::Whole;
    fn peek(self, whole: &Self::Whole) -> Option<&Self::Value>;

    /// A place where `value` can coerce to the declared type.
    fn succeed(self, value: Self::Value) -> Self::Whole {
        Self::join(Ok(value))
    }

    fn fail(self, error: Self::Error) -> Self::Whole {
        Self::join(Err(error))
    }

    fn value(self) -> Witness<Self::Value> {
        Witness::NEW
    }

    fn error(self) -> Witness<Self::Error> {
        Witness::NEW
    }
}

impl<T, E> Shape for Fallible<T, E> {
    type Whole = Result<T, E>;
    type Value = T;
    type Error = E;

    fn split(self, whole: Result<T, E>) -> Result<T, E> {
        whole
    }

    fn join(parts: Result<T, E>) -> Result<T, E> {
        parts
    }

    fn peek(self, whole: &Result<T, E>) -> Option<&T> {
        whole.as_ref().ok()
    }
}

impl<T> Shape for Optional<T> {
    type Whole = Option<T>;
    type Value = T;
    type Error = ();

    fn split(self, whole: Option<T>) -> Result<T, ()> {
        whole.ok_or(())
    }

    fn join(parts: Result<T, ()>) -> Option<T> {
        parts.ok()
    }

    fn peek(self, whole: &Option<T>) -> Option<&T> {
        whole.as_ref()
    }
}

impl<R> Shape for Plain<R> {
    type Whole = R;
    type Value = R;
    type Error = Infallible;

    fn split(self, whole: R) -> Result<R, Infallible> {
        Ok(whole)
    }

    fn join(Ok(value): Result<R, Infallible>) -> R {
        value
    }

    fn peek(self, whole: &R) -> Option<&R> {
        Some(whole)
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot carry a refusal",
    label = "a call that is refused must return something",
    note = "return `Result<T, E>` and implement `From<cycles_runtime::Error>` for `E`",
    note = "or say what to return instead, with `fallback = |error| ..`"
)]
pub trait CarriesRefusal {
    fn refused(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> CarriesRefusal for Result<T, E> {
    fn refused(error: Error) -> Self {
        Err(error.into())
    }
}

#[must_use]
pub fn refuse<R: CarriesRefusal>(error: Error) -> R {
    R::refused(error)
}

/// Determines whether a `V` is kept while the settlement is awaited (`Across`) or returned at once
/// (`HandOff`). A value that is not `Send` must not be kept, or the function's future would stop
/// being `Send`. Even its type must not appear in the awaited future.
pub trait Carrier<V> {
    type Held;

    fn hold(value: V) -> Result<Self::Held, V>;
    fn give_back(held: Self::Held) -> V;
}

#[derive(Debug)]
pub struct Across;

#[derive(Debug)]
pub struct HandOff;

impl<V> Carrier<V> for Across {
    type Held = V;

    fn hold(value: V) -> Result<V, V> {
        Ok(value)
    }

    fn give_back(held: V) -> V {
        held
    }
}

impl<V> Carrier<V> for HandOff {
    type Held = Infallible;

    fn hold(value: V) -> Result<Infallible, V> {
        Err(value)
    }

    fn give_back(held: Infallible) -> V {
        match held {}
    }
}

/// Resolves to the function's result after the first attempt to settle the call.
#[derive(Debug)]
pub struct Finishing<Held, R> {
    /// Without the attribute, a future does not store its result, so the result must not affect
    /// this type's auto traits.
    held: AssertUnwindSafe<SyncWrapper<Option<Held>>>,
    give_back: fn(Held) -> R,
    settling: Settling,
}

impl<Held, R> Finishing<Held, R> {
    pub(super) fn new(held: Held, give_back: fn(Held) -> R, settling: Settling) -> Self {
        Self { held: AssertUnwindSafe(SyncWrapper::new(Some(held))), give_back, settling }
    }
}

/// The stored result is only ever moved, never pinned.
impl<Held, R> Unpin for Finishing<Held, R> {}

impl<Held, R> Future for Finishing<Held, R> {
    type Output = R;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<R> {
        ready!(Pin::new(&mut self.settling).poll(cx));
        self.held.get_mut().take().map(self.give_back).map_or(Poll::Pending, Poll::Ready)
    }
}

type Finish<S, V, E> = ControlFlow<
    <S as Shape>::Whole,
    Finishing<
        Result<
            <V as Carrier<<S as Shape>::Value>>::Held,
            <E as Carrier<<S as Shape>::Error>>::Held,
        >,
        <S as Shape>::Whole,
    >,
>;

/// Ends the call. Breaks with the result if it cannot be kept across an await.
pub fn finish<S, V, E>(call: &mut Hold, shape: S, whole: S::Whole, _: V, _: E) -> Finish<S, V, E>
where
    S: Shape,
    V: Carrier<S::Value>,
    E: Carrier<S::Error>,
{
    let parts = shape.split(whole);
    let settling = call.end(if parts.is_ok() { End::Success } else { End::Error });
    let held = match parts {
        Ok(value) => V::hold(value).map(Ok).map_err(Ok),
        Err(error) => E::hold(error).map(Err).map_err(Err),
    };
    let join = |held: Result<_, _>| S::join(held.map(V::give_back).map_err(E::give_back));
    match held {
        Ok(held) => ControlFlow::Continue(Finishing::new(held, join, settling)),
        Err(parts) => ControlFlow::Break(S::join(parts)),
    }
}
