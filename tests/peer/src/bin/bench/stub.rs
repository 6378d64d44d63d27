//! A server that allows and commits everything, doing as little as it can.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};

use http_body_util::{BodyExt, Channel, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, Uri};

/// The latency of a base URL that ends in `/slow`.
pub const SLOW: std::time::Duration = std::time::Duration::from_millis(200);

static CONNECTIONS: AtomicU64 = AtomicU64::new(0);
static RESERVATIONS: AtomicU64 = AtomicU64::new(0);
static COMMITS: AtomicU64 = AtomicU64::new(0);

type Body = Either<Full<Bytes>, Channel<Bytes>>;

async fn answer(request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    drop(body.collect().await);
    if head.uri.path().starts_with("/stalled/") {
        return Ok(stalled_stream().map(Either::Right));
    }
    if head.uri.path().starts_with("/slow/") {
        tokio::time::sleep(SLOW).await;
    }
    Ok(whole_reply(&head.uri).map(Either::Left))
}

/// One event, and then nothing for a minute.
fn stalled_stream() -> Response<Channel<Bytes>> {
    let (mut events, body) = Channel::new(1);
    tokio::spawn(async move {
        drop(events.send_data(format!("data: {}\n\n", crate::meter::EVENT).into()).await);
        tokio::time::sleep(std::time::Duration::from_mins(1)).await;
    });
    Response::builder().header("content-type", "text/event-stream").body(body).unwrap()
}

fn whole_reply(uri: &Uri) -> Response<Full<Bytes>> {
    let reply = match uri.path().rsplit('/').next() {
        Some("reservations") => format!(
            r#"{{"decision":"ALLOW","reservation_id":"rsv_{:032}","affected_scopes":["tenant:bench"],"scope_path":"tenant:bench","reserved":{{"unit":"TOKENS","amount":10}},"expires_at_ms":{},"remaining_ttl_ms":60000}}"#,
            RESERVATIONS.fetch_add(1, Ordering::Relaxed),
            std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() + 60_000,
        ),
        Some("commit") => {
            COMMITS.fetch_add(1, Ordering::Relaxed);
            r#"{"status":"COMMITTED","charged":{"unit":"TOKENS","amount":7}}"#.to_owned()
        }
        Some("completions") if uri.query().is_some() => {
            let reply = Response::builder().header("content-type", "text/event-stream");
            return reply.body(crate::meter::EVENTS.as_str().into()).unwrap();
        }
        Some("completions") => crate::meter::ANSWER.to_owned(),
        Some("connections") => CONNECTIONS.load(Ordering::Relaxed).to_string(),
        Some("holds") => RESERVATIONS.load(Ordering::Relaxed).to_string(),
        Some("commits") => COMMITS.load(Ordering::Relaxed).to_string(),
        _ => "{}".to_owned(),
    };
    Response::builder().header("content-type", "application/json").body(reply.into()).unwrap()
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve() {
    // It ends with the benchmark, however that ends.
    std::thread::spawn(|| std::process::exit(i32::from(std::io::stdin().lines().count() > 0)));
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    while let Ok((socket, _)) = listener.accept().await {
        CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        socket.set_nodelay(true).unwrap();
        let (socket, service) =
            (hyper_util::rt::TokioIo::new(socket), hyper::service::service_fn(answer));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(socket, service));
    }
}
