//! What the proxy turns away.

use cycles_runtime::ErrorKind;
use cycles_runtime::meter::{Meter, Proxy};

use super::{Socket, Upstream, ask, json_of, post, proxy_of};
use crate::meter::{kit, question};

/// The status for a request whose body never comes.
async fn status_of(proxy: &Proxy, first_line: &str, headers: &str) -> String {
    let text = format!("{first_line} HTTP/1.1\r\n{headers}content-length: 1000\r\n\r\n");
    Socket::request(proxy, &text).await.read_head().await[0][9..12].to_owned()
}

#[tokio::test]
async fn proxies_share_one_loopback_port_and_each_has_a_token_that_debug_leaves_out() {
    let [one, other] = [(); 2].map(|()| Meter::new().proxy("http://127.0.0.1:1/v1").unwrap());
    let [one_url, other_url] = [&one, &other].map(|it| reqwest::Url::parse(it.url()).unwrap());
    assert_eq!((one_url.host_str(), one_url.port()), (Some("127.0.0.1"), other_url.port()));
    let token = one_url.path().strip_suffix("/v1").unwrap();
    assert!(token.len() > 40 && !other.url().contains(token));
    assert!(!format!("{one:?}").contains(&token[1..]));
}

#[tokio::test]
async fn a_wrong_token_and_a_web_page_are_refused_before_the_body_comes() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let guessed = format!("POST /{}/v1/chat/completions", "0".repeat(40));
    for (first_line, headers, status) in [
        ("POST /v1/chat/completions", "", "404"),
        (&guessed, "expect: 100-continue\r\n", "404"),
        (&format!("CONNECT {}", upstream.address), "", "404"),
        ("POST BASE/chat/completions", "origin: https://page.test\r\n", "403"),
        ("POST BASE/chat/completions", "origin: null\r\n", "403"),
        ("GET BASE/models", "sec-fetch-site: cross-site\r\n", "403"),
    ] {
        assert_eq!(status_of(&proxy, first_line, headers).await, status, "{first_line} {headers}");
    }
    upstream.assert_untouched(&kit).await;
}

#[tokio::test]
async fn the_fetch_of_node_is_not_taken_for_a_web_page() {
    let (kit, upstream) = (kit(1), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let _client =
        Socket::request(&proxy, "GET BASE HTTP/1.1\r\nsec-fetch-mode: cors\r\n\r\n").await;
    assert_eq!(upstream.accept().await.read_head().await[0], "GET /v1 HTTP/1.1");
}

#[tokio::test]
async fn a_dropped_token_is_refused_also_on_a_connection_that_has_used_it() {
    let kit = kit(10_000);
    let proxy = proxy_of(&kit, &Meter::new(), &super::answering_upstream().await);
    let path = reqwest::Url::parse(proxy.url()).unwrap().path().to_owned();
    let mut client = Socket::post(&proxy, "/chat/completions", &question()).await;
    assert!(client.read_through("}}").await.starts_with("HTTP/1.1 200"));
    drop(proxy);
    client.write(&format!("GET {path}/models HTTP/1.1\r\n\r\n")).await;
    assert_eq!(client.read_head().await[0], "HTTP/1.1 404 Not Found");
}

#[tokio::test]
async fn no_path_leaves_the_upstream() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    for added in
        ["/../admin", "/%2e%2E/admin", "/..%2fadmin", "/..\\admin", "/..;/admin", "/a/../..", "0/x"]
    {
        assert_eq!(status_of(&proxy, &format!("GET BASE{added}"), "").await, "403", "{added}");
    }
    let outside = proxy.url().replace("/v1", "/admin");
    assert_eq!(post(outside, &question()).await.status(), 403);
    upstream.assert_untouched(&kit).await;
}

