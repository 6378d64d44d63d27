//! An agent with tools, under run limits. Tools cost risk points, and when the large model's
//! budget is spent the small one takes over.
//!
//! Running it needs `OPENAI_API_KEY`, and spends up to ten cents. Its tools are simulated.

use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequest};
use cycles_runtime::{
    Amount, Budget, Client, ClientBuilder, Error, Price, RunLimits, Usd, current, cycles, run_left,
    usd,
};

type OpenAi = async_openai::Client<OpenAIConfig>;

const MAX_OUTPUT_TOKENS: u32 = 100;

struct Model {
    name: &'static str,
    /// Check these against the provider's price list.
    price: Price,
}

const LARGE: Model =
    Model { name: "gpt-4o", price: Price::per_million_tokens(usd!("$2.50"), usd!("$10")) };
const SMALL: Model =
    Model { name: "gpt-4o-mini", price: Price::per_million_tokens(usd!("$0.15"), usd!("$0.60")) };

struct Thought {
    text: String,
    cost: Option<Usd>,
}

#[cycles(
    estimate = model.price.cost(notes.len() as u64, MAX_OUTPUT_TOKENS.into()),
    actual = |thought| thought.cost,
    toolset = model.name,
    action_kind = "llm.completion",
    action_name = model.name,
)]
async fn think(openai: &OpenAi, model: &Model, notes: &str) -> anyhow::Result<Thought> {
    let request = CreateChatCompletionRequest {
        model: model.name.into(),
        messages: vec![ChatCompletionRequestUserMessage::from(notes).into()],
        max_completion_tokens: Some(MAX_OUTPUT_TOKENS),
        ..Default::default()
    };
    let reply = openai.chat().create(request).await?;
    let cost = reply
        .usage
        .map(|usage| model.price.cost(usage.prompt_tokens.into(), usage.completion_tokens.into()));
    Ok(Thought {
        text: reply.choices.into_iter().filter_map(|choice| choice.message.content).collect(),
        cost,
    })
}

async fn think_as_well_as_we_can_afford(openai: &OpenAi, notes: &str) -> anyhow::Result<Thought> {
    match think(openai, &LARGE, notes).await {
        Err(error) if error.downcast_ref().is_some_and(Error::is_ceiling) => {
            think(openai, &SMALL, notes).await
        }
        thought => thought,
    }
}

/// A refusal goes back to the model as the tool's result, so that it can choose another.
#[cycles(
    estimate = if tool == "send_email" { 20 } else { 1 },
    unit = "risk_points",
    action_kind = "tool.call",
    action_name = tool,
    fallback = |error| format!("{tool}: {}", if error.is_ceiling() { "not allowed any more" } else { "unavailable" }),
)]
async fn use_tool(tool: &str) -> String {
    let call = current().expect("this is a guarded body");
    if call.caps().is_some_and(|caps| !caps.is_tool_allowed(tool)) {
        call.set_spend(0);
        return format!("{tool}: not allowed");
    }
    format!("{tool}: done")
}

async fn agent(openai: &OpenAi) -> anyhow::Result<Vec<String>> {
    let mut notes = vec!["Plan an offsite. Say what to do next.".to_owned()];
    // A round takes two steps, and one is kept for the summary.
    for tool in ["search", "send_email"].into_iter().cycle() {
        if run_left().steps.is_some_and(|steps| steps < 3) {
            break;
        }
        notes.push(think_as_well_as_we_can_afford(openai, &notes.join("\n")).await?.text);
        notes.push(use_tool(tool).await);
    }
    notes.push(
        think_as_well_as_we_can_afford(openai, &(notes.join("\n") + "\nSum up.")).await?.text,
    );
    Ok(notes)
}

fn budgets() -> ClientBuilder {
    Client::builder()
        .tenant("acme")
        .budget(Budget::new("tenant:acme", usd!("$0.10")))
        .budget(Budget::new("tenant:acme/toolset:gpt-4o", usd!("$0.002")))
        .budget(Budget::new("tenant:acme", Amount::risk_points(30)))
}

fn limits() -> RunLimits {
    RunLimits::new().max_steps(9).max_duration(std::time::Duration::from_mins(2))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = budgets().build()?;
    println!("{}", client.run(limits(), agent(&OpenAi::new())).await?.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use cycles_runtime::testing::{Fault, Operation, TestKit};
    use cycles_runtime::{Caps, ErrorKind};

    use super::*;

    #[tokio::test]
    async fn it_degrades_loses_its_risky_tool_and_wraps_up_in_time() {
        let (kit, openai) =
            (TestKit::from_builder(budgets()).unwrap(), cycles_tests::provider::start().await);
        let notes = kit.client().run(limits(), agent(&openai)).await.unwrap();
        let expected = [
            "gpt-4o",
            "search: done",
            "gpt-4o",
            "send_email: done",
            "gpt-4o-mini",
            "search: done",
            "gpt-4o-mini",
            "send_email: not allowed any more",
            "gpt-4o-mini",
        ];
        assert_eq!(notes[1..], expected);
    }

    #[tokio::test]
    async fn a_tool_that_the_caps_deny_costs_nothing() {
        let kit = TestKit::unlimited();
        kit.script(Operation::Reserve, Fault::caps(Caps::new().deny_tool("send_email")));
        assert_eq!(kit.scope(use_tool("send_email")).await, "send_email: not allowed");
        assert_eq!(kit.committed()[0].amount, Amount::risk_points(0));
    }

    #[tokio::test]
    async fn no_tool_runs_without_an_answer() {
        let kit = TestKit::unlimited();
        kit.script(Operation::Reserve, Fault::deny(ErrorKind::Unauthorized));
        assert_eq!(kit.scope(use_tool("search")).await, "search: unavailable");
        assert!(kit.reserved().is_empty());
    }
}
