//! The proxy, between a client and an upstream that are both on loopback.

mod broken_upstream;
mod faithful;
mod guards;
mod paying;
mod recorded;
mod refusals;

use cycles_runtime::meter::{Meter, Proxy};
use cycles_runtime::testing::TestKit;
use cycles_tests::provider::{http_client, serve};
use cycles_tests::soon;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{ANSWER, question};

/// One end of a connection, byte for byte.
struct Socket(TcpStream);

impl Socket {
    /// Connects to `proxy`, and sends `text` with the path of its URL in place of `BASE`.
    async fn request(proxy: &Proxy, text: &str) -> Self {
        let url = proxy.url().strip_prefix("http://").unwrap();
        let (address, base) = url.split_at(url.find('/').unwrap());
        let mut socket = Self(TcpStream::connect(address).await.unwrap());
        socket.write(&text.replace("BASE", base)).await;
        socket
    }

    async fn post(proxy: &Proxy, path: &str, body: &Value) -> Self {
        let body = body.to_string();
        let head = format!("POST BASE{path} HTTP/1.1\r\ncontent-length: {}", body.len());
        Self::request(proxy, &format!("{head}\r\n\r\n{body}")).await
    }

    async fn write(&mut self, text: &str) {
        soon(self.0.write_all(text.as_bytes())).await.unwrap();
    }

    async fn write_chunk(&mut self, text: &str) {
        self.write(&format!("{:x}\r\n{text}\r\n", text.len())).await;
    }

    async fn read_through(&mut self, end: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(end.as_bytes()) {
            let byte = soon(self.0.read_u8()).await;
            read.push(byte.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&read))));
        }
        String::from_utf8(read).unwrap()
    }

    /// The first line, and then the headers in alphabetical order.
    async fn read_head(&mut self) -> Vec<String> {
        let head = self.read_through("\r\n\r\n").await;
        let mut lines: Vec<String> = head.trim_end().lines().map(str::to_owned).collect();
        lines[1..].sort();
        lines
    }

    async fn read_to_end(&mut self) -> String {
        let mut rest = Vec::new();
        drop(soon(self.0.read_to_end(&mut rest)).await);
        String::from_utf8(rest).unwrap()
    }
}

/// An upstream whose every byte the test reads and writes.
struct Upstream {
    listener: TcpListener,
    address: String,
}

impl Upstream {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { address: listener.local_addr().unwrap().to_string(), listener }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    async fn accept(&self) -> Socket {
        Socket(soon(self.listener.accept()).await.unwrap().0)
    }

    /// Reads a request that ends with `end`, and begins a stream of events.
    async fn begin_stream(&self, end: &str) -> Socket {
        let mut socket = self.accept().await;
        socket.read_through(end).await;
        let head =
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked";
        socket.write(&format!("{head}\r\n\r\n")).await;
        socket
    }

    /// Passes if the first request to come is one that is made now.
    async fn assert_untouched(&self, kit: &TestKit) {
        let proxy = proxy_of(kit, &Meter::new(), &self.url("/probe"));
        let _client = Socket::request(&proxy, "GET BASE HTTP/1.1\r\n\r\n").await;
        assert_eq!(self.accept().await.read_head().await[0], "GET /probe HTTP/1.1");
    }
}

fn proxy_of(kit: &TestKit, meter: &Meter, upstream: &str) -> Proxy {
    kit.scope_blocking(|| meter.proxy(upstream)).unwrap()
}

/// The base URL of an upstream that answers everything with [`ANSWER`].
async fn answering_upstream() -> String {
    serve(axum::Router::new().fallback(async || ANSWER)).await + "/v1"
}

async fn post(url: String, body: &Value) -> reqwest::Response {
    soon(http_client().post(url).body(body.to_string()).send()).await.unwrap()
}

async fn ask(proxy: &Proxy) -> reqwest::Response {
    post(format!("{}/chat/completions", proxy.url()), &question()).await
}

async fn json_of(response: reqwest::Response) -> Value {
    serde_json::from_str(&response.text().await.unwrap()).unwrap()
}
