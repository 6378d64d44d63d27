use cycles_runtime::{Error, cycles};

// Fix: `1` to `1` or `1, fallback = |error| 0`
// Fix: `u32` to `Result<u32, Error>` or `u32`
// Fix: `  1` to `  Ok(1)` or `  1`
#[cycles(estimate = 1)]
async fn case_1() -> u32 {
    1
}

// Fix: `1` to `1, fallback = |error| ()`
#[cycles(estimate = 1)]
async fn case_2() {
    
}

// Fix: `std::io::Error` to `Box<dyn std::error::Error>`
#[cycles(estimate = 1)]
async fn case_3() -> Result<u32, std::io::Error> {
    Ok(1)
}

// Fix: `"one"` to `1`
#[cycles(estimate = 1)]
async fn case_4() -> Result<u32, Error> {
    Ok("one")
}

fn main() {}
