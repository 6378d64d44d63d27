//! Who pays for a request through the proxy.

use axum::extract::ConnectInfo;
use cycles_runtime::meter::reqwest_middleware::ClientBuilder;
use cycles_runtime::meter::{Meter, Route};
use cycles_runtime::testing::{Fault, Operation};
use cycles_runtime::{Error, ErrorKind, RunLimits, Usd, cycles};
use cycles_tests::provider::{http_client, serve};
use cycles_tests::{Inspect, PATIENCE, Served, ms, soon};
use futures_util::future::join_all;
use serde_json::json;

use super::{Socket, Upstream, answering_upstream, ask, post, proxy_of};
use crate::meter::{ANSWER, COST, HOLD, kit, question};

/// Its client runs on another task, and keeps nothing of an error.
#[cycles(metered, agent = agent, dimensions = { "user": "ada" })]
async fn answer(upstream: &str, agent: &str) -> anyhow::Result<String> {
    let proxy = Meter::new().proxy(upstream)?;
    let response = tokio::spawn(async move { ask(&proxy).await }).await?;
    anyhow::ensure!(response.status().is_success(), "it failed");
    Ok(response.text().await?)
}

#[tokio::test]
async fn each_function_pays_for_the_requests_to_its_own_proxy() {
    let (kit, upstream) = (kit(100_000), answering_upstream().await);
    let agents = ["a", "b", "c", "d"];
    for reply in kit.scope(join_all(agents.map(|agent| answer(&upstream, agent)))).await {
        assert_eq!(reply.unwrap(), ANSWER);
    }
    let mut payers = Vec::new();
    for charge in kit.committed() {
        assert_eq!((charge.amount.amount, &*charge.subject.dimensions["user"]), (COST, "ada"));
        payers.extend(charge.subject.agent);
    }
    payers.sort();
    assert_eq!(payers, agents);
}

#[tokio::test]
async fn a_metered_function_returns_the_ceiling_of_its_budget_or_its_run() {
    let upstream = answering_upstream().await;
    let kind =
        |outcome: anyhow::Result<String>| outcome.unwrap_err().downcast::<Error>().unwrap().kind();
    assert_eq!(kind(kit(HOLD - 1).scope(answer(&upstream, "a")).await), ErrorKind::BudgetExceeded);

    let kit = kit(100_000);
    let twice = async { (answer(&upstream, "a").await, answer(&upstream, "a").await) };
    let (first, second) = kit.client().run(RunLimits::new().max_steps(1), twice).await;
    assert_eq!((&*first.unwrap(), kind(second)), (ANSWER, ErrorKind::RunCeiling));
}

#[tokio::test]
async fn a_function_with_an_estimate_is_charged_what_its_requests_cost() {
    #[cycles(estimate = 5_000)]
    async fn ask_twice(upstream: &str) -> anyhow::Result<()> {
        let proxy = Meter::new().proxy(upstream)?;
        ask(&proxy).await.text().await?;
        ask(&proxy).await.text().await?;
        Ok(())
    }
    let kit = kit(10_000);
    kit.scope(ask_twice(&answering_upstream().await)).await.unwrap();
    assert_eq!(kit.charges(), [2 * COST]);
}

#[tokio::test]
async fn a_meter_that_was_bound_keeps_its_caller() {
    let (first, second) = (kit(10_000), kit(10_000));
    let meter = first.scope_blocking(|| Meter::new().bind());
    ask(&proxy_of(&second, &meter, &answering_upstream().await)).await.text().await.unwrap();
    assert_eq!((first.charges(), second.charges()), (vec![COST], vec![]));
}

#[tokio::test]
async fn a_client_that_has_the_middleware_too_is_charged_once() {
    let kit = kit(10_000);
    let proxy = proxy_of(&kit, &Meter::new(), &answering_upstream().await);
    let http = ClientBuilder::new(http_client()).with(Meter::new()).build();
    let request =
        http.post(format!("{}/chat/completions", proxy.url())).body(question().to_string());
    kit.scope(request.send()).await.unwrap().text().await.unwrap();
    assert_eq!(kit.charges(), [COST]);
}

#[tokio::test]
async fn a_request_at_a_common_path_is_read_and_charged() {
    let kit = kit(10_000);
    let reply = json!({ "model": "m", "done": true, "prompt_eval_count": 30, "eval_count": 7 });
    let upstream = serve(axum::Router::new().fallback(async move || reply.to_string())).await;
    let proxy = proxy_of(&kit, &Meter::new().soft_limit(), &upstream);
    post(format!("{}api/chat", proxy.url()), &question()).await.text().await.unwrap();
    assert_eq!(kit.charges(), [COST]);
}

#[tokio::test]
async fn a_reply_ends_only_once_its_charge_has_landed() {
    let in_header = Route::cost_from_reply(Usd::from_microcents(900), |headers, _| {
        Some(Usd::from_microcents(headers.get("x-cost")?.to_str().ok()?.parse().ok()?))
    });
    let meter = Meter::new().route("/v1/search", in_header);
    for (path, rest_of_reply, end) in [
        ("/chat/completions", format!("content-length: {}\r\n\r\n{ANSWER}", ANSWER.len()), "}}"),
        ("/search", format!("x-cost: {COST}\r\ncontent-length: 0\r\n\r\n"), "\r\n\r\n"),
    ] {
        let (remote, upstream) = (Served::of(kit(10_000)), Upstream::new().await);
        remote.kit.script(Operation::Commit, Fault::delay(ms(200)));
        let proxy = remote.client().scope_blocking(|| meter.proxy(upstream.url("/v1"))).unwrap();
        let mut client = Socket::post(&proxy, path, &question()).await;
        let mut server = upstream.accept().await;
        server.read_head().await;
        server.write(&format!("HTTP/1.1 200 OK\r\n{rest_of_reply}")).await;
        client.read_through(end).await;
        assert_eq!(remote.kit.charges(), [COST], "{path}");
    }
}

#[tokio::test]
async fn a_flush_waits_for_a_reply_that_its_client_is_done_with() {
    let (kit, upstream) = (kit(10_000), Upstream::new().await);
    let proxy = proxy_of(&kit, &Meter::new(), &upstream.url("/v1"));
    let mut client = Socket::post(&proxy, "/chat/completions", &question()).await;
    let mut server = upstream.begin_stream(&question().to_string()).await;
    server.write_chunk(&format!("data: {ANSWER}\n\ndata: [DONE]\n\n")).await;
    client.read_through("[DONE]").await;
    drop(proxy);
    assert_eq!(kit.client().flush(ms(20)).await.pending, 1);

    drop(client);
    assert!(kit.client().flush(PATIENCE).await.is_settled());
    assert_eq!(kit.charges(), [COST]);
}

#[tokio::test]
async fn proxies_to_one_upstream_share_its_connections() {
    let (kit, listener) = (kit(100_000), Upstream::new().await);
    let upstream = listener.url("/v1");
    let peer = async |ConnectInfo(peer): ConnectInfo<std::net::SocketAddr>| peer.to_string();
    let routes = axum::Router::new().fallback(peer);
    let service = routes.into_make_service_with_connect_info::<std::net::SocketAddr>();
    tokio::spawn(axum::serve(listener.listener, service).into_future());

    let mut peers = Vec::new();
    for _ in 0..20 {
        let proxy = proxy_of(&kit, &Meter::new(), &upstream);
        let response = soon(http_client().get(proxy.url()).send()).await.unwrap();
        peers.push(response.text().await.unwrap());
    }
    peers.sort();
    peers.dedup();
    assert!(peers.len() < 5, "{peers:?}");
}
