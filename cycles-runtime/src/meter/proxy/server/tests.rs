//! The limits of a connection, in virtual time.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::*;
use crate::meter::Meter;
use crate::meter::proxy::forward::BODY_TIMEOUT;
use crate::meter::proxy::upstream::Upstream;

/// Sends only `text`. Returns the reply, and how long the connection stayed open.
async fn stall_after(text: &str) -> (String, Duration) {
    let upstream = Upstream::new("http://127.0.0.1:1").unwrap();
    let forwarder = Forwarder::new(&Meter::new(), upstream);
    let forwarders = HashMap::from([(Token("token".to_owned()), Arc::new(forwarder))]);
    let (mut client, server) = tokio::io::duplex(1 << 16);
    tokio::spawn(serve(server, Arc::new(Mutex::new(forwarders))));

    let (began, mut reply) = (Instant::now(), String::new());
    client.write_all(text.as_bytes()).await.unwrap();
    let read = tokio::time::timeout(Duration::from_secs(3_600), client.read_to_string(&mut reply));
    read.await.expect("the connection was never closed").unwrap();
    (reply, began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_is_silent_or_idle_or_slow_with_its_head_is_closed() {
    for text in ["", "POST /token/v1/chat/completions HTTP/1.1\r\n", "GET / HTTP/1.1\r\n\r\n"] {
        assert_eq!(stall_after(text).await.1, HEAD_TIMEOUT, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stalls_is_refused() {
    let text = "POST /token/v1/chat/completions HTTP/1.1\r\ncontent-length: 9\r\n\r\n{";
    let (reply, open_for) = stall_after(text).await;
    assert!(reply.contains("its body cannot be read"), "{reply}");
    assert_eq!(open_for, BODY_TIMEOUT);
}
