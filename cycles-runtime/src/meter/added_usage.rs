//! Removes the usage chunk from a chat stream when only the meter asked for it.
//!
//! That chunk has no choices, so a program that reads `chunk.choices[0]` would fail at it.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use hyper::body::{Body, Bytes, Frame};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use reqwest::Response;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::body::into_parts;

/// A longer line cannot be the usage chunk, so it is forwarded without waiting for its end.
const MAX_HELD_BYTES: usize = 64 << 10;

/// Whether the client receives the usage chunk that the meter added to its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AddedUsage {
    Shown,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Hidden,
}

#[cfg(feature = "cli")]
impl super::Meter {
    /// Hides the usage chunk, for a program that does not know about the meter.
    pub(crate) fn hiding_added_usage(self) -> Self {
        Self { added_usage: AddedUsage::Hidden, ..self }
    }
}

impl AddedUsage {
    /// Filters the reply if the usage is hidden. A compressed reply is left unchanged.
    pub(super) fn apply_to(self, response: Response) -> Response {
        if self == Self::Shown || response.headers().contains_key(CONTENT_ENCODING) {
            return response;
        }
        let (mut head, inner) = into_parts(response);
        head.headers.remove(CONTENT_LENGTH);
        let body = WithoutUsage { inner, filter: LineFilter::default(), ending: None };
        hyper::Response::from_parts(head, reqwest::Body::wrap(body)).into()
    }
}

fn is_usage_chunk(line: &[u8]) -> bool {
    /// A chunk that has a choice does not parse as this.
    #[derive(Deserialize)]
    struct Chunk {
        #[serde(rename = "choices")]
        _no_choices: Option<[IgnoredAny; 0]>,
        usage: Option<IgnoredAny>,
        error: Option<IgnoredAny>,
    }
    let chunk = line.strip_prefix(b"data:").and_then(|data| serde_json::from_slice(data).ok());
    matches!(chunk, Some(Chunk { usage: Some(_), error: None, .. }))
}

#[derive(Default)]
struct LineFilter {
    unfinished_line: Vec<u8>,
    was_last_line_usage: bool,
}

impl LineFilter {
    /// Returns the lines that `bytes` complete, minus the usage chunk and the blank line after it.
    fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut kept = Vec::with_capacity(bytes.len());
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.unfinished_line;
            line.extend_from_slice(piece);
            if !line.ends_with(b"\n") && line.len() <= MAX_HELD_BYTES {
                continue;
            }
            let ends_usage = self.was_last_line_usage && line.trim_ascii().is_empty();
            self.was_last_line_usage = is_usage_chunk(line);
            if !self.was_last_line_usage && !ends_usage {
                kept.extend_from_slice(line);
            }
            line.clear();
        }
        kept
    }
}

type Polled = Option<reqwest::Result<Frame<Bytes>>>;

struct WithoutUsage {
    inner: reqwest::Body,
    filter: LineFilter,
    /// The end, error or trailers of the body, delayed until an unfinished last line is sent.
    ending: Option<Polled>,
}

impl Body for WithoutUsage {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Polled> {
        let this = self.get_mut();
        loop {
            if let Some(ending) = this.ending.take() {
                return Poll::Ready(ending);
            }
            let polled = ready!(Pin::new(&mut this.inner).poll_frame(cx));
            let data = polled.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
            let kept = if let Some(bytes) = data {
                this.filter.feed(bytes)
            } else {
                this.ending = Some(polled);
                std::mem::take(&mut this.filter.unfinished_line)
            };
            if !kept.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(kept.into()))));
            }
        }
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use std::io;

    use futures_util::{FutureExt, StreamExt, stream};
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    const TEXT: &str = r#"data: {"choices":[{"delta":{"content":"hi"}}],"usage":null}"#;
    const USAGE: &str = r#"data: {"choices":[],"usage":{"prompt_tokens":1}}"#;

    fn reply(
        header: (&str, &str),
        chunks: impl futures_util::Stream<Item = io::Result<Vec<u8>>> + Send + Sync + 'static,
    ) -> hyper::Response<reqwest::Body> {
        let frames = chunks.map(|chunk| chunk.map(Bytes::from).map(Frame::data));
        let head = hyper::Response::builder().header(header.0, header.1);
        let sent = head.body(reqwest::Body::wrap(StreamBody::new(frames))).unwrap();
        AddedUsage::Hidden.apply_to(sent.into()).into()
    }

    fn in_chunks(text: &str, size: usize) -> stream::Iter<std::vec::IntoIter<io::Result<Vec<u8>>>> {
        stream::iter(text.as_bytes().chunks(size).map(|it| Ok(it.to_vec())).collect::<Vec<_>>())
    }

    /// Returns all the output that is ready, with a marker for an error.
    fn read(mut reply: hyper::Response<reqwest::Body>) -> String {
        let frames = std::iter::from_fn(|| reply.body_mut().frame().now_or_never()?);
        let text = |frame: Frame<Bytes>| String::from_utf8(frame.into_data().unwrap().into());
        frames.map(|frame| frame.map_or(Ok("<error>".into()), text).unwrap()).collect()
    }

    #[test]
    fn only_the_usage_goes_however_the_stream_is_split() {
        let kept = [
            ": a comment",
            r#"data: {"choices":[],"prompt_filter_results":[],"usage":null}"#,
            TEXT,
            r#"data: {"choices":[{"delta":{}}],"usage":{"prompt_tokens":1}}"#,
            r#"data: {"error":{"message":"no"},"usage":{"prompt_tokens":1}}"#,
        ];
        for usage in [USAGE, r#"data:{"usage":{},"choices":null}"#, r#"data: {"usage":{}}"#] {
            for gap in ["\n\n", "\r\n\r\n", "\n"] {
                let sent = [&kept[..], &[usage, "data: [DONE]"]].concat().join(gap);
                let expected = [&kept[..], &["data: [DONE]"]].concat().join(gap);
                for size in 1..=sent.len() {
                    let reply = reply(("content-length", "1"), in_chunks(&sent, size));
                    assert!(reply.headers().is_empty());
                    assert_eq!(read(reply), expected, "in chunks of {size}");
                }
            }
        }
    }

    #[test]
    fn a_whole_line_or_a_long_one_does_not_wait() {
        for sent in [format!("{TEXT}\n\n"), "x".repeat(MAX_HELD_BYTES + 1)] {
            let chunks = in_chunks(&sent, 1).chain(stream::pending());
            assert_eq!(read(reply(("server", "stub"), chunks)), sent);
        }
    }

    #[test]
    fn a_line_that_is_cut_comes_before_the_error() {
        let chunks = in_chunks("data: {", 3).chain(stream::iter([Err(io::Error::other("cut"))]));
        assert_eq!(read(reply(("server", "stub"), chunks)), "data: {<error>");
    }

    #[test]
    fn a_compressed_reply_is_not_held_back() {
        let chunks = in_chunks("no line", 3).chain(stream::pending());
        assert_eq!(read(reply(("content-encoding", "gzip"), chunks)), "no line");
    }
}
