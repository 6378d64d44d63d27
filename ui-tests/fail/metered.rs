use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, Stream};

// Fix: `metered, estimate = 1` to `metered` or `estimate = 1`
#[cycles(metered, estimate = 1)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, actual = |spent| *spent` to ``
#[cycles(metered, actual = |spent| *spent)]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, unit = "credits"` to `, unit = "tokens"` or ``
#[cycles(metered, unit = "credits")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: ` = |item| Some(*item)` to ``
#[cycles(metered, stream = |item| Some(*item))]
async fn case_4() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

// Fix: `meterd` to `metered`
#[cycles(meterd)]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
