use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, Stream};

#[cycles(metered, estimate = 1)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(metered, actual = |spent| *spent)]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(metered, unit = "credits")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(metered, stream = |item| Some(*item))]
async fn case_4() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

#[cycles(meterd)]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
