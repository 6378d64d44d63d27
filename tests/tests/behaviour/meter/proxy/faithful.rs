//! What passes through the proxy, and when.

use cycles_runtime::meter::Meter;
use cycles_tests::{Inspect, ms, soon, until};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Socket, Upstream, proxy_of};
use crate::meter::{
    ANSWER, CHAT, COST, Wire, events, kit, notices, question, question_with, reply, whole,
};

/// How a streamed [`question`] ends, once the meter has asked for its usage.
const END_OF_STREAMED: &str = r#""include_usage":true}"#;

fn streamed_question() -> serde_json::Value {
    question_with(&json!({ "stream": true }))
}

fn word(text: &str) -> String {
    events(&[json!({ "model": "m", "choices": [{ "delta": { "content": text } }] })])
}

/// What the middleware charges for a stream that fails after `chunk`.
async fn cost_if_stopped_after(chunk: &str) -> u64 {
    let (kit, chunk) = (kit(10_000), chunk.to_owned());
    let wire = Wire::answering(Meter::new(), move || {
        let failure = stream::iter([Err(std::io::Error::other("cut"))]);
        Ok(reply(200, "text/event-stream", whole(&chunk).chain(failure)))
    });
    kit.scope(wire.ask_at(CHAT, &streamed_question())).await.unwrap_err();
    kit.charges()[0]
}

#[tokio::test]
async fn only_hop_by_hop_headers_and_the_host_change() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let body = r#"{ "model":"m",  "max_tokens": 1.0e2, "messages":["é"] }"#;
    let request = format!(
        "POST BASE/a%2Fb/{{c}}//chat/completions?q='x'+%7e&q=&|= HTTP/1.1\r\nhost: elsewhere.test\r\n\
         authorization: Bearer made-up\r\nx-twice: 1\r\nx-twice: 2\r\nconnection: x-hop\r\nx-hop: 1\r\n\
         keep-alive: 5\r\nte: trailers\r\nproxy-authorization: Basic eA==\r\nupgrade: h2c\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut client = Socket::request(&proxy, &request).await;

    let mut server = upstream.accept().await;
    let expected = [
        "POST /v1/a%2Fb/{c}//chat/completions?q='x'+%7e&q=&|= HTTP/1.1",
        "authorization: Bearer made-up",
        &format!("content-length: {}", body.len()),
        &format!("host: {}", upstream.address),
        "x-twice: 1",
        "x-twice: 2",
    ];
    assert_eq!(server.read_head().await, expected);
    assert_eq!(server.read_through("] }").await, body);

    let length = format!("content-length: {}", ANSWER.len());
    let hops = "connection: close, x-hop\r\nx-hop: 1\r\nkeep-alive: 5";
    let cookies = "set-cookie: a\r\nset-cookie: b";
    server
        .write(&format!("HTTP/1.1 200 Fine\r\n{length}\r\n{hops}\r\n{cookies}\r\n\r\n{ANSWER}"))
        .await;
    let expected = ["HTTP/1.1 200 Fine", &length, "set-cookie: a", "set-cookie: b"];
    assert_eq!(client.read_head().await, expected);
    assert_eq!(client.read_through("}}").await, ANSWER);
    assert_eq!(kit.charges(), [COST]);
}

#[tokio::test]
async fn each_way_of_adding_a_path_to_a_base_url_reaches_the_same_one() {
    let (kit, upstream) = (kit(1), Upstream::new().await);
    for (base, added, expected) in [
        ("", "api/tags", "/api/tags"),
        ("", "/api/tags", "/api/tags"),
        ("/", "", "/"),
        ("/v1", "", "/v1"),
        ("/v1", "?a=b", "/v1?a=b"),
        ("/v1/", "models", "/v1/models"),
    ] {
        let proxy = proxy_of(&kit, &Meter::new(), &upstream.url(base));
        let _client = Socket::request(&proxy, &format!("GET BASE{added} HTTP/1.1\r\n\r\n")).await;
        let head = upstream.accept().await.read_head().await;
        assert_eq!(
            head,
            [format!("GET {expected} HTTP/1.1"), format!("host: {}", upstream.address)]
        );
    }
}

