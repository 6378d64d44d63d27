//! An axum service with a free and a paid plan, which streams a model's replies.
//!
//! | Route | Does |
//! |---|---|
//! | `POST /users/{user}` | Signs up, on the free plan |
//! | `POST /users/{user}/chat` | Answers the prompt in the body; 429 if the user is busy, and 402 if spent |
//! | `POST /users/{user}/upgrade` | Moves to the paid plan |
//! | `GET /users/{user}/left` | Says what is left |
//! | `POST /payments` | A payment provider's webhook, which tops up |
//! | `GET /metrics` | Serves Prometheus |
//!
//! A real service would authenticate each of these, and keep its users in its own database.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use async_openai::types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequest};
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use cycles_runtime::meter::Meter;
use cycles_runtime::{
    Budget, Client, ClientBuilder, ErrorKind, FlushReport, Period, Standing, Usd, cycles, usd,
};
use futures_util::{Stream, TryStreamExt};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::sync::RwLock;
use tower::ServiceBuilder;

/// A soft limit lets a user exceed a budget by what a running reply costs, which this bounds.
const MAX_OUTPUT_TOKENS: u32 = 500;
/// How long a question waits while the user's other questions hold the money.
const WAIT: Duration = Duration::from_secs(10);

type OpenAi = async_openai::Client<OpenAIConfig>;

fn metered_openai(http: reqwest::Client, config: OpenAIConfig) -> OpenAi {
    let service = ServiceBuilder::new()
        .map_err(|error: tower::BoxError| OpenAIError::from(error))
        .filter_async(|request: HttpRequestFactory| async move { request.build().await })
        .layer(Meter::new().soft_limit())
        .service(http.clone());
    OpenAi::build(http, config).with_http_service(service)
}

/// Each user has one daily account, so that credit survives a change of plan.
fn with_budgets(builder: ClientBuilder) -> ClientBuilder {
    let each_user = |limit: Usd| Budget::new("tenant:acme", limit).per("dimensions.user");
    let daily = each_user(usd!("$0.50")).name("daily").period(Period::Day).warn_at(80);
    let hourly = each_user(usd!("$0.10")).name("free-hourly").period(Period::Hour);
    let everyone = Budget::new("tenant:acme", usd!("$500")).name("org").period(Period::Month);
    let builder = builder.tenant("acme").wait(WAIT).budget(everyone).budget(daily);
    builder.budget(hourly.when("dimensions.plan", "free"))
}

struct App {
    client: Client,
    openai: OpenAi,
    metrics: PrometheusHandle,
    plans: RwLock<HashMap<String, &'static str>>,
}

type Shared = State<Arc<App>>;

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error("there is no such user")]
    NoUser,
    #[error(transparent)]
    Refused(#[from] cycles_runtime::Error),
    #[error(transparent)]
    Provider(#[from] OpenAIError),
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self {
            Self::NoUser => StatusCode::NOT_FOUND,
            Self::Provider(_) => StatusCode::BAD_GATEWAY,
            // The money is there, and the user's other questions hold it for now.
            Self::Refused(error) if error.is_busy() => {
                let seconds = error.retry_after().unwrap_or_default().as_secs();
                return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, seconds)]).into_response();
            }
            Self::Refused(error) if error.is_ceiling() => StatusCode::PAYMENT_REQUIRED,
            Self::Refused(error) if error.is_outage() => StatusCode::SERVICE_UNAVAILABLE,
            Self::Refused(error) => match error.kind() {
                ErrorKind::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
                ErrorKind::InvalidRequest => StatusCode::BAD_REQUEST,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            },
        }
        .into_response()
    }
}

/// A refusal comes before the stream does, so it can still be the reply's status. If the reader
/// disconnects, axum drops the stream, and the prompt and what was written are charged.
#[cycles(metered, client = app.client, dimensions = { "user": user, "plan": plan })]
async fn answer(
    app: &App,
    user: &str,
    plan: &str,
    prompt: String,
) -> Result<impl Stream<Item = Result<String, OpenAIError>> + use<>, AppError> {
    let request = CreateChatCompletionRequest {
        model: "gpt-4o".into(),
        messages: vec![ChatCompletionRequestUserMessage::from(prompt).into()],
        max_completion_tokens: Some(MAX_OUTPUT_TOKENS),
        ..Default::default()
    };
    let chunks = app.openai.chat().create_stream(request).await?;
    Ok(chunks.map_ok(|chunk| chunk.choices.into_iter().filter_map(|it| it.delta.content).collect()))
}

async fn sign_up(app: Shared, Path(user): Path<String>) -> StatusCode {
    app.plans.write().await.entry(user).or_insert("free");
    StatusCode::CREATED
}

async fn chat(app: Shared, Path(user): Path<String>, prompt: String) -> Result<Body, AppError> {
    let plan = *app.plans.read().await.get(&user).ok_or(AppError::NoUser)?;
    Ok(Body::from_stream(answer(&app, &user, plan, prompt).await?))
}

async fn upgrade(app: Shared, Path(user): Path<String>) -> Result<Json<Standing>, AppError> {
    *app.plans.write().await.get_mut(&user).ok_or(AppError::NoUser)? = "paid";
    Ok(Json(app.client.budget("daily").of(user).set_limit(usd!("$20")).await?))
}

async fn left(app: Shared, Path(user): Path<String>) -> Result<Json<Standing>, AppError> {
    Ok(Json(app.client.budget("daily").of(user).standing().await?))
}

#[derive(serde::Deserialize)]
struct Payment {
    invoice: String,
    user: String,
    amount: Usd,
}

/// Providers deliver a webhook at least once, and the invoice's id makes the repeats harmless.
async fn paid(app: Shared, Json(payment): Json<Payment>) -> Result<Json<Standing>, AppError> {
    let account = app.client.budget("daily").of(payment.user);
    Ok(Json(account.credit(payment.amount, payment.invoice).await?))
}

/// Serves until `stop`, lets open replies finish, and then settles what is left.
async fn serve(
    listener: TcpListener,
    app: App,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<FlushReport> {
    let client = app.client.clone();
    let routes = Router::new()
        .route("/users/{user}", post(sign_up))
        .route("/users/{user}/chat", post(chat))
        .route("/users/{user}/upgrade", post(upgrade))
        .route("/users/{user}/left", get(left))
        .route("/payments", post(paid))
        .route("/metrics", get(async |app: Shared| app.metrics.render()));
    axum::serve(listener, routes.with_state(Arc::new(app))).with_graceful_shutdown(stop).await?;
    Ok(client.shutdown(None).await)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let builder = with_budgets(ClientBuilder::load()?).ledger_path("ledger.db");
    let app = App {
        client: builder.build()?,
        openai: metered_openai(reqwest::Client::new(), OpenAIConfig::new()),
        metrics,
        plans: RwLock::default(),
    };
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    println!("{}", serve(TcpListener::bind("127.0.0.1:3000").await?, app, stop).await?);
    Ok(())
}

#[cfg(test)]
mod tests;
