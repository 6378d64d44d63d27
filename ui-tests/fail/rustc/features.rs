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

fn main() {}
