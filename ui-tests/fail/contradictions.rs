use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, Stream};

// Fix: `, ttl_ms = 5_000` to ``
#[cycles(estimate = 1, ttl = "5s", ttl_ms = 5_000)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, grace_period = "1s"` to ``
#[cycles(estimate = 1, grace_period_ms = 0, grace_period = "1s")]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, shadow` to ``
#[cycles(estimate = 1, dry_run, shadow)]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"$0.02", unit = "tokens"` to `2, unit = "tokens"` or `"$0.02"`
#[cycles(estimate = "$0.02", unit = "tokens")]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `stream, actual = 2` to `stream = |item| *item`
#[cycles(estimate = 1, stream, actual = 2)]
async fn case_5() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

// Fix: `, metrics = |_| todo!()` to ``
// Fix: `iter([1])` to `iter([1].into_iter().inspect(|_| cycles_runtime::current().unwrap().set_metrics(Default::default())))`
#[cycles(estimate = 1, stream, metrics = |_| todo!())]
async fn case_6() -> Result<impl Stream<Item = u32>, Error> {
    Ok(stream::iter([1]))
}

fn main() {}
