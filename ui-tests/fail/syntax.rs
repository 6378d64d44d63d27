use cycles_runtime::{Error, cycles};

// Fix: `500` to `estimate = 500`
#[cycles(500)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `estimate` to `estimate = 500`
#[cycles(estimate)]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `estimate: 1` to `estimate = 500`
#[cycles(estimate: 1, unit = "tokens")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `1 unit` to `1, unit`
#[cycles(estimate = 1 unit = "tokens")]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"a" =` to `"a":`
#[cycles(estimate = 1, dimensions = { "a" = "b" })]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `[1]` to `{ "key": 1 }`
#[cycles(estimate = 1, metadata = [1])]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `crate = 1` to `crate = ::cycles_runtime`
#[cycles(estimate = 1, crate = 1)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `dimensions(user = user)` to `dimensions = { "user": user }`
#[cycles(estimate = 1, dimensions(user = user), unit = "tokens")]
async fn case_8(user: &str) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `action_tags("a", "b")` to `action_tags = ["a", "b"]`
// Fix: `shadow(true)` to `shadow`
#[cycles(estimate = 1, action_tags("a", "b"), shadow(true))]
async fn case_9() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
