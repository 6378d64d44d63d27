use cycles_runtime::{Error, cycles};

#[cycles(500)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate)]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate: 1, unit = "tokens")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1 unit = "tokens")]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, dimensions = { "a" = "b" })]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, metadata = [1])]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, crate = 1)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
