use cycles_runtime::{Error, cycles};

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
