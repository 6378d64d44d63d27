#![deny(deprecated)]

use cycles_runtime::{Error, cycles};

// The crate that applies the fixes has the feature.
#[cycles(metered)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `metered` to `metered` or `metered, fallback = |error| 0`
// Fix: `u32` to `Result<u32, Error>` or `u32`
// Fix: `1` to `Ok(1)` or `1`
#[cycles(metered)]
async fn case_2() -> u32 {
    1
}

type Later<T> = futures_util::future::BoxFuture<'static, T>;

// Fix: `Later<u32>` to `Later<Result<u32, Error>>`
// Fix: `{ 1 }` to `{ Ok(1) }`
#[cycles(metered)]
fn case_3() -> Later<u32> {
    Box::pin(async { 1 })
}

// Fix: `Later<u32>` to `futures_util::future::BoxFuture<'static, u32>`
#[cycles(metered, fallback = |_| Box::pin(async { 0 }))]
fn case_4() -> Later<u32> {
    Box::pin(async { 1 })
}

fn main() {}
