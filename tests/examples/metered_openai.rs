//! async-openai with a meter: no estimate and no prices, and each retry is metered.
//!
//! Running it needs `OPENAI_API_KEY`, and spends up to five cents. `OPENAI_BASE_URL` chooses another
//! server. The tests need neither.

use async_openai::config::OpenAIConfig;
use async_openai::middleware::HttpRequestFactory;
use async_openai::middleware::retry::OpenAIRetryLayer;
use async_openai::types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequest};
use cycles_runtime::meter::Meter;
use cycles_runtime::{Budget, Client, cycles, usd};
use futures_util::TryStreamExt;
use tower::ServiceBuilder;

type OpenAi = async_openai::Client<OpenAIConfig>;

fn openai(http: reqwest::Client, config: OpenAIConfig) -> OpenAi {
    let service = ServiceBuilder::new()
        .layer(OpenAIRetryLayer::default())
        .map_err(|error: tower::BoxError| match error.downcast::<reqwest::Error>() {
            // The retries know a failed connection only in this form.
            Ok(error) => async_openai::error::OpenAIError::Reqwest(*error),
            Err(other) => other.into(),
        })
        .filter_async(|request: HttpRequestFactory| async move { request.build().await })
        .layer(Meter::new())
        .service(http.clone());
    OpenAi::build(http, config).with_http_service(service)
}

fn request(prompt: &str) -> CreateChatCompletionRequest {
    CreateChatCompletionRequest {
        model: "gpt-4o".into(),
        messages: vec![ChatCompletionRequestUserMessage::from(prompt).into()],
        max_completion_tokens: Some(200),
        ..Default::default()
    }
}

#[cycles(metered, workflow = "geography")]
async fn both_ways(openai: &OpenAi) -> anyhow::Result<String> {
    let reply = openai.chat().create(request("Name a river.")).await?;
    let mut text: String = reply.choices.into_iter().filter_map(|it| it.message.content).collect();
    text.push('\n');
    let mut chunks = openai.chat().create_stream(request("Name a mountain.")).await?;
    while let Some(chunk) = chunks.try_next().await? {
        text.extend(chunk.choices.into_iter().filter_map(|it| it.delta.content));
    }
    Ok(text)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let budget = Budget::new("tenant:acme", usd!("$0.05"));
    let client = Client::builder().tenant("acme").budget(budget).build()?;
    let openai = openai(reqwest::Client::new(), OpenAIConfig::new());
    println!("{}", client.scope(both_ways(&openai)).await?);
    client.flush(None).await;
    println!("{:#?}", client.spend().await?.rows);
    Ok(())
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use cycles_runtime::Error;
    use cycles_runtime::testing::{Operation, TestKit};
    use cycles_tests::{Inspect, provider};

    use super::*;

    fn at(url: String) -> OpenAi {
        openai(provider::http_client(), OpenAIConfig::new().with_api_base(url).with_api_key("none"))
    }

    #[tokio::test]
    async fn both_requests_are_charged_what_their_usage_costs() {
        let (kit, openai) = (TestKit::unlimited(), at(provider::url().await));
        assert_eq!(kit.scope(both_ways(&openai)).await.unwrap(), "gpt-4o\ngpt-4o");
        kit.wait_for(Operation::Commit, 2).await;
        assert_eq!(kit.charges(), [usd!("$0.00075").microcents(); 2]);
    }

    #[tokio::test]
    async fn each_retry_is_metered_and_a_ceiling_is_not_retried() {
        let busy = || async { (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "0")]) };
        let openai = at(provider::serve(axum::Router::new().fallback(busy)).await);
        let kit = TestKit::unlimited();
        kit.scope(both_ways(&openai)).await.unwrap_err();
        assert!(kit.reserved().len() > 1 && kit.released().len() == kit.reserved().len());

        let kit = TestKit::new([Budget::new("tenant:test", usd!("$0.001"))]);
        let error = kit.scope(both_ways(&openai)).await.unwrap_err();
        assert!(error.downcast_ref().is_some_and(Error::is_ceiling), "{error:?}");
        assert_eq!(kit.operations(), [Operation::Reserve]);
    }
}
