use cycles_runtime::{Error, cycles};

async fn cheaper(_: Error) -> Result<u32, Error> {
    Ok(0)
}

// Fix: `cheaper` to `cheaper` or `Err`
// Fix: `fn` to `async fn` or `fn`
#[cycles(estimate = 1, fallback = cheaper)]
fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `fn` to `async fn`
#[cycles(estimate = 1)]
fn case_2() -> Result<u32, Error> {
    Ok(std::future::ready(1).await)
}

fn main() {}
