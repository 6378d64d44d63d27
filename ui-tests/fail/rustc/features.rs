use cycles_runtime::{Error, cycles};

#[cycles(metered)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
