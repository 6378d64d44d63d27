//! Reads an option's expression as an amount, choosing by its type.

use std::marker::PhantomData;

use crate::call::{AmountValue, Quantity};
use crate::money::Usd;
use crate::protocol::Unit;

/// The call's unit may be dollars.
#[derive(Debug)]
pub struct Dollars;

#[derive(Debug)]
pub struct NotDollars;

#[diagnostic::on_unimplemented(
    message = "this amount is in dollars, and the call's `unit` is not",
    label = "a `Usd`",
    note = "remove `unit`, or give a count of that unit"
)]
pub trait TakesDollars {}

#[diagnostic::do_not_recommend]
impl TakesDollars for Dollars {}

#[must_use]
pub const fn is_dollars(unit: Unit) -> bool {
    matches!(unit, Unit::UsdMicrocents)
}

/// Method resolution selects `cycles_quantity`: first the inherent method, then those that take
/// `self`, then the one that takes `&self`. The earlier candidates make an untyped integer an
/// `i64`; it would otherwise become an `i32` and wrap. Because there is only one inherent method,
/// an expression that already has an error causes no second error.
#[derive(Debug)]
pub struct Reading<'a, T: ?Sized, U>(&'a T, PhantomData<U>);

impl<'a, T: ?Sized, U> Reading<'a, T, U> {
    pub fn of(_: U, value: &'a T) -> Self {
        Self(value, PhantomData)
    }
}

impl<U> Reading<'_, i64, U> {
    #[must_use]
    pub fn cycles_quantity(self) -> Quantity {
        Quantity::of(self.0)
    }
}

pub trait Wide {}
impl Wide for Option<i64> {}
impl<E> Wide for Result<i64, E> {}

pub trait WideAmount {
    fn cycles_quantity(self) -> Quantity;
}

impl<T: Wide + AmountValue, U> WideAmount for Reading<'_, T, U> {
    fn cycles_quantity(self) -> Quantity {
        Quantity::of(self.0)
    }
}

pub trait Money {}
impl Money for Usd {}
impl Money for Option<Usd> {}
impl<E> Money for Result<Usd, E> {}

pub trait MoneyAmount<U> {
    fn cycles_quantity(self) -> Quantity
    where
        U: TakesDollars;
}

impl<T: Money + AmountValue, U> MoneyAmount<U> for Reading<'_, T, U> {
    fn cycles_quantity(self) -> Quantity {
        Quantity::of(self.0)
    }
}

pub trait AnyAmount<T: ?Sized> {
    fn cycles_quantity(&self) -> Quantity
    where
        T: AmountValue;
}

impl<T: ?Sized, U> AnyAmount<T> for Reading<'_, T, U> {
    fn cycles_quantity(&self) -> Quantity
    where
        T: AmountValue,
    {
        Quantity::of(self.0)
    }
}

/// Calls a user's closure, giving its parameter a type.
pub fn apply<'a, T, A>(value: &'a T, closure: impl FnOnce(&'a T) -> A) -> A {
    closure(value)
}

/// A path given to `actual` names either a function or a constant. The marker keeps the two
/// implementations apart.
#[diagnostic::on_unimplemented(
    message = "`actual` cannot read an amount from `{T}` with this",
    label = "expected a function of `&{T}` that gives an integer, or an integer constant",
    note = "a closure works too: `actual = |value| ..`"
)]
pub trait ActualPath<'a, T, Marker> {
    fn read(self, value: &'a T) -> Quantity;
}

#[diagnostic::do_not_recommend]
impl<'a, T: 'a, A: AmountValue, F: FnOnce(&'a T) -> A> ActualPath<'a, T, fn(A)> for F {
    fn read(self, value: &'a T) -> Quantity {
        Quantity::of(&self(value))
    }
}

#[diagnostic::do_not_recommend]
impl<T, A: AmountValue> ActualPath<'_, T, ()> for A {
    fn read(self, _: &T) -> Quantity {
        Quantity::of(&self)
    }
}

pub fn read_path<'a, T, Marker>(value: &'a T, path: impl ActualPath<'a, T, Marker>) -> Quantity {
    path.read(value)
}
