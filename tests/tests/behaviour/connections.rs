//! More calls than connections, connections that have died, and mistakes that look like outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cycles_runtime::testing::Operation::{Commit, Extend, Reserve};
use cycles_runtime::testing::{Fault, Gate, TestKit};
use cycles_runtime::{Amount, Client, ErrorKind};
use cycles_tests::{Inspect, PATIENCE, Served, error_reply, ms, secs, spend, tokens};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::process::served_worker;

#[tokio::test]
async fn settlements_go_before_waiting_reserves_and_a_dropped_call_leaves_the_queue() {
    let (served, gate) = (Served::new(100), Gate::new());
    let client = served.server.client_builder().max_requests(1).read_timeout(PATIENCE);
    let client = client.build().unwrap();
    let reserve = |estimate| client.reserve(Amount::tokens(estimate)).into_future();
    let running = reserve(1).await.unwrap();
    served.kit.script(Reserve, Fault::hold_request(&gate));
    let [mut in_flight, mut dropped, mut waiting] = [2, 3, 4].map(reserve);
    for call in [&mut in_flight, &mut dropped, &mut waiting] {
        assert!(call.now_or_never().is_none());
    }
    let settling = running.commit(1);
    drop(dropped);
    served.kit.wait_for(Reserve, 2).await;
    // A heartbeat needs no turn. Once it is answered, the requests before it are all queued.
    let extend = cycles_runtime::protocol::ReservationExtendRequest::new(1);
    client.api().extend_reservation("none", &extend).await.unwrap_err();
    gate.open();
    let _held = tokio::join!(settling, in_flight, waiting);
    assert_eq!(served.kit.operations(), [Reserve, Reserve, Extend, Commit, Reserve]);
    assert_eq!(served.kit.spent_and_held().await, (1, 6));
}

#[tokio::test]
async fn calls_past_capacity_are_refused_unsent_and_the_refusal_blames_the_client() {
    let served = Served::new(1_000);
    served.kit.intercept(|_| Some(Fault::delay(ms(20))));
    let client = served.server.client_builder().max_requests(2).read_timeout(secs(2));
    let client = client.build().unwrap();
    let results = join_all((0..400).map(|_| client.scope(spend(1, 1)))).await;
    let (ran, refused): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    for error in refused.iter().filter_map(|result| result.as_ref().err()) {
        assert!(error.to_string().starts_with("this client is overloaded"), "{error}");
        assert!(error.kind() == ErrorKind::Overloaded && !error.is_outage() && !error.is_ceiling());
    }
    assert!(client.flush(PATIENCE).await.is_settled() && !ran.is_empty() && !refused.is_empty());
    assert_eq!(served.kit.spent_and_held().await, (ran.len() as u64, 0));
}

#[derive(Clone, Copy, Debug)]
enum Death {
    Reset,
    Silence,
}

/// Relays to `url`. A connection made before `epoch` last changed dies when it is next used.
async fn relay(url: &str, epoch: Arc<AtomicU64>, death: Death) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, behind) = (listener.local_addr().unwrap(), url.replace("http://", ""));
    tokio::spawn(async move {
        while let Ok((front, _)) = listener.accept().await {
            let (mut replies, mut back) = TcpStream::connect(&behind).await.unwrap().into_split();
            let (mut requests, mut front) = front.into_split();
            let (born, epoch, mut bytes) = (epoch.load(SeqCst), Arc::clone(&epoch), vec![0; 4096]);
            tokio::spawn(async move { tokio::io::copy(&mut replies, &mut front).await });
            tokio::spawn(async move {
                while let Ok(read @ 1..) = requests.read(&mut bytes).await {
                    match (epoch.load(SeqCst) == born, death) {
                        (true, _) => back.write_all(&bytes[..read]).await.unwrap(),
                        (false, Death::Reset) => return,
                        (false, Death::Silence) => {}
                    }
                }
            });
        }
    });
    format!("http://{address}")
}

#[tokio::test]
async fn after_a_failover_no_call_is_refused_for_a_dead_connection() {
    for death in [Death::Reset, Death::Silence] {
        let (served, gate, epoch) = (Served::new(1_000), Gate::new(), Arc::default());
        let url = relay(served.server.url(), Arc::clone(&epoch), death).await;
        let client = served.server.client_builder().base_url(url).read_timeout(secs(2));
        let client = client.build().unwrap();
        for _ in 0..64 {
            served.kit.script(Reserve, Fault::hold_request(&gate));
        }
        let filling_the_pool = join_all((0..64).map(|_| client.scope(spend(1, 1))));
        tokio::join!(filling_the_pool, served.kit.wait_for(Reserve, 64).map(|()| gate.open()));

        epoch.fetch_add(1, SeqCst);
        for _ in 0..40 {
            client.scope(spend(1, 1)).await.unwrap();
        }
        assert_eq!(served.kit.reported(), ["Committed"; 104], "{death:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_401_of_a_server_whose_store_is_down_is_an_outage() {
    let kit = TestKit::new([tokens(100)]);
    let down = || Fault::reply(401, &[], r#"{"error":"UNAUTHORIZED","message":"INTERNAL_ERROR"}"#);
    let guard = kit.client().reserve(Amount::tokens(10)).await.unwrap();
    for operation in [Extend, Commit, Reserve, Reserve] {
        kit.script(operation, down());
    }
    assert!(kit.scope(spend(1, 1)).await.unwrap_err().is_outage());
    tokio::time::sleep(secs(70)).await;
    guard.commit(7).await;
    tokio::time::sleep(secs(1)).await;
    assert_eq!(kit.reported(), ["Denied", "LeaseRetry", "Retry", "Committed"]);

    kit.script(Reserve, error_reply(401, "UNAUTHORIZED"));
    assert!(!kit.scope(spend(1, 1)).await.unwrap_err().is_outage());
}

#[tokio::test]
async fn a_base_url_with_the_version_or_the_wrong_scheme_is_named_and_is_no_outage() {
    let served = Served::new(100);
    served.kit.intercept(|_| Some(error_reply(500, "INTERNAL_ERROR")));
    let refusal = async |client: Client| client.scope(spend(1, 1)).await.unwrap_err();
    let at = |url: String| served.server.client_builder().base_url(url).build().unwrap();
    let url = served.server.url();

    let error = refusal(at(format!("{url}/v1/"))).await;
    assert!(!error.is_outage() && error.to_string().contains("ends in /v1"), "{error}");
    assert!(served.kit.news()[0].to_string().contains("ends in /v1"));
    assert!(refusal(at(format!("{url}/gateway"))).await.is_outage());
    let error = refusal(at(url.replace("http", "https"))).await;
    assert!(!error.is_outage() && error.to_string().contains("does not speak TLS"), "{error}");
}

#[test]
fn a_socks_proxy_is_a_mistake() {
    let served = Served::new(100);
    let proxy = served.server.url().replace("http", "socks5");
    let output = served_worker("spend", &served).env("ALL_PROXY", proxy).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("InvalidConfig") && said.contains("http:// proxy"), "{said}");
}
