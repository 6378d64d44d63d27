use std::time::Duration;

use cycles_runtime::{Error, Unit, cycles};

const TOO_SHORT: Duration = Duration::from_millis(999);
const NEGATIVE: i32 = -5_000;

// Fix: `TOO_SHORT` to `Duration::from_secs(1)`
#[cycles(estimate = 1, ttl = TOO_SHORT)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `61` to `60`
#[cycles(estimate = 1, grace_period = Duration::from_secs(61))]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `NEGATIVE` to `-NEGATIVE`
#[cycles(estimate = 1, ttl_ms = NEGATIVE)]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `NEGATIVE` to `Duration::from_secs(5)`
#[cycles(estimate = 1, ttl = NEGATIVE)]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `TOO_SHORT` to `5_000`
#[cycles(estimate = 1, ttl_ms = TOO_SHORT)]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"$1", unit = Unit::Tokens` to `1, unit = Unit::Tokens` or `"$1"`
#[cycles(estimate = "$1", unit = Unit::Tokens)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `MAX` to `ZERO`
#[cycles(estimate = 1, wait = Duration::MAX)]
async fn wait_1() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
