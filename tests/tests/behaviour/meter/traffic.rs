//! Which requests are metered, and which pass.

use std::io;

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_tests::{Inspect, soon};
use futures_util::stream;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Request};
use serde_json::json;

use super::{CHAT, Wire, kit, post, question};

#[tokio::test]
async fn other_traffic_passes_and_a_paid_endpoint_that_is_not_understood_is_named_once() {
    let (kit, wire) = (kit(0), Wire::new(Meter::new()));
    let mut get = post(CHAT, "");
    *get.method_mut() = reqwest::Method::GET;
    kit.scope(wire.send(get)).await.unwrap();
    for url in ["shop.test/orders", "survey.test/v1/responses"] {
        kit.scope(wire.ask_at(url, &json!({ "rating": 5 }))).await.unwrap();
    }
    kit.scope(wire.ask_at("api.anthropic.com/v1/messages/count_tokens", &question()))
        .await
        .unwrap();
    assert!(kit.requests().is_empty() && kit.news().is_empty());

    for _ in 0..2 {
        kit.scope(wire.ask_at("api.openai.com/v1/audio/speech", &question())).await.unwrap();
    }
    let [notice] = &kit.news()[..] else { panic!("{:?}", kit.news()) };
    assert!(notice.to_string().contains("/audio/speech"));
}

#[derive(Debug, PartialEq)]
enum Is {
    Metered,
    Named,
    Passed,
}

async fn treatment(request: Request) -> Is {
    let (kit, wire) = (TestKit::unlimited(), Wire::new(Meter::new().in_tokens()));
    kit.scope(wire.send(request)).await.unwrap();
    match (kit.reserved().is_empty(), kit.news().is_empty()) {
        (false, _) => Is::Metered,
        (true, false) => Is::Named,
        (true, true) => Is::Passed,
    }
}

#[tokio::test]
async fn the_host_and_the_path_tell_a_model_request_that_names_no_model() {
    let vertex = |end: &str| {
        format!("us-aiplatform.googleapis.com/v1/projects/p/locations/us/publishers/{end}")
    };
    for (url, expected) in [
        (&*vertex("anthropic/models/claude:rawPredict"), Is::Metered),
        (&vertex("anthropic/models/claude:streamRawPredict"), Is::Metered),
        (&vertex("anthropic/models/claude:getIamPolicy"), Is::Passed),
        (&vertex("mistralai/models/small:rawPredict"), Is::Named),
        ("generativelanguage.googleapis.com/v1beta/cachedContents", Is::Named),
        ("dataproc.googleapis.com/v1/projects/p/batches", Is::Passed),
        ("api.openai.com/v1/batches", Is::Named),
        ("api.openai.com/v1/responses", Is::Metered),
        ("proxy.test/model/m/converse", Is::Metered),
        ("shop.test/converse", Is::Passed),
        ("shop.test/batches", Is::Passed),
    ] {
        assert_eq!(treatment(post(url, "{}")).await, expected, "{url}");
    }
}

#[tokio::test]
async fn counting_tokens_on_vertex_is_free_even_under_a_hard_limit() {
    let (kit, wire) = (kit(0), Wire::new(Meter::new().hard_limit()));
    let url = "us-aiplatform.googleapis.com/v1/projects/p/locations/us/publishers/anthropic/models/count-tokens:rawPredict";
    kit.scope(wire.ask_at(url, &question())).await.unwrap();
    assert!(kit.requests().is_empty() && kit.news().is_empty());
}

#[tokio::test]
async fn a_body_that_is_not_json_is_metered_only_where_a_model_is_likely() {
    for (url, kind, expected) in [
        (CHAT, Some("text/plain"), Is::Metered),
        ("proxy.test/v1/responses", None, Is::Metered),
        ("proxy.test/v1/responses", Some("application/json"), Is::Metered),
        ("survey.test/v1/responses", Some("text/csv"), Is::Passed),
        ("survey.test/responses", Some("application/json"), Is::Passed),
    ] {
        let mut request = post(url, "a,b");
        request.headers_mut().extend(kind.map(|kind| (CONTENT_TYPE, kind.parse().unwrap())));
        assert_eq!(treatment(request).await, expected, "{url} {kind:?}");
    }
}

#[tokio::test]
async fn an_upload_to_another_service_is_not_waited_for() {
    let endless = Body::wrap_stream(stream::pending::<io::Result<Vec<u8>>>());
    assert_eq!(soon(treatment(post("survey.test/responses", endless))).await, Is::Passed);
}
