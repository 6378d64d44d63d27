//! Types the stream that a function returns, and the closure of `stream`.

use std::pin::Pin;

use futures_util::Stream;

use super::shape::Shape;
use crate::call::Quantity;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold a guarded stream",
    label = "expected `impl Stream` or a boxed stream",
    note = "return `impl Stream<Item = ..>` or a `BoxStream` in its place",
    note = "make a stream of a receiver with `stream::poll_fn(move |cx| receiver.poll_recv(cx))`, \
            and of an iterator with `stream::iter(..)`"
)]
pub trait BoxedStream<Given, Wanted> {
    fn given(self) -> Given;
    fn wanted(stream: Wanted) -> Self;
}

#[diagnostic::do_not_recommend]
impl<S: Stream + ?Sized> BoxedStream<Self, Self> for Pin<Box<S>> {
    fn given(self) -> Self {
        self
    }

    fn wanted(stream: Self) -> Self {
        stream
    }
}

/// Returns the stream, and a function through which its wrapper can coerce to the same type. If the
/// type is not a box, `Given` and `Wanted` stay unknown, so the code that uses them causes no
/// second error.
pub fn unbox_stream<B: BoxedStream<Given, Wanted>, Given, Wanted>(
    stream: B,
) -> (Given, fn(Wanted) -> B) {
    (stream.given(), B::wanted)
}

/// Applies `read` to each item that is not an error.
pub fn totals<S: Shape>(
    items: S,
    mut read: impl FnMut(&S::Value) -> Quantity,
) -> impl FnMut(&S::Whole) -> Option<Quantity> {
    move |item| items.peek(item).map(&mut read)
}

/// For a bare `stream` option, which only distinguishes errors from other items.
pub fn no_totals<S: Shape>(items: S) -> impl FnMut(&S::Whole) -> Option<Quantity> {
    totals(items, |_| Quantity::ABSENT)
}
