use cycles_runtime::{Error, cycles};

struct Reply {
    tokens: u32,
    dollars: f64,
}

const PRICE: cycles_runtime::Price =
    cycles_runtime::Price::per_million_tokens(cycles_runtime::usd!("$1"), cycles_runtime::usd!("$2"));

#[cycles(estimate = n as f64 * 0.5)]
async fn case_1(n: u32) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = |prompt| prompt)]
async fn case_2(prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = |n: u64| n)]
async fn case_3(n: u32) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = |prompt: &u8| *prompt)]
async fn case_4(prompt: &str) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, actual = |reply| reply.dollars)]
async fn case_5() -> Result<Reply, Error> {
    todo!()
}

#[cycles(estimate = 1, actual = |reply: &Reply| reply.tokens)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, actual = String::len)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, actual = |reply| reply.cost)]
async fn case_8() -> Result<Reply, Error> {
    todo!()
}

#[cycles(estimate = cycles_runtime::usd!("$1"), unit = "tokens")]
async fn case_9() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = PRICE)]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
