//! A stream whose call stays open until its last item.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use futures_util::Stream;

use super::context::Scoped;
use super::{End, Hold, Quantity, Settling};

pin_project_lite::pin_project! {
    pub struct GuardedStream<S, F> {
        // Dropped before the hold, so that its destructors can still record spend.
        #[pin]
        stream: Scoped<S>,
        total: F,
        hold: Hold,
        settling: Option<Settling>,
    }
}

#[doc(hidden)]
impl Hold {
    /// `total` returns an item's running total, or `None` for an item that is an error.
    pub fn stream<S, F>(mut self, stream: S, total: F) -> Pin<Box<GuardedStream<S, F>>>
    where
        S: Stream,
        F: FnMut(&S::Item) -> Option<Quantity>,
    {
        self.streaming();
        Box::pin(GuardedStream { stream: self.scope(stream), total, hold: self, settling: None })
    }
}

impl<S: Stream, F: FnMut(&S::Item) -> Option<Quantity>> Stream for GuardedStream<S, F> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<S::Item>> {
        let mut this = self.project();
        match this.hold.watch(|| this.stream.as_mut().with(|stream| stream.poll_next(cx))) {
            Some(Poll::Pending) => return Poll::Pending,
            Some(Poll::Ready(Some(item))) => {
                let read = || this.stream.as_mut().with(|_| (this.total)(&item)).flatten();
                let total = this.hold.callback("stream", read);
                this.hold.saw_item(matches!(total, Some(None)));
                if let Some(total) = total.flatten().filter(|total| !total.is_absent()) {
                    this.hold.total(total);
                }
                return Poll::Ready(Some(item));
            }
            Some(Poll::Ready(None)) => {
                this.stream.clear();
                *this.settling = Some(this.hold.end(End::Success));
            }
            None => {}
        }
        if let Some(settling) = this.settling {
            ready!(Pin::new(settling).poll(cx));
        }
        *this.settling = None;
        Poll::Ready(None)
    }
}
