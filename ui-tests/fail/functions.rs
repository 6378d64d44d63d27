use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, BoxStream, Stream};

#[cycles(estimate = 1)]
fn blocking() -> Result<u32, Error> {
    Ok(1)
}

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

fn main() {
    let _ = (blocking(), NotAFunction);
}
