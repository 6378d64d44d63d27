//! What can go wrong between a client and a server.

use cycles_runtime::testing::Operation::{Commit, Get, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Client, ErrorKind, with_traceparent};
use cycles_tests::{Inspect, Served, ms, spend};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::process::{finish, served_worker};

#[tokio::test]
async fn ids_stay_text_in_the_path() {
    let served = Served::new(100);
    let api = served.client().api();
    for id in ["a/b", "../../balances", "a?b=c#d", "%2e%2e", "tab\tand\nline", "é \\", "..."] {
        assert_eq!(api.get_reservation(id).await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(served.kit.sent(Get).pop().unwrap().reservation_id.unwrap(), id);
    }
    for id in ["", ".", ".."] {
        assert_eq!(api.get_reservation(id).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
    assert_eq!(served.kit.requests().len(), 7);
}

#[tokio::test]
async fn a_base_url_may_have_a_path_and_a_trailing_slash() {
    for (suffix, prefix) in
        [("/", ""), ("/gateway/cycles", "/gateway/cycles"), ("/gateway/ ", "/gateway")]
    {
        let served = Served::new(100);
        let client =
            served.server.client_builder().base_url([served.server.url(), suffix].concat());
        client.build().unwrap().scope(spend(1, 1)).await.unwrap();
        assert_eq!(served.kit.requests()[0].target, format!("{prefix}/v1/reservations"));
    }
    for url in [
        "localhost:7878",
        "ftp://localhost",
        "http://user:hunter2@localhost",
        "http://localhost?a=1",
        "",
    ] {
        let error = Client::builder().base_url(url).api_key("key").build().unwrap_err();
        assert!(
            error.to_string().contains("server.base_url") && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (served, elsewhere) = (Served::new(100), Served::new(100));
    let location = format!("{}/v1/reservations", elsewhere.server.url());
    served.kit.intercept(move |_| Some(Fault::reply(307, &[("location", &location)], "")));
    let error = served.client().scope(spend(1, 1)).await.unwrap_err();
    assert!(error.to_string().contains("redirect"), "{error}");
    assert_eq!(elsewhere.server.connections(), 0);

    let following = served.server.client_builder().http_client(own_client()).build().unwrap();
    assert!(following.scope(spend(1, 1)).await.unwrap_err().to_string().contains("Policy::none()"));
}

#[tokio::test]
async fn a_huge_reply_is_refused_at_the_limit() {
    let served = Served::new(100);
    served.kit.script(Get, Fault::reply(200, &[], vec![b' '; 20 << 20]));
    let error = served.client().api().get_reservation("a").await.unwrap_err();
    assert!(error.to_string().contains("limit of 4 MiB"), "{error}");
}

#[tokio::test]
async fn a_proxys_page_gives_a_short_clear_error() {
    let served = Served::new(100);
    let page = format!("<html>\r\n\x1b[2J<h1>Bad Gateway</h1>{}", "x".repeat(5_000));
    served.kit.intercept(move |_| Some(Fault::reply(502, &[], page.clone())));
    let error = served.client().scope(spend(1, 1)).await.unwrap_err();
    let message = error.to_string();
    assert!(
        error.is_outage() && message.contains("HTTP 502") && message.contains("Bad Gateway"),
        "{message}"
    );
    assert!(message.len() < 400 && !message.contains(char::is_control), "{message}");
}

#[tokio::test]
async fn the_api_key_is_never_shown() {
    const KEY: &str = "cyc_live_0123456789";
    let served = Served::new(100);
    let builder = served.journaled().api_key(KEY);
    let client = builder.clone().build().unwrap();
    served
        .kit
        .script(Reserve, Fault::reply(401, &[], format!("{}bad header {KEY}", "x".repeat(100))));
    let echo = json!({ "error": "FORBIDDEN", "message": KEY, "details": { "key": KEY } });
    served.kit.script(Reserve, Fault::reply(403, &[], echo.to_string()));
    let errors = [
        client.scope(spend(1, 1)).await.unwrap_err(),
        client.scope(spend(1, 1)).await.unwrap_err(),
    ];
    let unsendable = served.journaled().api_key(format!("{KEY}\n2")).build().unwrap_err();
    let status = client.status().await;
    let shown = format!(
        "{builder:?} {client:?} {:?} {errors:?} {:?} {unsendable:?} {status} {status:?} {} {:?}",
        client.api(),
        errors[1].details(),
        status.to_json(),
        served.kit.occurrences()
    );
    assert!(!shown.contains(&KEY[..8]), "{shown}");
}

fn own_client() -> reqwest::Client {
    reqwest::Client::builder().user_agent("ours").tls_certs_only([]).build().unwrap()
}

#[tokio::test]
async fn a_users_own_client_is_used_and_still_times_out() {
    let served = Served::new(100);
    let client = served
        .server
        .client_builder()
        .http_client(own_client())
        .read_timeout(ms(100))
        .build()
        .unwrap();
    served.kit.intercept(|_| Some(Fault::hang()));
    let error = client.scope(spend(1, 1)).await.unwrap_err();
    assert!(error.to_string().contains("no answer came within 100ms"), "{error}");
    served.kit.wait_for(Reserve, 1).await;
    assert_eq!(served.kit.requests()[0].headers["user-agent"], "ours");
}

#[tokio::test]
async fn an_unknown_field_in_a_reserve_reply_is_accepted() {
    let served = Served::new(100);
    served.kit.intercept(|_| {
        Some(Fault::edit_reply(|reply| {
            (reply["novel"], reply["caps"], reply["balances"][0]["debt"]) =
                (json!({ "a": 1 }), json!(null), json!(null));
        }))
    });
    served.client().scope(spend(10, 7)).await.unwrap();
    assert_eq!(served.kit.reported(), ["Committed"]);
}

#[tokio::test]
async fn a_calls_requests_share_one_trace_which_may_be_the_callers() {
    const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let served = Served::new(100);
    let client = served.client();
    served.kit.script(Commit, Fault::lose_request());
    let guard = client.reserve(Amount::tokens(1)).ttl(ms(2_000)).await.unwrap();
    let own = guard.call().trace_id();
    served.kit.wait_for(cycles_runtime::testing::Operation::Extend, 1).await;
    guard.commit(1).await;
    client.flush(None).await;
    let first = served.kit.requests();
    assert!(
        first.len() >= 4
            && first
                .iter()
                .all(|r| r.headers["x-cycles-trace-id"] == own
                    && !r.headers.contains_key("traceparent"))
    );

    with_traceparent(PARENT, client.scope(spend(1, 1))).await.unwrap();
    for request in [served.kit.sent(Reserve).pop().unwrap(), served.kit.sent(Commit).pop().unwrap()]
    {
        assert_eq!(
            [&request.headers["traceparent"], &request.headers["x-cycles-trace-id"]],
            [PARENT, &PARENT[3..35]]
        );
    }
    let zero_span = PARENT.replace("00f067aa0ba902b7", "0000000000000000");
    for malformed in
        ["", &PARENT[1..], &format!("{PARENT}-extra"), &format!("ff{}", &PARENT[2..]), &zero_span]
    {
        with_traceparent(malformed, client.scope(spend(1, 1))).await.unwrap();
        let trace = &served.kit.sent(Commit).pop().unwrap().headers["x-cycles-trace-id"];
        assert!(trace.len() == 32 && *trace != own && !PARENT.contains(trace), "{malformed}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_reply_bytes_panic_the_client() {
    const NUMBERS: [&str; 6] =
        ["0", "-1", "18446744073709551615", "9223372036854775807", "1e400", "null"];
    let kit = TestKit::unlimited();
    let rng = std::sync::Mutex::new(StdRng::seed_from_u64(1));
    kit.intercept(move |request| {
        let mut rng = rng.lock().unwrap();
        let mut number = || NUMBERS[rng.random_range(0..NUMBERS.len())];
        let status = if request.operation == Commit { "COMMITTED" } else { "ACTIVE" };
        let amount = format!(r#"{{"unit":"TOKENS","amount":{}}}"#, number());
        let mut body = format!(
            r#"{{"decision":"ALLOW","reservation_id":"r","status":"{status}","expires_at_ms":{},"remaining_ttl_ms":{},
            "charged":{amount},"error":"LIMIT_EXCEEDED","message":"é\u001b",
            "balances":[{{"scope":"a","scope_path":"a","remaining":{amount},"allocated":{amount}}}]}}"#,
            number(), number()
        ).into_bytes();
        let wait = number();
        match rng.random_range(0..6) {
            0 => body.truncate(rng.random_range(0..body.len())),
            1 => *rand::seq::IndexedMutRandom::choose_mut(&mut body[..], &mut *rng).unwrap() = rng.random(),
            2 => body = (0..40).map(|_| rng.random::<u8>()).collect(),
            _ => {}
        }
        let status = [200, 200, 200, 200, 201, 302, 404, 410, 429, 503][rng.random_range(0..10)];
        Some(Fault::reply(status, &[("retry-after", wait)], body))
    });
    let tasks = tokio::runtime::Handle::current().metrics();
    let mut ran = 0;
    for _ in 0..3_000 {
        match kit.client().reserve(Amount::tokens(1)).ttl(ms(4_000)).await {
            Ok(guard) => {
                tokio::time::sleep(ms(3_000)).await;
                guard.commit(1).await;
                ran += 1;
            }
            Err(error) => assert!(
                !error.to_string().contains(char::is_control)
                    && error.kind() != ErrorKind::ShutDown
            ),
        }
    }
    // A settlement whose task had panicked would never have reported an end.
    kit.intercept(|_| Some(Fault::deny(ErrorKind::ReservationFinalized)));
    assert!(kit.client().flush(cycles_tests::secs(4_000)).await.is_settled());
    let ends = ["Committed", "CommitRefused", "RecordSetAside", "RecoveredByEvent"];
    assert_eq!(kit.reported().iter().filter(|name| ends.contains(&name.as_str())).count(), ran);
    assert!(ran > 50 && tasks.num_alive_tasks() >= 3, "{ran}");
}

#[test]
fn the_proxy_variables_apply() {
    let (served, proxy) = (Served::new(100), Served::new(100));
    finish(served_worker("spend", &served).env("HTTP_PROXY", proxy.server.url()));
    assert_eq!(proxy.kit.requests()[0].target, format!("{}/v1/reservations", served.server.url()));
    finish(
        served_worker("spend", &served)
            .env("HTTP_PROXY", proxy.server.url())
            .env("NO_PROXY", "127.0.0.1"),
    );
    assert_eq!([served.kit.charges(), proxy.kit.charges()], [[7], [7]]);
}

/// Only there do the system's certificates come from a file that a variable names.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn https_trusts_the_systems_certificates_and_no_others() {
    let served = Served::new(100);
    let [ours, strangers] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let provider = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider();
    let config = tokio_rustls::rustls::ServerConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        config.with_single_cert(vec![ours.cert.der().clone()], ours.signing_key.into()).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, behind) = (
        format!("https://{}", listener.local_addr().unwrap()),
        served.server.url().replace("http://", ""),
    );
    tokio::spawn(async move {
        loop {
            if let Ok(mut secure) = acceptor.accept(listener.accept().await.unwrap().0).await {
                let mut plain = tokio::net::TcpStream::connect(&behind).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut secure, &mut plain).await
                });
            }
        }
    });
    for (trusted, works) in [(strangers.cert, false), (ours.cert, true)] {
        let file = served.dir.path().join("trusted.pem");
        std::fs::write(&file, trusted.pem()).unwrap();
        let mut worker = served_worker("spend", &served);
        let output =
            worker.env("CYCLES_BASE_URL", &url).env("SSL_CERT_FILE", file).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (
                output.status.success(),
                complaint.contains("InvalidConfig") && complaint.contains("certificate")
            ),
            (works, !works),
            "{complaint}"
        );
    }
    assert_eq!(served.kit.charges(), [7]);
}
