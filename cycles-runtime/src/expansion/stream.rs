//! Types the closure of `stream`.

use super::shape::Shape;
use crate::call::Quantity;

/// Applies `read` to each item that is not an error.
pub fn totals<S: Shape>(
    items: S,
    mut read: impl FnMut(&S::Value) -> Quantity,
) -> impl FnMut(&S::Whole) -> Option<Quantity> {
    move |item| items.peek(item).map(&mut read)
}

/// For a bare `stream`, which only tells errors from other items.
pub fn no_totals<S: Shape>(items: S) -> impl FnMut(&S::Whole) -> Option<Quantity> {
    totals(items, |_| Quantity::ABSENT)
}
