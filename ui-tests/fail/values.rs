use cycles_runtime::{Error, cycles};

#[cycles(estimate = 0.02)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = "500")]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = "$1,50")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = None)]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, unit = "token")]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, unit = tokens)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, ttl = 30)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, ttl_ms = "30s")]
async fn case_8() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, ttl = wait)]
async fn case_9(wait: std::time::Duration) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, overage_policy = "deny")]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, on_error = "release")]
async fn case_11() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, settle = background)]
async fn case_12() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, agent = 7)]
async fn case_13() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, action_tags = "prod")]
async fn case_14() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, metadata = { "a": 1, "a": 2 })]
async fn case_15() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, dry_run = "yes")]
async fn case_16() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, shadow = on)]
async fn case_17(on: bool) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, fallback = Ok(0))]
async fn case_18() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, metrics = 5)]
async fn case_19() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, fallback = None)]
async fn case_20() -> Option<u32> {
    Some(1)
}

#[cycles(estimate = 2f64)]
async fn case_21() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, ttl = 1.5)]
async fn case_22() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, stream = 5)]
async fn case_23() -> Result<impl futures_util::Stream<Item = u32>, Error> {
    Ok(futures_util::stream::iter([1]))
}

fn main() {}
