use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, BoxStream, Stream};

// Fix: `#[cycles(estimate = 1)]` to ``
#[cycles(estimate = 1)]
struct NotAFunction;

// Fix: `1` to `1, stream = |item| *item` or `1, stream`
#[cycles(estimate = 1)]
async fn case_3() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

// Fix: `1` to `1, stream = |item| *item` or `1, stream`
#[cycles(estimate = 1)]
async fn case_4() -> Result<BoxStream<'static, u32>, Error> {
    Ok(Box::pin(stream::empty()))
}

// Fix: `impl Stream<Item = u32>` to `Result<impl Stream<Item = u32>, Error>`
// Fix: `stream::iter([1])` to `Ok(stream::iter([1]))`
#[cycles(estimate = 1, stream)]
async fn case_5() -> impl Stream<Item = u32> {
    stream::iter([1])
}

// Fix: `stream` to `actual = |value| *value`
#[cycles(estimate = 1, stream)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

trait Model {
    // Fix: `#[cycles(estimate = 1)]` to ``
    #[cycles(estimate = 1)]
    async fn ask(&self) -> Result<u32, Error>;
}

// Fix: `1` to `1, stream = |item| *item` or `1, stream`
#[cycles(estimate = 1)]
async fn case_7() -> Result<std::pin::Pin<Box<dyn Stream<Item = u32>>>, Error> {
    Ok(Box::pin(stream::empty()))
}

#[allow(unused_parens)]
// Fix: `1` to `1, stream = |item| *item` or `1, stream`
#[cycles(estimate = 1)]
async fn case_8() -> Result<(impl Stream<Item = u32> + Send), Error> {
    Ok(stream::iter([1]))
}

// Fix: `stream` to `actual = |value| value.0`
#[cycles(estimate = 1, stream)]
async fn case_9() -> Result<(u32, u32), Error> {
    Ok((1, 2))
}

macro_rules! returning {
    ($output:ty) => {
        // Fix: `1` to `1, stream = |item| *item` or `1, stream`
        #[cycles(estimate = 1)]
        async fn case_10() -> $output {
            Ok(Box::pin(stream::empty()))
        }
    };
}
returning!(Result<BoxStream<'static, u32>, Error>);

// Fix: `1` to `1, stream = |item| *item` or `1, stream`
// Fix: `impl Stream<Item = u32>` to `Result<impl Stream<Item = u32>, Error>`
// Fix: `stream::iter([1])` to `Ok(stream::iter([1]))`
#[cycles(estimate = 1)]
fn case_11() -> impl Stream<Item = u32> {
    stream::iter([1])
}

// Fix: `const fn` to `fn`
#[cycles(estimate = 1, fallback = |_| 0)]
const fn case_12() -> u32 {
    1
}

// Fix: `impl Iterator` to `impl Stream`
// Fix: `0..9` to `stream::iter(0..9)`
#[cycles(estimate = 1, stream = |item| *item)]
async fn case_13() -> Result<impl Iterator<Item = u32>, Error> {
    Ok(0..9)
}

// Fix: `|item| *item + *rate` to `{ let copy = *rate; move |item| *item + copy }`
#[cycles(estimate = 1, stream = |item| *item + *rate)]
async fn case_14(rate: &u32) -> Result<BoxStream<'static, u32>, Error> {
    Ok(Box::pin(stream::empty()))
}

trait Service {
    type Future;

    fn call(&mut self) -> Self::Future;
}

impl Service for u32 {
    type Future = futures_util::future::BoxFuture<'static, Result<u32, Error>>;

    // Fix: `|count| *count * *self` to `{ let copy = *self; move |count| *count * copy }`
    #[cycles(estimate = 1, actual = |count| *count * *self)]
    fn call(&mut self) -> Self::Future {
        Box::pin(async { Ok(1) })
    }
}

fn main() {
    let _ = NotAFunction;
}
