//! Reads the reply to a request that is billed in full, however little of the reply is read.

use hyper::HeaderMap;
use hyper::header::CONTENT_TYPE;

use super::{ReplyParser, ReplyReader, Report, json_reader};

struct BilledWhole {
    /// `None` for audio, plain text or subtitles, which have no counts and may contain anything.
    json: Option<Box<dyn ReplyReader>>,
}

/// `parser` gets the reply only if that is JSON or a stream of events.
pub(in crate::meter) fn billed_whole_reader(parser: impl ReplyParser) -> Box<dyn ReplyReader> {
    Box::new(BilledWhole { json: Some(json_reader(parser)) })
}

impl ReplyReader for BilledWhole {
    fn begin(&mut self, headers: &HeaderMap) {
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        if kind.is_some_and(|kind| !kind.contains("json") && !kind.contains("event-stream")) {
            self.json = None;
        }
    }

    fn feed(&mut self, bytes: &[u8]) {
        if let Some(json) = &mut self.json {
            json.feed(bytes);
        }
    }

    fn take_report(&mut self) -> Report {
        let mut report = self.json.as_mut().map(|it| it.take_report()).unwrap_or_default();
        report.finish();
        report
    }
}
