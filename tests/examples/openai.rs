//! Chat completions through async-openai, plain and streamed, charged in dollars.
//!
//! Running it needs `OPENAI_API_KEY`, and spends up to five cents. The tests need neither.

use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage, ChatCompletionResponseStream, ChatCompletionStreamOptions,
    CompletionUsage, CreateChatCompletionRequest, CreateChatCompletionResponse,
};
use cycles_runtime::{Budget, Client, Metrics, Price, Usd, current, cycles, usd};
use futures_util::TryStreamExt;

type OpenAi = async_openai::Client<OpenAIConfig>;

const MODEL: &str = "gpt-4o";
/// Check this against the provider's price list.
const PRICE: Price = Price::per_million_tokens(usd!("$2.50"), usd!("$10"));
const MAX_OUTPUT_TOKENS: u32 = 1_000;

/// A token is at least a byte, so this is an upper bound but for the message's framing.
fn estimate(prompt: &str) -> Usd {
    PRICE.cost(prompt.len() as u64, MAX_OUTPUT_TOKENS.into())
}

fn cost(usage: &CompletionUsage) -> Usd {
    PRICE.cost(usage.prompt_tokens.into(), usage.completion_tokens.into())
}

fn metrics(reply: &CreateChatCompletionResponse) -> Metrics {
    let metrics = Metrics::new().model_version(&reply.model);
    match &reply.usage {
        Some(usage) => {
            metrics.tokens_input(usage.prompt_tokens).tokens_output(usage.completion_tokens)
        }
        None => metrics,
    }
}

/// Asks for no more than was estimated, and no more than the budget's caps allow.
fn request(prompt: &str) -> CreateChatCompletionRequest {
    let cap = current().and_then(|call| call.caps()?.max_tokens?.try_into().ok());
    CreateChatCompletionRequest {
        model: MODEL.into(),
        messages: vec![ChatCompletionRequestUserMessage::from(prompt).into()],
        max_completion_tokens: Some(MAX_OUTPUT_TOKENS.min(cap.unwrap_or(u32::MAX))),
        ..Default::default()
    }
}

#[cycles(
    estimate = estimate(prompt),
    actual = |reply| reply.usage.as_ref().map(cost),
    metrics = metrics,
    action_kind = "llm.completion",
    action_name = MODEL,
)]
async fn ask(openai: &OpenAi, prompt: &str) -> anyhow::Result<CreateChatCompletionResponse> {
    Ok(openai.chat().create(request(prompt)).await?)
}

/// Usage comes only in the last chunk, so a stream that is dropped early is charged the estimate.
#[cycles(
    estimate = estimate(prompt),
    stream = |chunk| chunk.usage.as_ref().map(cost),
    action_kind = "llm.completion",
    action_name = MODEL,
)]
async fn ask_streaming(
    openai: &OpenAi,
    prompt: &str,
) -> anyhow::Result<ChatCompletionResponseStream> {
    let options =
        ChatCompletionStreamOptions { include_usage: Some(true), include_obfuscation: None };
    let request = CreateChatCompletionRequest { stream_options: Some(options), ..request(prompt) };
    Ok(openai.chat().create_stream(request).await?)
}

async fn both_ways(openai: &OpenAi) -> anyhow::Result<String> {
    let reply = ask(openai, "Name a river.").await?;
    let mut text: String =
        reply.choices.into_iter().filter_map(|choice| choice.message.content).collect();
    text.push('\n');
    let mut chunks = ask_streaming(openai, "Name a mountain.").await?;
    while let Some(chunk) = chunks.try_next().await? {
        text.extend(chunk.choices.into_iter().filter_map(|choice| choice.delta.content));
    }
    Ok(text)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::builder()
        .tenant("acme")
        .budget(Budget::new("tenant:acme", usd!("$0.05")))
        .build()?;
    println!("{}", client.scope(both_ways(&OpenAi::new())).await?);
    println!("{}", client.status().await.line());
    Ok(())
}

#[cfg(test)]
mod tests {
    use cycles_runtime::Caps;
    use cycles_runtime::testing::{Fault, Operation, TestKit};
    use cycles_tests::provider;

    use super::*;

    #[tokio::test]
    async fn both_calls_are_charged_what_their_usage_costs() {
        let (kit, openai) = (TestKit::unlimited(), provider::start().await);
        assert_eq!(kit.scope(both_ways(&openai)).await.unwrap(), "gpt-4o\ngpt-4o");
        let charged: Vec<_> = kit.committed().iter().map(|entry| entry.amount).collect();
        assert_eq!(charged, [usd!("$0.00075").into(); 2]);
        assert_eq!(kit.committed()[0].metrics.as_ref().unwrap().tokens_output, Some(50));
    }

    #[tokio::test]
    async fn a_cap_shortens_the_answer() {
        let (kit, openai) = (TestKit::unlimited(), provider::start().await);
        kit.script(Operation::Reserve, Fault::caps(Caps::new().max_tokens(5)));
        assert_eq!(
            kit.scope(ask(&openai, "hi")).await.unwrap().usage.unwrap().completion_tokens,
            5
        );
    }

    #[tokio::test]
    async fn a_budget_too_small_for_the_estimate_stops_the_call() {
        let kit = TestKit::new([Budget::new("tenant:test", usd!("$0.01"))]);
        let error = kit.scope(ask(&provider::start().await, "hi")).await.unwrap_err();
        assert!(error.downcast_ref().is_some_and(cycles_runtime::Error::is_ceiling));
    }
}
