//! A rig agent with a tool, plain and streamed. Each model request in its loop is held and charged.
//!
//! Running it needs `OPENAI_API_KEY`, and spends up to 50 cents. `OPENAI_BASE_URL` chooses another
//! server. The tests need neither.

use std::convert::Infallible;
use std::env;

use cycles_runtime::{Budget, Client, Period, cycles, meter::Meter, usd};
use futures_util::TryStreamExt;
use reqwest_middleware::ClientBuilder;
use rig_agent::agent::{Agent, MultiTurnStreamItem, StreamingResult};
use rig_agent::prelude::*;
use rig_agent::tool::{Tool, ToolContext};
use rig_core::providers::openai::OpenAIConfig;
use rig_core::streaming::{Item, StreamEvent};
use rig_reqwest::ReqwestMiddlewareClient;
use serde_json::{Value, json};

struct OrderStatus;

impl Tool for OrderStatus {
    const NAME: &'static str = "order_status";
    type Args = Value;
    type Output = String;
    type Error = Infallible;

    fn description(&self) -> String {
        "Tells where an order is.".into()
    }

    fn parameters(&self) -> Value {
        json!({ "type": "object", "properties": { "id": { "type": "string" } }, "required": ["id"] })
    }

    async fn call(&self, _: &mut ToolContext, order: Value) -> Result<String, Infallible> {
        Ok(format!("Order {} has shipped.", order["id"]))
    }
}

fn agent(http: reqwest::Client, openai: OpenAIConfig) -> Agent {
    let http = ClientBuilder::new(http).with(Meter::new()).build();
    let model = openai.connect(ReqwestMiddlewareClient::from(http)).chat("gpt-4o");
    let agent = AgentBuilder::new(model).temperature(0.0).max_tokens(200);
    agent.tool(OrderStatus).default_max_turns(10).build()
}

#[cycles(metered, dimensions = { "user": user })]
async fn answer(agent: &Agent, user: &str, question: &str) -> anyhow::Result<String> {
    Ok(agent.prompt(question).await?.output())
}

#[cycles(metered, dimensions = { "user": user })]
async fn answer_streaming(
    agent: &Agent,
    user: &str,
    question: &str,
) -> anyhow::Result<StreamingResult> {
    Ok(agent.prompt(question).stream())
}

async fn text_of(mut stream: StreamingResult) -> anyhow::Result<String> {
    let mut all = String::new();
    while let Some(item) = stream.try_next().await? {
        if let MultiTurnStreamItem::StreamAssistantItem(Item::Event(StreamEvent::Text {
            text,
            ..
        })) = item
        {
            all.push_str(&text);
        }
    }
    Ok(all)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let daily =
        Budget::new("tenant:acme", usd!("$0.50")).per("dimensions.user").period(Period::Day);
    cycles_runtime::set_default_client(Client::builder().tenant("acme").budget(daily).build()?);

    let url = env::var("OPENAI_BASE_URL").unwrap_or("https://api.openai.com/v1".into());
    let openai = OpenAIConfig::new(env::var("OPENAI_API_KEY")?).with_base_url(url);
    let (agent, user) = (agent(reqwest::Client::new(), openai), "ada@example.com");
    println!("{}", answer(&agent, user, "Where is order A7?").await?);
    println!("{}", text_of(answer_streaming(&agent, user, "Where is order A7?").await?).await?);
    println!("{:#?}", Client::current()?.spend().by("dimensions.user").await?.rows);
    Ok(())
}

#[cfg(test)]
mod tests {
    use cycles_runtime::testing::TestKit;
    use cycles_runtime::{Error, RunLimits, meter};
    use cycles_tests::{Inspect, provider};

    use super::*;

    async fn on_a_stand_in() -> Agent {
        agent(
            provider::http_client(),
            OpenAIConfig::new("none").with_base_url(provider::url().await),
        )
    }

    #[tokio::test]
    async fn every_turn_is_charged_to_the_user() {
        let (kit, agent) = (TestKit::unlimited(), on_a_stand_in().await);
        assert_eq!(kit.scope(answer(&agent, "ada", "Where?")).await.unwrap(), "gpt-4o");
        let stream = kit.scope(answer_streaming(&agent, "ada", "Where?")).await.unwrap();
        assert_eq!(text_of(stream).await.unwrap(), "gpt-4o");
        kit.client().flush(None).await;
        assert_eq!(kit.charges(), [usd!("$0.00075").microcents(); 6]);
        assert!(kit.committed().iter().all(|charge| charge.subject.dimensions["user"] == "ada"));
    }

    #[tokio::test]
    async fn a_ceiling_stops_the_loop_and_the_caller_can_tell() {
        let kit = TestKit::new([Budget::new("tenant:test", usd!("$0.007"))]);
        let agent = on_a_stand_in().await;
        let error = kit.scope(answer(&agent, "ada", "Where?")).await.unwrap_err();
        assert!(error.downcast_ref().is_some_and(Error::is_ceiling), "{error:?}");
        assert!((1..3).contains(&kit.charges().len()));

        let (kit, one_step) = (TestKit::unlimited(), RunLimits::new().max_steps(1));
        let stream = kit.client().run(one_step, answer_streaming(&agent, "ada", "Where?")).await;
        let error = text_of(stream.unwrap()).await.unwrap_err();
        assert!(meter::refusal(&*error).is_some_and(|it| it.is_ceiling()), "{error:?}");
    }
}
