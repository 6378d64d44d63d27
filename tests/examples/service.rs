//! An axum service that streams a model's reply, with a client per tenant and a budget per user.
//!
//! `POST /chat/{tenant}/{user}` takes the prompt as its body. A real service would take both names
//! from its own authentication. Each argument is `TENANT=API_KEY`; the rest is in `cycles.toml`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage, ChatCompletionStreamOptions, CreateChatCompletionRequest,
};
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cycles_runtime::{Client, ErrorKind, FlushReport, cycles};
use futures_util::{Stream, TryStreamExt};
use tokio::net::TcpListener;

const MAX_OUTPUT_TOKENS: u32 = 500;

struct App {
    tenants: HashMap<String, Client>,
    openai: async_openai::Client<OpenAIConfig>,
}

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error("there is no such tenant")]
    NoTenant,
    #[error(transparent)]
    Refused(#[from] cycles_runtime::Error),
    #[error(transparent)]
    Provider(#[from] OpenAIError),
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self {
            Self::NoTenant => StatusCode::NOT_FOUND,
            Self::Refused(error) if error.is_ceiling() => StatusCode::PAYMENT_REQUIRED,
            Self::Refused(error) if error.is_outage() || error.kind() == ErrorKind::Overloaded => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Refused(error) if error.kind() == ErrorKind::InvalidRequest => {
                StatusCode::BAD_REQUEST
            }
            Self::Refused(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Provider(_) => StatusCode::BAD_GATEWAY,
        }
        .into_response()
    }
}

struct Piece {
    text: String,
    total_tokens: Option<u32>,
}

/// If the reader disconnects, axum drops the stream and the estimate is charged.
#[cycles(
    client = app.tenants.get(tenant).ok_or(AppError::NoTenant)?,
    agent = user,
    estimate = prompt.len() + MAX_OUTPUT_TOKENS as usize,
    unit = "tokens",
    stream = |piece| piece.total_tokens,
    action_kind = "llm.completion",
)]
async fn answer(
    app: &App,
    tenant: &str,
    user: &str,
    prompt: String,
) -> Result<impl Stream<Item = Result<Piece, OpenAIError>> + use<>, AppError> {
    let request = CreateChatCompletionRequest {
        model: "gpt-4o-mini".into(),
        messages: vec![ChatCompletionRequestUserMessage::from(prompt).into()],
        max_completion_tokens: Some(MAX_OUTPUT_TOKENS),
        stream_options: Some(ChatCompletionStreamOptions {
            include_usage: Some(true),
            include_obfuscation: None,
        }),
        ..Default::default()
    };
    Ok(app.openai.chat().create_stream(request).await?.map_ok(|chunk| Piece {
        text: chunk.choices.into_iter().filter_map(|choice| choice.delta.content).collect(),
        total_tokens: chunk.usage.map(|usage| usage.total_tokens),
    }))
}

async fn chat(
    State(app): State<Arc<App>>,
    Path((tenant, user)): Path<(String, String)>,
    prompt: String,
) -> Result<Body, AppError> {
    Ok(Body::from_stream(answer(&app, &tenant, &user, prompt).await?.map_ok(|piece| piece.text)))
}

/// Serves until `stop`, lets open replies finish, and then settles what is left.
async fn serve(
    listener: TcpListener,
    app: App,
    client: Client,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<FlushReport> {
    let routes = Router::new().route("/chat/{tenant}/{user}", axum::routing::post(chat));
    axum::serve(listener, routes.with_state(Arc::new(app))).with_graceful_shutdown(stop).await?;
    Ok(client.shutdown(Duration::from_secs(10)).await)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (client, mut tenants) = (Client::load()?, HashMap::new());
    for argument in std::env::args().skip(1) {
        let (tenant, key) = argument.split_once('=').unwrap_or((&argument, ""));
        tenants.insert(tenant.to_owned(), client.for_tenant(tenant, key)?);
    }
    let app = App { tenants, openai: async_openai::Client::new() };
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    println!("{}", serve(TcpListener::bind("127.0.0.1:3000").await?, app, client, stop).await?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use cycles_runtime::testing::{Fault, Operation, TestKit};
    use cycles_runtime::{Amount, Budget};
    use cycles_tests::{Inspect, Served, provider};

    use super::*;

    #[tokio::test]
    async fn it_streams_refuses_and_shuts_down_with_everything_settled() {
        let served =
            Served::of(TestKit::new([Budget::new("tenant:*/agent:*", Amount::tokens(600))]));
        let (kit, client) =
            (&served.kit, served.server.client_builder().retry_enabled(false).build().unwrap());
        let tenants = ["acme", "zeta"].map(|name| {
            (name.to_owned(), client.for_tenant(name, &format!("{name}-key")).unwrap())
        });
        let app = App { tenants: tenants.into(), openai: provider::start().await };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, http) = (listener.local_addr().unwrap(), provider::http_client());
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let service = tokio::spawn(serve(listener, app, client, async { stopped.await.unwrap() }));
        let post = async |who: &str, prompt: &'static str| {
            http.post(format!("http://{address}/chat/{who}")).body(prompt).send().await.unwrap()
        };

        assert_eq!(post("acme/ada", "hi").await.text().await.unwrap(), "gpt-4o-mini");
        assert_eq!(kit.charges(), [150]);
        for (who, status) in [("acme/ada", 402), ("nobody/ada", 404), ("acme/a%20b", 400)] {
            assert_eq!(post(who, "hi").await.status(), status, "{who}");
        }

        let mut abandoned = post("zeta/ada", "stall").await;
        abandoned.chunk().await.unwrap();
        drop(abandoned);
        cycles_tests::until(|| kit.charges() == [150, 505]).await;
        assert_eq!(kit.sent(Operation::Commit)[1].headers["x-cycles-api-key"], "zeta-key");

        kit.script(Operation::Commit, Fault::lose_request());
        post("acme/bob", "hi").await.text().await.unwrap();
        kit.script(Operation::Reserve, Fault::lose_request());
        kit.script(Operation::Reserve, Fault::lose_request());
        assert_eq!(post("acme/cyd", "hi").await.status(), 503);

        stop.send(()).unwrap();
        assert!(service.await.unwrap().unwrap().is_settled());
        assert_eq!(kit.charges(), [150, 505, 150]);
    }
}
