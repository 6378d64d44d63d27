use cycles_runtime::{Error, cycles};

// Fix: `-1` to `1`
// Fix: `beans` to `credits`
// Fix: `"a b"` to `cycles_runtime::id("a b")`
// Fix: `actionName` to `action_name`
// Fix: `25h` to `24h`
#[cycles(
    estimate = -1,
    unit = "beans",
    tenant = "a b",
    actionName = "ask",
    ttl = "25h",
)]
fn ask() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
