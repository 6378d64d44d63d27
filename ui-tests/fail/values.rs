use cycles_runtime::{Error, cycles};

// Fix: `0.02` to `"$0.02"` or `cycles_runtime::Usd::from_dollars(0.02)`
#[cycles(estimate = 0.02)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"500"` to `500` or `"$5.00"`
#[cycles(estimate = "500")]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `$1,50` to `$1,500`
#[cycles(estimate = "$1,50")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `None` to `1`
#[cycles(estimate = None)]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `token` to `tokens`
#[cycles(estimate = 1, unit = "token")]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `tokens` to `"tokens"`
#[cycles(estimate = 1, unit = tokens)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `ttl = 30` to `ttl = "30s"` or `ttl_ms = 30_000`
#[cycles(estimate = 1, ttl = 30)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `ttl_ms = "30s"` to `ttl_ms = 30_000` or `ttl = "30s"`
#[cycles(estimate = 1, ttl_ms = "30s")]
async fn case_8() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `= wait` to `= "30s"` or `= std::time::Duration::from_secs(30)`
#[cycles(estimate = 1, ttl = wait)]
async fn case_9(wait: std::time::Duration) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `deny` to `reject`
#[cycles(estimate = 1, overage_policy = "deny")]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `release` to `recorded`
#[cycles(estimate = 1, on_error = "release")]
async fn case_11() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `background` to `"background"`
#[cycles(estimate = 1, settle = background)]
async fn case_12() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `7` to `"7"`
#[cycles(estimate = 1, agent = 7)]
async fn case_13() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"prod"` to `["prod"]`
#[cycles(estimate = 1, action_tags = "prod")]
async fn case_14() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, "a": 2` to ``
#[cycles(estimate = 1, metadata = { "a": 1, "a": 2 })]
async fn case_15() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"yes"` to `true`
#[cycles(estimate = 1, dry_run = "yes")]
async fn case_16() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `= on` to `= true`
#[cycles(estimate = 1, shadow = on)]
async fn case_17(on: bool) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `Ok(0)` to `|_| Ok(0)`
#[cycles(estimate = 1, fallback = Ok(0))]
async fn case_18() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `5` to `|value| cycles_runtime::Metrics::new()`
#[cycles(estimate = 1, metrics = 5)]
async fn case_19() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `None` to `|_| None`
#[cycles(estimate = 1, fallback = None)]
async fn case_20() -> Option<u32> {
    Some(1)
}

// Fix: `2f64` to `"$0.02"` or `cycles_runtime::Usd::from_dollars(0.02)`
#[cycles(estimate = 2f64)]
async fn case_21() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `ttl = 1.5` to `ttl = "1.5s"` or `ttl_ms = 1_500`
#[cycles(estimate = 1, ttl = 1.5)]
async fn case_22() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `5` to `|item| *item`
#[cycles(estimate = 1, stream = 5)]
async fn case_23() -> Result<impl futures_util::Stream<Item = u32>, Error> {
    Ok(futures_util::stream::iter([1]))
}

fn main() {}
