use cycles_runtime::{Error, cycles};

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, tenant = |id| id)]
async fn case_1(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, workspace = |id| id)]
async fn case_2(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, app = |id| id)]
async fn case_3(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, workflow = |id| id)]
async fn case_4(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, agent = |id| id)]
async fn case_5(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, toolset = |id| id)]
async fn case_6(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, action_kind = |id| id)]
async fn case_7(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `| id` to `| cycles_runtime::id(&id)` or `| id.to_string()`
#[cycles(estimate = 1, action_name = |id| id)]
async fn case_8(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `&str| id` to `u64| id.to_string()`
#[cycles(estimate = 1, agent = |id: &str| id)]
async fn case_9(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `id` to `cycles_runtime::id(&id)` or `id.to_string()`
#[cycles(estimate = 1, action_tags = ["a", id])]
async fn case_10(id: u64) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `: id` to `: cycles_runtime::id(&id)` or `: id.to_string()`
#[cycles(estimate = 1, dimensions = { "id": id })]
async fn case_11(id: u64) -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