#[tokio::test]
async fn errors_redirects_and_replies_with_no_body_pass_as_they_are_and_cost_nothing() {
    let (kit, upstream, elsewhere) = (kit(10_000), Upstream::new().await, Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let location = format!("location: {}", elsewhere.url("/v1/chat/completions"));
    for (method, head, body) in [
        (
            "POST",
            vec!["HTTP/1.1 429 Too Many Requests", "content-length: 4", "retry-after: 7"],
            "slow",
        ),
        ("POST", vec!["HTTP/1.1 307 Temporary Redirect", "content-length: 0", &location], ""),
        ("HEAD", vec!["HTTP/1.1 200 OK", "content-length: 12"], ""),
        ("DELETE", vec!["HTTP/1.1 204 No Content"], ""),
    ] {
        let mut client = match method {
            "POST" => Socket::post(&proxy, "/chat/completions", &question()).await,
            _ => Socket::request(&proxy, &format!("{method} BASE/x HTTP/1.1\r\n\r\n")).await,
        };
        let mut server = upstream.accept().await;
        assert!(server.read_head().await[0].starts_with(method));
        server.write(&format!("{}\r\nconnection: close\r\n\r\n{body}", head.join("\r\n"))).await;
        assert_eq!(client.read_head().await, head);
        assert_eq!(client.read_through(body).await, body);
    }
    assert_eq!(kit.spent_and_held().await, (0, 0));
    assert!(notices(&kit).concat().contains("goes around the meter"));
    elsewhere.assert_untouched(&kit).await;
}

#[tokio::test]
async fn each_chunk_of_a_reply_is_passed_on_before_the_next_is_written() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let mut client = Socket::post(&proxy, "/chat/completions", &streamed_question()).await;
    let mut server = upstream.begin_stream(END_OF_STREAMED).await;
    client.read_head().await;
    // A request that has begun outlives its proxy.
    drop(proxy);
    for chunk in [word("one"), word("two"), format!("data: {ANSWER}\n\ndata: [DONE]\n\n")] {
        server.write_chunk(&chunk).await;
        client.read_through(&chunk).await;
    }
    server.write_chunk("").await;
    client.read_through("0\r\n\r\n").await;
    assert_eq!(kit.charges(), [COST]);
}

#[tokio::test]
async fn an_upload_is_passed_on_as_it_comes() {
    let (kit, upstream) = (kit(1), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let head = "POST BASE/files HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n";
    let mut client = Socket::request(&proxy, head).await;
    client.write_chunk("first part").await;
    let mut server = upstream.accept().await;
    server.read_through("first part").await;
    client.write_chunk("second part").await;
    assert_eq!(server.read_through("second part").await, "\r\nB\r\nsecond part");
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_the_upstream_back() {
    const FAR_MORE_THAN_SOCKETS_HOLD: usize = 256 << 20;
    let (kit, upstream) = (kit(1), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let mut client = Socket::request(&proxy, "GET BASE/file HTTP/1.0\r\n\r\n").await;
    let mut server = upstream.accept().await;
    server.read_head().await;
    server.write("HTTP/1.1 200 OK\r\n\r\n").await;

    let (block, mut written) = (vec![b'x'; 1 << 16], 0);
    while let Ok(count) = tokio::time::timeout(ms(500), server.0.write(&block)).await {
        written += count.unwrap();
        assert!(written < FAR_MORE_THAN_SOCKETS_HOLD);
    }
    drop(server);
    client.read_head().await;
    assert_eq!(soon(client.0.read_to_end(&mut Vec::new())).await.unwrap(), written);
}

#[tokio::test]
async fn a_client_that_hangs_up_stops_the_reply_and_pays_for_what_was_written() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let mut client = Socket::post(&proxy, "/chat/completions", &streamed_question()).await;
    let mut server = upstream.begin_stream(END_OF_STREAMED).await;
    server.write_chunk(&word("one")).await;
    client.read_through(&word("one")).await;
    drop(client);

    server.read_to_end().await;
    until(|| !kit.charges().is_empty()).await;
    assert_eq!(kit.spent_and_held().await, (cost_if_stopped_after(&word("one")).await, 0));
}

#[tokio::test]
async fn a_client_that_hangs_up_before_the_reply_ends_the_request() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let client = Socket::post(&proxy, "/chat/completions", &question()).await;
    let mut server = upstream.accept().await;
    server.read_head().await;
    drop(client);

    assert_eq!(server.read_to_end().await, question().to_string());
    until(|| !kit.charges().is_empty()).await;
    assert_eq!(kit.spent_and_held().await.1, 0);
}

#[tokio::test]
async fn a_reply_that_is_cut_reaches_the_client_as_far_as_it_came_and_as_cut() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let mut client = Socket::post(&proxy, "/chat/completions", &streamed_question()).await;
    let mut server = upstream.begin_stream(END_OF_STREAMED).await;
    let chunk = word("one");
    server.write(&format!("{:x}\r\n{chunk}\r\nnot a chunk", chunk.len())).await;

    assert!(client.read_to_end().await.ends_with(&format!("{chunk}\r\n")));
    assert_eq!(kit.charges(), [cost_if_stopped_after(&chunk).await]);
}
