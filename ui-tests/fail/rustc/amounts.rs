use cycles_runtime::{Error, cycles};

struct Reply {
    tokens: u32,
    dollars: f64,
}

const PRICE: cycles_runtime::Price =
    cycles_runtime::Price::per_million_tokens(cycles_runtime::usd!("$1"), cycles_runtime::usd!("$2"));

// Fix: `n as f64 * 0.5` to `cycles_runtime::Usd::from_dollars(n as f64 * 0.5)` or `cycles_runtime::usd!("$0.02")`
#[cycles(estimate = n as f64 * 0.5)]
async fn case_1(n: u32) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| prompt` to `| prompt.len()`
#[cycles(estimate = |prompt| prompt)]
async fn case_2(prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `u64` to `u32`
#[cycles(estimate = |n: u64| n)]
async fn case_3(n: u32) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `&u8| *prompt` to `&str| prompt.len()`
#[cycles(estimate = |prompt: &u8| *prompt)]
async fn case_4(prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `reply.dollars` to `cycles_runtime::Usd::from_dollars(reply.dollars)`
#[cycles(estimate = 1, actual = |reply| reply.dollars)]
async fn case_5() -> Result<Reply, Error> {
    todo!()
}

// Fix: `&Reply| reply.tokens` to `&u32| *reply`
#[cycles(estimate = 1, actual = |reply: &Reply| reply.tokens)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `String::len` to `|value| *value`
#[cycles(estimate = 1, actual = String::len)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `cost` to `tokens`
#[cycles(estimate = 1, actual = |reply| reply.cost)]
async fn case_8() -> Result<Reply, Error> {
    todo!()
}

// Fix: `cycles_runtime::usd!("$1"), unit = "tokens"` to `cycles_runtime::usd!("$1")` or `1, unit = "tokens"`
#[cycles(estimate = cycles_runtime::usd!("$1"), unit = "tokens")]
async fn case_9() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `PRICE` to `PRICE.cost(10, 20)`
#[cycles(estimate = PRICE)]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
