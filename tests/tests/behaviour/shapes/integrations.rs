//! Beside other crates' macros and traits.

use axum::extract::{Path, Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use cycles_runtime as renamed;
use cycles_runtime::{Error, cycles};

use super::{charging, sendable};

#[tokio::test]
async fn tracing_instrument_in_both_orders() {
    #[tracing::instrument(err)]
    #[cycles(estimate = n)]
    async fn above(n: u32) -> Result<u32, Error> {
        Ok(n)
    }

    #[cycles(estimate = n)]
    #[tracing::instrument(ret)]
    async fn below(n: u32) -> Result<u32, Error> {
        Ok(n)
    }
    assert_eq!(charging(&[1], sendable(above(1))).await.unwrap(), 1);
    assert_eq!(charging(&[2], sendable(below(2))).await.unwrap(), 2);
}

#[tokio::test]
async fn axum_handlers_with_a_request_that_is_not_sync() {
    #[cycles(estimate = rate, action_name = request.uri().path(), fallback = |_| StatusCode::PAYMENT_REQUIRED)]
    async fn handle(
        State(rate): State<u32>,
        _: Option<Path<String>>,
        request: Request,
    ) -> StatusCode {
        axum::body::to_bytes(request.into_body(), 10)
            .await
            .map_or(StatusCode::BAD_REQUEST, |_| StatusCode::OK)
    }
    let _: axum::routing::MethodRouter<u32> = axum::routing::post(handle);
    let direct = handle(State(6), None, Request::default());
    assert_eq!(charging(&[6], sendable(direct)).await, StatusCode::OK);

    #[expect(clippy::items_after_statements, reason = "it belongs beside its use")]
    #[cycles(estimate = rate, fallback = |_| StatusCode::PAYMENT_REQUIRED)]
    async fn routed(State(rate): State<u32>, _request: Request) -> StatusCode {
        StatusCode::OK
    }
    assert_eq!(charging(&[7], routed.call(Request::default(), 7)).await.status(), StatusCode::OK);
}

#[tokio::test]
async fn a_renamed_dependency() {
    #[renamed::cycles(crate = renamed, estimate = "$0.00000002", overage_policy = "reject")]
    async fn ask() -> Result<(), renamed::Error> {
        Ok(())
    }
    charging(&[2], ask()).await.unwrap();
}
