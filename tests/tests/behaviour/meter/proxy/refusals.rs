//! How a refusal reaches each API's clients.

use cycles_runtime::meter::{Meter, Route, refusal};
use cycles_runtime::testing::Fault;
use cycles_runtime::{ErrorKind, Usd};
use serde_json::{Value, json};

use super::{Upstream, answering_upstream, ask, json_of, post, proxy_of};
use crate::meter::{HOLD, kit, question, question_with};

#[tokio::test]
async fn a_ceiling_has_the_shape_of_its_api_and_a_status_that_is_not_retried() {
    let (kit, upstream) = (kit(1), Upstream::new().await);
    let meter = Meter::new().route("/own/path", Route::ANTHROPIC_MESSAGES);
    let proxy = proxy_of(&kit, &meter, &upstream.url(""));
    let openai = json!({ "error": { "message": null, "type": "budget_exceeded", "param": null, "code": "budget_exceeded" } });
    let anthropic =
        json!({ "type": "error", "error": { "type": "billing_error", "message": null } });
    let google =
        json!({ "error": { "code": 402, "message": null, "status": "FAILED_PRECONDITION" } });
    for (path, status, place_of_message, shape) in [
        ("v1/chat/completions", 400, "/error/message", &openai),
        ("v1/responses", 400, "/error/message", &openai),
        ("v1/messages", 402, "/error/message", &anthropic),
        ("own/path", 402, "/error/message", &anthropic),
        ("v1beta/models/m:streamGenerateContent", 402, "/error/message", &google),
        ("v1beta/models/m%3AgenerateContent", 402, "/error/message", &google),
        ("api/chat", 402, "/error", &json!({ "error": null })),
        ("model/m/converse", 402, "/message", &json!({ "message": null })),
    ] {
        let response = post(format!("{}{path}", proxy.url()), &question()).await;
        assert_eq!(response.status(), status, "{path}");
        assert_eq!(response.headers()["x-should-retry"], "false");
        assert_eq!(response.headers()["content-type"], "application/json");
        let mut body = json_of(response).await;
        let message = body.pointer_mut(place_of_message).map(Value::take).unwrap();
        assert!(message.as_str().unwrap().contains("has too little left"), "{message}");
        assert_eq!(&body, shape, "{path}");
    }
    upstream.assert_untouched(&kit).await;
}

#[tokio::test]
async fn the_refusal_is_found_again_in_an_error_that_quotes_the_reply() {
    let proxy = proxy_of(&kit(1), &Meter::new(), &answering_upstream().await);
    let error = std::io::Error::other(ask(&proxy).await.text().await.unwrap());
    let found = refusal(&error).unwrap();
    assert_eq!(
        (found.kind(), &found.details()["remaining"]),
        (ErrorKind::BudgetExceeded, &json!(1))
    );
}

#[tokio::test]
async fn a_busy_request_gets_a_429_and_fits_once_the_other_hold_has_gone() {
    let kit = kit(HOLD);
    let proxy = proxy_of(&kit, &Meter::new(), &answering_upstream().await);
    let other = kit.client().reserve(Usd::from_microcents(1)).await.unwrap();
    let response = ask(&proxy).await;
    assert_eq!((response.status().as_u16(), &response.headers()["retry-after"]), (429, &1.into()));
    assert!(!response.headers().contains_key("x-should-retry"));
    other.commit(0).await;
    assert_eq!(ask(&proxy).await.status(), 200);
}

#[tokio::test]
async fn a_failure_is_told_apart_from_a_ceiling() {
    let kit = kit(10_000);
    let proxy = proxy_of(&kit, &Meter::new(), &answering_upstream().await);
    let unpriced = question_with(&json!({ "model": "other" }));
    let response = post(format!("{}/chat/completions", proxy.url()), &unpriced).await;
    assert_eq!(response.status(), 400);
    assert_eq!(json_of(response).await["error"]["code"], "invalid_request_error");

    kit.intercept(|_| Some(Fault::reply(503, &[], "")));
    let response = ask(&proxy).await;
    assert_eq!(response.status(), 503);
    assert_eq!(json_of(response).await["error"]["code"], "server_error");
}
