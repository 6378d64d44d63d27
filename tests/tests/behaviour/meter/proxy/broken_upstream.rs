//! An upstream that gives no reply, or gives it early.

use cycles_runtime::meter::Meter;
use cycles_tests::Inspect;
use cycles_tests::provider::http_client;
use serde_json::{Value, json};

use super::{Socket, Upstream, ask, json_of, proxy_of};
use crate::meter::{ANSWER, COST, kit, question, question_with};

/// It is more than a connection's buffers take.
fn large_question() -> Value {
    question_with(&json!({ "messages": [{ "role": "user", "content": "x".repeat(12 << 20) }] }))
}

impl Socket {
    async fn read_question(&mut self) {
        self.read_through(&question().to_string()).await;
    }

    async fn write_answer(&mut self) {
        self.write(&format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{ANSWER}", ANSWER.len()))
            .await;
    }
}

#[tokio::test]
async fn an_upstream_that_cannot_be_reached_is_a_bad_gateway_and_costs_nothing() {
    let kit = kit(10_000);
    // The port is taken, so nothing else can come to listen on it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let origin = format!("http://{}", closed.local_addr().unwrap());
    let proxy = proxy_of(&kit, &Meter::new(), &format!("{origin}/v1"));

    let response = ask(&proxy).await;
    assert_eq!(response.status(), 502);
    assert!(json_of(response).await["error"]["message"].as_str().unwrap().contains(&origin));
    assert_eq!((kit.reserved().len(), kit.spent_and_held().await), (1, (0, 0)));
    let keyed = http_client().get(format!("{}/models?key=made-up", proxy.url())).send().await;
    assert!(!keyed.unwrap().text().await.unwrap().contains("made-up"));
}

#[tokio::test]
async fn a_request_that_the_upstream_read_and_left_unanswered_is_charged_and_not_sent_again() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let mut client = Socket::post(&proxy, "/chat/completions", &question()).await;
    upstream.accept().await.read_question().await;
    assert_eq!(client.read_head().await[0], "HTTP/1.1 502 Bad Gateway");
    assert_eq!(kit.charges().len(), 1);
    upstream.assert_untouched(&kit).await;
}

#[tokio::test]
async fn a_request_that_meets_a_connection_as_it_closes_goes_on_a_new_one_and_is_charged_once() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let mut client = Socket::post(&proxy, "/chat/completions", &question()).await;
    let mut pooled = upstream.accept().await;
    pooled.read_question().await;
    pooled.write_answer().await;
    client.read_through(ANSWER).await;

    let mut client = Socket::post(&proxy, "/chat/completions", &question()).await;
    pooled.read_through("POST").await;
    drop(pooled);
    let mut fresh = upstream.accept().await;
    fresh.read_question().await;
    fresh.write_answer().await;
    assert!(client.read_through("}}").await.ends_with(ANSWER));
    assert_eq!(kit.charges(), [COST, COST]);
}

#[tokio::test]
async fn an_upstream_that_closes_before_it_has_read_the_body_is_heard_and_costs_nothing() {
    let (kit, upstream) = (kit(1 << 40), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let too_large = "HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n";
    for (reply, status) in [(too_large, "413"), ("", "502")].repeat(4) {
        let mut client = Socket::post(&proxy, "/chat/completions", &large_question()).await;
        let mut server = upstream.accept().await;
        server.read_head().await;
        server.write(reply).await;
        drop(server);
        assert_eq!(&client.read_head().await[0][9..12], status);
        assert_eq!(kit.spent_and_held().await, (0, 0));
    }
}
