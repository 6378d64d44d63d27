#![deny(warnings)]
#![allow(dead_code)]

use std::borrow::Cow;
use std::sync::Arc;

use cycles_runtime::{Error, cycles};

const NAME: &str = "name";

#[cycles(estimate = 1, tenant = "a.B_c-1", workspace = NAME, app = None)]
async fn case_1() -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, workflow = owned, agent = cow, toolset = shared)]
async fn case_2(owned: String, cow: Cow<'_, str>, shared: Arc<str>) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, agent = |user| user.as_deref(), action_kind = user, action_name = format!("{user:?}"))]
async fn case_3(user: Option<String>) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, action_tags = ["prod", tier], dimensions = { "tier": tier, region: NAME }, metadata = { "n": 1, "tier": |tier| tier, })]
async fn case_4(tier: &str) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, action_tags = tags, dimensions = {}, action_kind = "any text: é")]
async fn case_5(tags: Vec<String>) -> Result<u32, Error> {
    Ok(1)
}

#[cycles(estimate = 1, action_tags = ["t", "t", "t", "t", "t", "t", "t", "t", "t", "t"], tenant = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
