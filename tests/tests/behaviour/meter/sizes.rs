//! Requests that are very large, or very deep.

use std::io;

use axum::body::Bytes;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_tests::soon;
use futures_util::{StreamExt, stream};
use reqwest::Body;
use reqwest::header::CONTENT_LENGTH;

use super::{CHAT, Wire, post, refusal};

const MAX_BYTES: usize = 128 << 20;

#[cfg(target_os = "linux")]
#[test]
fn a_request_of_any_shape_takes_at_most_three_times_its_size() {
    use crate::process::{finish, worker};

    let home = tempfile::tempdir().unwrap();
    for shape in ["messages", "streamed", "fields", "escapes", "key", "tools"] {
        let printed = finish(worker("request-memory", home.path()).arg(shape));
        let percent: u32 = printed.trim().parse().unwrap();
        assert!((50..=300).contains(&percent), "{shape}: {percent}%");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_upload_is_in_memory_once() {
    use crate::process::{finish, worker};

    let home = tempfile::tempdir().unwrap();
    let percent: u32 =
        finish(worker("request-memory", home.path()).arg("upload")).trim().parse().unwrap();
    assert!((50..=130).contains(&percent), "{percent}%");
}

#[tokio::test]
async fn a_request_over_the_limit_is_refused_without_being_read_to_its_end() {
    let endless = stream::repeat(Bytes::from(vec![b' '; 1 << 20])).map(Ok::<_, io::Error>);
    let mut declared = post(CHAT, Body::wrap_stream(stream::pending::<io::Result<Bytes>>()));
    declared.headers_mut().insert(CONTENT_LENGTH, (MAX_BYTES + 1).into());
    let (kit, wire) = (TestKit::unlimited(), Wire::new(Meter::new().in_tokens()));
    for request in
        [post(CHAT, vec![0; MAX_BYTES + 1]), post(CHAT, Body::wrap_stream(endless)), declared]
    {
        let error = refusal(&soon(kit.scope(wire.send(request))).await.unwrap_err());
        assert!(!error.is_ceiling() && error.to_string().contains("limit of 128 MiB"), "{error}");
    }
    assert!(wire.received().is_empty() && kit.requests().is_empty());
}

#[tokio::test]
async fn content_of_any_depth_is_sent_unless_a_hard_limit_has_to_bound_it() {
    let nested = r#"[{"content":"#.repeat(50_000) + "1" + &"}]".repeat(50_000);
    let body = format!(r#"{{"model":"m","messages":{nested}}}"#);
    let (kit, meter) = (TestKit::unlimited(), Meter::new().in_tokens());
    kit.scope(Wire::new(meter.clone()).send(post(CHAT, body.clone()))).await.unwrap();
    let error = kit.scope(Wire::new(meter.hard_limit()).send(post(CHAT, body))).await.unwrap_err();
    assert!(error.to_string().contains("nested too deeply"), "{error}");
}