#[tokio::test]
async fn no_host_in_a_request_changes_where_it_goes() {
    let (kit, upstream, elsewhere) = (kit(1), Upstream::new().await, Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url(""));
    let other = &elsewhere.address;
    for target in
        [format!("http://{other}BASEx"), format!("BASE//{other}/x"), format!("BASE@{other}/x")]
    {
        let text = format!("GET {target} HTTP/1.1\r\nhost: {other}\r\n\r\n");
        let _client = Socket::request(&proxy, &text).await;
        let head = upstream.accept().await.read_head().await;
        assert_eq!(head[1..], [format!("host: {}", upstream.address)], "{target}");
    }
    elsewhere.assert_untouched(&kit).await;
}

#[tokio::test]
async fn an_upgrade_gets_a_426() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let headers = "connection: Upgrade\r\nupgrade: websocket\r\n";
    assert_eq!(status_of(&proxy, "GET BASE/responses", headers).await, "426");
    upstream.assert_untouched(&kit).await;
}

#[tokio::test]
async fn a_signed_request_is_told_that_its_signature_would_break() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url(""));
    for (query, header) in [
        ("", "authorization: AWS4-HMAC-SHA256 Credential=made/up, SignedHeaders=host, Signature=0"),
        ("", "authorization: HMAC-SHA256 Credential=made/up, SignedHeaders=host, Signature=0"),
        ("", "signature-input: sig=(\"@authority\")"),
        ("?X-Amz-Signature=0", "accept: */*"),
    ] {
        let text = format!("POST BASEmodel/m/converse{query} HTTP/1.1\r\n{header}\r\n\r\n");
        let reply = Socket::request(&proxy, &text).await.read_through("\"}").await;
        assert!(reply.contains(r#"{"message":"the request has a signature"#), "{reply}");
    }
    upstream.assert_untouched(&kit).await;
}

#[tokio::test]
async fn a_head_or_a_model_request_that_is_too_large_is_refused() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let long_header = format!("x-long: {}\r\n", "x".repeat(200 << 10));
    assert_eq!(status_of(&proxy, "GET BASE/models", &long_header).await, "431");

    let text =
        format!("POST BASE/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n", 129 << 20);
    let reply = Socket::request(&proxy, &text).await.read_to_end().await;
    assert!(reply.contains("over the meter's limit of 128 MiB"), "{reply}");
    upstream.assert_untouched(&kit).await;
}

#[tokio::test]
async fn a_client_that_sends_all_of_its_body_before_it_reads_still_gets_its_refusal() {
    let proxy = Meter::new().proxy("http://127.0.0.1:1/v1").unwrap();
    let body = "x".repeat(16 << 20);
    let text = format!("POST /wrong HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    assert_eq!(Socket::request(&proxy, &text).await.read_head().await[0], "HTTP/1.1 404 Not Found");
}

#[tokio::test]
async fn no_key_or_prompt_is_recorded() {
    let kit = kit(10_000);
    let proxy = proxy_of(&kit, &Meter::new(), &super::answering_upstream().await);
    assert_eq!(ask(&proxy).await.status(), 200);
    let unpriced = serde_json::json!({ "model": "other", "messages": ["a secret"] });
    let refusal = post(format!("{}/chat/completions?key=secret", proxy.url()), &unpriced).await;
    let told = format!("{:?} {:?} {}", kit.requests(), kit.occurrences(), json_of(refusal).await);
    assert!(told.contains("no price") && !told.contains("secret"), "{told}");
}

#[test]
fn an_upstream_that_is_no_plain_base_url_is_refused_without_being_shown() {
    for (upstream, cause) in [
        ("api.openai.com/secret", "complete base URL"),
        ("localhost:11434/secret", "complete base URL"),
        ("ftp://127.0.0.1/secret", "complete base URL"),
        ("http://ada:secret@127.0.0.1", "a user or a password"),
        ("http://127.0.0.1/v1?key=secret", "add the query"),
    ] {
        let error = Meter::new().proxy(upstream).unwrap_err();
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
}
