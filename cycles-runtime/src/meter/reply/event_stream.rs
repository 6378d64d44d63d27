//! Finds the JSON in AWS's binary stream of events.

use std::collections::VecDeque;

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use hyper::HeaderMap;

use super::{ReplyReader, ReplyState, Report};

/// AWS's limit on one message is a little under this.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

struct EventStream {
    decoder: MessageFrameDecoder,
    /// `None` once the stream can no longer be decoded.
    unread: Option<VecDeque<u8>>,
    has_exception: bool,
    payloads: Box<dyn ReplyReader>,
}

/// Gives `payloads` the whole payload of each event, in one piece.
pub(in crate::meter) fn event_stream_reader(
    payloads: Box<dyn ReplyReader>,
) -> Box<dyn ReplyReader> {
    let (decoder, unread) = (MessageFrameDecoder::new(), Some(VecDeque::new()));
    Box::new(EventStream { decoder, unread, has_exception: false, payloads })
}

impl ReplyReader for EventStream {
    fn begin(&mut self, headers: &HeaderMap) {
        self.payloads.begin(headers);
    }

    fn feed(&mut self, bytes: &[u8]) {
        let Some(mut unread) = self.unread.take() else { return };
        unread.extend(bytes);
        loop {
            let message = match self.decoder.decode_frame(&mut unread) {
                Ok(DecodedFrame::Complete(message)) => message,
                Ok(DecodedFrame::Incomplete) if unread.len() <= MAX_BUFFERED_BYTES => break,
                Ok(DecodedFrame::Incomplete) | Err(_) => return,
            };
            let kind = message.headers().iter().find(|it| it.name().as_str() == ":message-type");
            let kind = kind.and_then(|header| header.value().as_string().ok());
            if kind.is_none_or(|kind| kind.as_str() == "event") {
                self.payloads.feed(message.payload());
            } else {
                self.has_exception = true;
            }
        }
        self.unread = Some(unread);
    }

    fn peek(&mut self) -> Option<&Report> {
        self.payloads.peek()
    }

    fn take_report(&mut self) -> Report {
        let mut report = self.payloads.take_report();
        // Bedrock reports counts only at the end, so an exception after some output is a cut-off
        // reply.
        if self.has_exception && report.state == ReplyState::Unfinished && report.seen.is_empty() {
            report.state = ReplyState::Failed;
        }
        report.was_cut = self.has_exception;
        report
    }
}
