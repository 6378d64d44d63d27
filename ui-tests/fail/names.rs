use cycles_runtime::{Error, cycles};

#[cycles(estimat = 1)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, actionKind = "llm")]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, ttlMs = 5_000)]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, tags = ["a"])]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, colour = "red")]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, estimate = 2)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(actual = 1)]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, use_estimate_if_actual_not_provided = false)]
async fn case_8() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, id = "a")]
async fn case_9() -> Result<u32, Error> {
    Ok(1)
}

// The functions are still there, so their callers do not fail too.
fn main() {
    let _ = (case_1(), case_7());
}
