use cycles_runtime::{Error, cycles};

#[cycles(estimate = 1)]
async fn case_1() -> u32 {
    1
}

#[cycles(estimate = 1)]
async fn case_2() {
    
}

#[cycles(estimate = 1)]
async fn case_3() -> Result<u32, std::io::Error> {
    Ok(1)
}

#[cycles(estimate = 1)]
async fn case_4() -> Result<u32, Error> {
    Ok("one")
}

fn main() {}
