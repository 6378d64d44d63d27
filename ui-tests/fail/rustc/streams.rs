use std::ops::Range;

use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::mpsc::{Receiver, channel};

// Fix: `stream::Iter<Range<u32>>` to `impl Stream<Item = u32>` or `BoxStream<'static, u32>`
// Fix: `(0..9)` to `(0..9)` or `(0..9).boxed()`
#[cycles(estimate = 1, stream = |item| *item)]
async fn case_1() -> Result<stream::Iter<Range<u32>>, Error> {
    Ok(stream::iter(0..9))
}

// Fix: `Receiver<String>` to `impl Stream<Item = String>`
// Fix: `Ok(receiver)` to `let mut receiver = receiver; Ok(stream::poll_fn(move |cx| receiver.poll_recv(cx)))`
#[cycles(estimate = 1, stream = |item| item.len())]
async fn case_2() -> Result<Receiver<String>, Error> {
    let (_, receiver) = channel(1);
    Ok(receiver)
}

// Fix: `Range<u32>` to `impl Stream<Item = u32>`
// Fix: `0..9` to `stream::iter(0..9)`
#[cycles(estimate = 1, stream)]
async fn case_3() -> Result<Range<u32>, Error> {
    Ok(0..9)
}

// Fix: `|item| prompt.len() + *item` to `{ let length = prompt.len(); move |item| length + *item }`
#[cycles(estimate = 1, stream = |item| prompt.len() + *item)]
async fn case_4(prompt: String) -> Result<BoxStream<'static, usize>, Error> {
    Ok(stream::iter(0..9).map(move |item| item + prompt.len()).boxed())
}

// Fix: `|reply| prompt.len() + reply.len()` to `{ let length = prompt.len(); move |reply| length + reply.len() }`
#[cycles(estimate = 1, actual = |reply| prompt.len() + reply.len())]
async fn case_5(prompt: String) -> Result<Vec<String>, Error> {
    Ok(Vec::from([prompt]))
}

fn main() {
    let _: Option<&dyn Stream<Item = ()>> = None;
}
