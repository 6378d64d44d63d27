use cycles_runtime::{Error, Metrics, cycles};
use futures_util::stream::{self, Stream};

// Fix: `*n` to `Metrics::new()`
#[cycles(estimate = 1, metrics = |n| *n)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `String` to `u32`
#[cycles(estimate = 1, metrics = |_: &String| Metrics::new())]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"busy"` to `Ok(0)`
#[cycles(estimate = 1, fallback = |_| "busy")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `String` to `Error`
#[cycles(estimate = 1, fallback = |_: String| Ok(0))]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `f64::from(*n)` to `cycles_runtime::Usd::from_dollars(f64::from(*n))`
#[cycles(estimate = 1, stream = |n| f64::from(*n))]
async fn case_5() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

// Fix: `&String| text.len()` to `&u32| *text`
#[cycles(estimate = 1, stream = |text: &String| text.len())]
async fn case_6() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

// Fix: `| n` to `| n > 0`
#[cycles(estimate = 1, dry_run = |n| n)]
async fn case_7(n: u32) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `String` to `cycles_runtime::Client`
#[cycles(estimate = 1, client = name)]
async fn case_8(name: String) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `u32| prompt` to `&str| prompt.len()`
#[cycles(estimate = |prompt: u32| prompt)]
async fn case_9(prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `drop` to `Err`
#[cycles(estimate = 1, fallback = drop)]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `1` to `1, fallback = |error| 0`
#[cycles(estimate = 1)]
fn case_11() -> u32 {
    1
}

// Fix: `cycles_runtime::Usd| prompt` to `&str| prompt.len()`
#[cycles(estimate = |prompt: cycles_runtime::Usd| prompt)]
async fn case_12(prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
