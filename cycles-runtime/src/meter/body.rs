//! Buffers request bodies, and observes reply bodies as they pass through the meter.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Bytes, Frame, SizeHint};
use hyper::header::CONTENT_LENGTH;
use hyper::http::response::Parts;
use reqwest::{Request, Response, ResponseBuilderExt};

use super::charge::PendingCharge;
use super::dropped::{DropPolicy, UnreadTimer, keep_reading};
use super::reply::{ReplyReader, decoding};
use crate::call::{End, Settling};
use crate::error::Error;

/// The size limit for the body of a model request.
const MAX_REQUEST_BYTES: u64 = 128 << 20;
/// How much of an error's body is read to find its code.
const MAX_PEEKED_BYTES: usize = 64 << 10;

pub(super) fn check_request_size(bytes: u64) -> Result<(), Error> {
    if bytes <= MAX_REQUEST_BYTES {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the request's body is over the meter's limit of {} MiB; put large media in the provider's file storage, or give its URL",
        MAX_REQUEST_BYTES >> 20
    )))
}

/// Reads a body to its end, unless it is over the limit.
async fn for_each_chunk(
    mut body: reqwest::Body,
    headers: &HeaderMap,
    mut keep: impl FnMut(Bytes),
) -> Result<(), Error> {
    let declared =
        headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    check_request_size(declared.unwrap_or(0).max(body.size_hint().lower()))?;
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|cause| Error::invalid(format!("its body cannot be read: {cause}")))?;
        let Ok(chunk) = frame.into_data() else { continue };
        length += chunk.len() as u64;
        check_request_size(length)?;
        keep(chunk);
    }
    Ok(())
}

/// Replaces a body that is a stream with its bytes.
pub(super) async fn gather(request: &mut Request) -> Result<(), Error> {
    let Some(stream) = request.body_mut().take_if(|body| body.as_bytes().is_none()) else {
        return Ok(());
    };
    let mut bytes = Vec::new();
    for_each_chunk(stream, request.headers(), |chunk| bytes.extend_from_slice(&chunk)).await?;
    bytes.shrink_to_fit();
    *request.body_mut() = Some(bytes.into());
    Ok(())
}

/// Returns the body's chunks without copying them, and gives the request a body that replays them.
pub(super) async fn share_chunks(request: &mut Request) -> Result<Vec<Bytes>, Error> {
    let body = request.body_mut().take().unwrap_or_default();
    let mut chunks = Vec::new();
    for_each_chunk(body, request.headers(), |chunk| chunks.push(chunk)).await?;
    *request.body_mut() = Some(match &chunks[..] {
        // A single buffer can be resent after a redirect or by a retry.
        [only] => only.clone().into(),
        _ => reqwest::Body::wrap(Peeked {
            size_hint: SizeHint::with_exact(chunks.iter().map(|chunk| chunk.len() as u64).sum()),
            frames: chunks.iter().cloned().map(Frame::data).map(Ok).collect(),
            rest: None,
        }),
    });
    Ok(chunks)
}

/// Takes an in-memory body. It is copied only if something else shares it.
pub(super) async fn take_bytes(request: &mut Request) -> Vec<u8> {
    let body = request.body_mut().take().unwrap_or_default();
    body.collect().await.map(|whole| whole.to_bytes().into()).unwrap_or_default()
}

/// Splits a response and keeps its URL in the head, which reqwest's own conversion loses.
pub(super) fn into_parts(response: Response) -> (Parts, reqwest::Body) {
    let with_url = hyper::Response::builder().url(response.url().clone()).body(());
    let (mut head, body) = hyper::Response::from(response).into_parts();
    head.extensions.extend(with_url.map(|it| it.into_parts().0.extensions).unwrap_or_default());
    (head, body)
}

