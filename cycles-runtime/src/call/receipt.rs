//! Collects the charges that are made inside a future or a stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use futures_util::Stream;
use tokio::sync::oneshot;

use super::context::Scoped;
use crate::receipts::{Collector, ReceiptLine, Receipts};

fn collecting<F>(collector: &Arc<Collector>, inner: F) -> Scoped<F> {
    Scoped::collecting(Receipts::of(Arc::clone(collector)), inner)
}

/// Runs `future`, and returns its output together with the charges made inside it.
///
/// ```
/// # use cycles_runtime::{Amount, Budget, Client, Error, cycles, receipt};
/// #[cycles(estimate = 100, actual = |reply| reply.len(), unit = "tokens")]
/// async fn answer(question: &str) -> Result<String, Error> {
///     Ok(question.to_uppercase())
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// # let budget = Budget::new("tenant:acme", Amount::tokens(10_000));
/// # let client = Client::builder().tenant("acme").budget(budget).build()?;
/// let (reply, charges) = receipt(client.scope(answer("hello"))).await;
/// assert_eq!((&*reply?, charges[0].amount), ("HELLO", Amount::tokens(5)));
/// client.refund(&charges[0].id).await?;
/// # Ok(()) }
/// ```
///
/// The receipt lists the calls that began or ended inside `future` and have ended by the time it
/// completes, in the order in which they ended. A spawned task's calls are included if the task was
/// wrapped in [`inherit`](crate::inherit). Receipts may be nested; a charge then appears on each of
/// them. This function waits for the first attempt to settle each charge.
pub async fn receipt<F: IntoFuture>(future: F) -> (F::Output, Vec<ReceiptLine>) {
    let collector = Collector::open();
    let output = collecting(&collector, future.into_future()).await;
    (output, collector.close().await)
}

/// Like [`receipt`], for a stream.
///
/// The returned future resolves to the charges once the stream has ended or been dropped.
///
/// ```
/// # use cycles_runtime::{Amount, Budget, Client, Error, cycles, receipt_stream};
/// use futures_util::{StreamExt, stream};
///
/// #[cycles(estimate = 100, unit = "tokens")]
/// async fn turn(number: u32) -> Result<u32, Error> {
///     Ok(number)
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// # let budget = Budget::new("tenant:acme", Amount::tokens(10_000));
/// # let client = Client::builder().tenant("acme").budget(budget).build()?;
/// let (turns, charges) = receipt_stream(client.scope_stream(stream::iter(0..3).then(turn)));
/// assert_eq!(turns.count().await, 3);
/// assert_eq!(charges.await.len(), 3);
/// # Ok(()) }
/// ```
pub fn receipt_stream<S: Stream>(
    stream: S,
) -> (impl Stream<Item = S::Item>, impl Future<Output = Vec<ReceiptLine>> + Send + 'static + use<S>)
{
    let (collector, (on_end, ended)) = (Collector::open(), oneshot::channel::<()>());
    let stream = collecting(&collector, stream);
    let charges = async move {
        ended.await.unwrap_or_default();
        collector.close().await
    };
    (Collecting { stream, on_end: Some(on_end) }, charges)
}

pin_project_lite::pin_project! {
    struct Collecting<S> {
        // Dropped first, so that a call ended by the drop still appears on the receipt.
        #[pin]
        stream: Scoped<S>,
        on_end: Option<oneshot::Sender<()>>,
    }
}

impl<S: Stream> Stream for Collecting<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<S::Item>> {
        let mut this = self.project();
        let item = ready!(this.stream.as_mut().poll_next(cx));
        if item.is_none() {
            this.stream.clear();
            *this.on_end = None;
        }
        Poll::Ready(item)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.stream.size_hint()
    }
}
