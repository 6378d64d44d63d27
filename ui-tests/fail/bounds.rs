use cycles_runtime::{Error, cycles};

// Fix: `999ms` to `1s`
#[cycles(estimate = 1, ttl = "999ms")]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `86_400_001` to `86_400_000`
#[cycles(estimate = 1, ttl_ms = 86_400_001)]
async fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `61s` to `60s`
#[cycles(estimate = 1, grace_period = "61s")]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `-1` to `0`
#[cycles(estimate = 1, grace_period_ms = -1)]
async fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `-1` to `0`
#[cycles(estimate = -1)]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `808` to `807`
#[cycles(estimate = 1, actual = 9_223_372_036_854_775_808)]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `0.000000001` to `0.00000001`
#[cycles(estimate = "$0.000000001")]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `808` to `807`
#[cycles(estimate = "$92,233,720,368.54775808")]
async fn case_8() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `"acme/eu"` to `"acme-eu"` or `cycles_runtime::id("acme/eu")`
#[cycles(estimate = 1, tenant = "acme/eu")]
async fn case_9() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, agent = ""` to ``
#[cycles(estimate = 1, agent = "")]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `aaaa` to `aaa`
#[cycles(estimate = 1, app = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")]
async fn case_11() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `aaaa` to `aaa`
#[cycles(estimate = 1, action_kind = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")]
async fn case_12() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `aaaa` to `aaa`
#[cycles(estimate = 1, action_name = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")]
async fn case_13() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, "t"]` to `]`
#[cycles(estimate = 1, action_tags = ["t", "t", "t", "t", "t", "t", "t", "t", "t", "t", "t"])]
async fn case_14() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `aaaa` to `aaa`
#[cycles(estimate = 1, action_tags = ["aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"])]
async fn case_15() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, q: "v" }` to ` }, metadata = { q: "v" }`
#[cycles(estimate = 1, dimensions = { a: "v", b: "v", c: "v", d: "v", e: "v", f: "v", g: "v", h: "v", i: "v", j: "v", k: "v", l: "v", m: "v", n: "v", o: "v", p: "v", q: "v" })]
async fn case_16() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `aaaa` to `aaa`
#[cycles(estimate = 1, dimensions = { "k": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa" })]
async fn case_17() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, action_kind = " "` to ``
#[cycles(estimate = 1, action_kind = " ")]
async fn blank() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `25h` to `24h`
#[cycles(estimate = 1, wait = "25h")]
async fn wait_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `30` to `"30s"`
#[cycles(estimate = 1, wait = 30)]
async fn wait_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `soon` to `30s`
#[cycles(estimate = 1, wait = "soon")]
async fn wait_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `_____________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________` to ``
#[cycles(estimate = 1, dimensions = { "user_____________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________": "ada" })]
async fn long_dimension_name() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
