#![deny(warnings)]
#![allow(dead_code)]

use cycles_runtime::{Error, Unit, cycles, usd};

const FLAT: u16 = 5;

fn cost(n: &u32) -> u64 {
    u64::from(*n)
}

async fn lookup() -> Result<i64, Error> {
    Ok(2)
}

#[cycles(estimate = 0)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 9_223_372_036_854_775_807)]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = "$0.02", actual = "$1,000")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = FLAT, actual = FLAT)]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = prompt.len() * 2, actual = 3)]
async fn case_5(prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = |prompt| prompt.len(), actual = |n| *n)]
async fn case_6(prompt: String) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = |prompt: &str, n: u32| prompt.len() as u32 * n, actual = |spent: &u32| spent + n)]
async fn case_7(n: u32, prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = text.parse::<u8>(), actual = |n| n.checked_mul(2))]
async fn case_8(text: &str) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = lookup().await?, actual = n)]
async fn case_9(n: Option<u8>) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = || 4, actual = cost, use_estimate_if_actual_not_provided = false)]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = usd!("$1"), actual = { let n = text.len(); move |_| n })]
async fn case_11(text: String) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, unit = "usd_microcents")]
async fn case_12() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, unit = "TOKENS")]
async fn case_13() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, unit = "Credits")]
async fn case_14() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, unit = "risk_points")]
async fn case_15() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, unit = Unit::Tokens)]
async fn case_16() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = "$1", unit = Unit::UsdMicrocents)]
async fn case_17() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = !200_u8, use_estimate_if_actual_not_provided)]
async fn case_18() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = |text: impl AsRef<str>| text.as_ref().len())]
async fn case_19(text: impl AsRef<str>) -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
