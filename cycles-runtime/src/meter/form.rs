//! Reads a multipart request, so that a wire format can read its text fields as JSON.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use hyper::body::Bytes;
use serde_json::{Map, Value};

/// The parser copies its input, so it is fed at most this much at a time.
const SLICE_BYTES: usize = 64 << 10;
/// Enough for the header of an audio file.
const FILE_HEADER_BYTES: usize = 512;
/// The limit for all text fields together. No API accepts a prompt nearly this long.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_PARTS: usize = 1_000;

/// A file in a form.
#[derive(Debug)]
pub(super) struct Upload {
    pub(super) bytes: u64,
    pub(super) start: Vec<u8>,
}

#[derive(Debug, Default)]
pub(super) struct Form {
    /// A JSON object of strings.
    pub(super) fields: String,
    pub(super) uploads: Vec<Upload>,
}

/// Returns the multipart boundary, if `content_type` is that of a form.
pub(super) fn boundary(content_type: &str) -> Option<String> {
    multer::parse_boundary(content_type).ok()
}

/// Returns `None` if the chunks are not a complete form.
pub(super) async fn read(chunks: Vec<Bytes>, boundary: String) -> Option<Form> {
    let slices = chunks.into_iter().flat_map(|chunk| {
        let starts = (0..chunk.len()).step_by(SLICE_BYTES);
        starts.map(move |start| chunk.slice(start..chunk.len().min(start + SLICE_BYTES)))
    });
    // multer buffers every ready slice before parsing, and fails if it gets both the first boundary
    // and the end that way. So the stream yields before each slice and before the end.
    let one_at_a_time = stream::iter(slices.chain([Bytes::new()])).then(|slice| async {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(slice)
    });
    let mut parts = multer::Multipart::new(one_at_a_time, boundary);
    let (mut fields, mut uploads) = (Map::new(), Vec::new());
    let mut text_bytes_left = MAX_TEXT_BYTES;
    for _ in 0..MAX_PARTS {
        let Some(mut part) = parts.next_field().await.ok()? else {
            return Some(Form { fields: Value::Object(fields).to_string(), uploads });
        };
        let name = part.name().unwrap_or_default().to_owned();
        let is_file = part.file_name().is_some() || matches!(&*name, "file" | "image" | "image[]");
        let kept = if is_file { FILE_HEADER_BYTES } else { text_bytes_left };
        let mut read = Upload { bytes: 0, start: Vec::new() };
        while let Some(chunk) = part.chunk().await.ok()? {
            read.bytes += chunk.len() as u64;
            read.start.extend_from_slice(&chunk[..chunk.len().min(kept - read.start.len())]);
        }
        if is_file {
            uploads.push(read);
        } else {
            text_bytes_left -= read.start.len();
            fields.insert(name, String::from_utf8_lossy(&read.start).into());
        }
    }
    None
}
