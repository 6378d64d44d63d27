use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, BoxStream, Stream};

#[cycles(estimate = 1)]
struct NotAFunction;

#[cycles(estimate = 1)]
async fn case_3() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

#[cycles(estimate = 1)]
async fn case_4() -> Result<BoxStream<'static, u32>, Error> {
    Ok(Box::pin(stream::empty()))
}

#[cycles(estimate = 1, stream)]
async fn case_5() -> impl Stream<Item = u32> {
    stream::iter([1])
}

#[cycles(estimate = 1, stream)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

trait Model {
    #[cycles(estimate = 1)]
    async fn ask(&self) -> Result<u32, Error>;
}

#[cycles(estimate = 1)]
async fn case_7() -> Result<std::pin::Pin<Box<dyn Stream<Item = u32>>>, Error> {
    Ok(Box::pin(stream::empty()))
}

#[allow(unused_parens)]
#[cycles(estimate = 1)]
async fn case_8() -> Result<(impl Stream<Item = u32> + Send), Error> {
    Ok(stream::iter([1]))
}

#[cycles(estimate = 1, stream)]
async fn case_9() -> Result<(u32, u32), Error> {
    Ok((1, 2))
}

macro_rules! returning {
    ($output:ty) => {
        #[cycles(estimate = 1)]
        async fn case_10() -> $output {
            Ok(Box::pin(stream::empty()))
        }
    };
}
returning!(Result<BoxStream<'static, u32>, Error>);

#[cycles(estimate = 1, stream)]
fn case_11() -> Result<BoxStream<'static, u32>, Error> {
    Ok(Box::pin(stream::empty()))
}

#[cycles(estimate = 1, fallback = |_| 0)]
const fn case_12() -> u32 {
    1
}

fn main() {
    let _ = NotAFunction;
}
