#![deny(unused)]
#![allow(dead_code)]

use cycles_runtime::{Error, cycles};

// Fix: `forgotten` to `_forgotten`
// Fix: `mut steady` to `steady`
// Fix: `spare` to `_spare`
#[cycles(estimate = counted)]
async fn case_1(counted: u32, forgotten: u32, mut steady: u32) -> Result<u32, Error> {
    let spare = 1;
    Ok(steady)
}

fn main() {
    drop(case_1(1, 2, 3));
}