/// Wraps the response so that `charge` is settled once the body has been read.
pub(super) fn follow(
    response: Response,
    mut reader: Box<dyn ReplyReader>,
    mut charge: PendingCharge,
    drop_policy: DropPolicy,
) -> Response {
    let (head, inner) = into_parts(response);
    reader.begin(&head.headers);
    charge.begin_reply(decoding(&head.headers, reader));
    let body = Followed {
        inner,
        stage: Stage::Reading(charge),
        drop_policy,
        unread_timer: UnreadTimer::new(),
    };
    hyper::Response::from_parts(head, reqwest::Body::wrap(body)).into()
}

#[expect(clippy::large_enum_variant, reason = "it begins as the large one, inside a box")]
enum Stage {
    Reading(PendingCharge),
    /// The reply has ended. The caller waits for the settlement, and then receives any error.
    Ending(Option<Settling>, Option<reqwest::Error>),
}

struct Followed {
    inner: reqwest::Body,
    stage: Stage,
    drop_policy: DropPolicy,
    unread_timer: UnreadTimer,
}

impl Drop for Followed {
    fn drop(&mut self) {
        let stage = std::mem::replace(&mut self.stage, Stage::Ending(None, None));
        let Stage::Reading(mut charge) = stage else { return };
        let dropped = charge.if_dropped(self.unread_timer.total());
        let time = dropped.map(|reply| self.drop_policy.time_for(&reply)).unwrap_or_default();
        if !time.is_zero() {
            keep_reading(std::mem::take(&mut self.inner), charge, time);
        }
    }
}

impl Body for Followed {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        loop {
            let charge = match &mut this.stage {
                Stage::Reading(charge) => charge,
                Stage::Ending(settling, error) => {
                    if let Some(settling) = settling {
                        ready!(Pin::new(settling).poll(cx));
                    }
                    *settling = None;
                    return Poll::Ready(error.take().map(Err));
                }
            };
            let polled = Pin::new(&mut this.inner).poll_frame(cx);
            this.unread_timer.note_poll(polled.is_pending());
            this.stage = match polled {
                Poll::Pending => return Poll::Pending,
                Poll::Ready(Some(Ok(frame))) => {
                    if let Some(bytes) = frame.data_ref() {
                        charge.feed(bytes);
                    }
                    return Poll::Ready(Some(Ok(frame)));
                }
                Poll::Ready(Some(Err(error))) => {
                    Stage::Ending(charge.close(End::Error), Some(error))
                }
                Poll::Ready(None) => {
                    charge.end_of_body();
                    Stage::Ending(charge.close(End::Success), None)
                }
            };
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Returns the response intact, and its error code. The meter reads the code itself because many
/// callers drop an error's body unread.
pub(super) async fn peek_error_code(
    response: Response,
    reader: Box<dyn ReplyReader>,
) -> (Response, Option<String>) {
    let (head, body) = into_parts(response);
    let mut reader = decoding(&head.headers, reader);
    let mut peeked =
        Peeked { size_hint: body.size_hint(), frames: VecDeque::new(), rest: Some(body) };
    let mut length = 0;
    while let Some(rest) = peeked.rest.as_mut().filter(|_| length < MAX_PEEKED_BYTES) {
        let frame = rest.frame().await;
        match &frame {
            Some(Ok(frame)) => {
                let bytes = frame.data_ref().map_or(&[][..], |bytes| bytes);
                reader.feed(bytes);
                length += bytes.len().max(1);
            }
            Some(Err(_)) | None => peeked.rest = None,
        }
        peeked.frames.extend(frame);
    }
    let response = hyper::Response::from_parts(head, reqwest::Body::wrap(peeked)).into();
    (response, reader.take_report().error_code)
}

/// A body whose first frames have been read already.
struct Peeked {
    frames: VecDeque<reqwest::Result<Frame<Bytes>>>,
    rest: Option<reqwest::Body>,
    /// The size hint from before any frame was read.
    size_hint: SizeHint,
}

impl Body for Peeked {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        this.size_hint = SizeHint::new();
        match (this.frames.pop_front(), &mut this.rest) {
            (None, Some(rest)) => Pin::new(rest).poll_frame(cx),
            (frame, _) => Poll::Ready(frame),
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.size_hint
    }
}
