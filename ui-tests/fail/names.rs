use cycles_runtime::{Error, cycles};

// Fix: `estimat` to `estimate`
#[cycles(estimat = 1)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `actionKind` to `action_kind`
#[cycles(estimate = 1, actionKind = "llm")]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `ttlMs` to `ttl_ms`
#[cycles(estimate = 1, ttlMs = 5_000)]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `tags` to `action_tags`
#[cycles(estimate = 1, tags = ["a"])]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `colour` to `agent`
#[cycles(estimate = 1, colour = "red")]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, estimate = 2` to ``
#[cycles(estimate = 1, estimate = 2)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `actual` to `estimate = 500, actual` or `estimate = "$0.02", actual`
#[cycles(actual = 1)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `false` to `false, actual = |value| *value`
#[cycles(estimate = 1, use_estimate_if_actual_not_provided = false)]
async fn case_8() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `id` to `agent`
#[cycles(estimate = 1, id = "a")]
async fn case_9() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `user = user` to `dimensions = { "user": user }`
#[cycles(estimate = 1, user = user)]
async fn case_10(user: &str) -> Result<u32, Error> {
    Ok(1)
}

// Fix: ` }, customer_id = ids.0` to `, "customer_id": ids.0 }`
#[cycles(estimate = 1, dimensions = { "plan": "free" }, customer_id = ids.0)]
async fn case_11(ids: (String, String)) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `tags("a")` to `action_tags = ["tag"]`
#[cycles(estimate = 1, tags("a"))]
async fn case_12() -> Result<u32, Error> {
    Ok(1)
}

// The functions are still there, so their callers do not fail too.
fn main() {
    let _ = (case_1(), case_7());
}

// Fix: `grace` to `grace_period`
#[cycles(estimate = 1, grace = "5s")]
async fn part_of_a_name() -> Result<u32, Error> {
    Ok(1)
}
