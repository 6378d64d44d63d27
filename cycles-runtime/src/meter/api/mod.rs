//! The wire formats: one file for each, behind one trait.

mod chat_counts;
mod image_counts;
mod image_tool;
mod reported_cost;

use std::fmt;

use hyper::HeaderMap;

use super::form::Upload;
use super::json::Json;
use super::reply::ReplyReader;
use super::request::Bound;
use super::target::Target;

/// Declares each format's module, and lists the `FORMAT` that it has.
macro_rules! formats {
    ($($module:ident,)*) => {
        $(mod $module;)*
        static FORMATS: &[&dyn WireFormat] = &[$($module::FORMAT),*];
    };
}

formats! {
    chat,
    responses,
    anthropic,
    gemini,
    converse,
    invoke,
    interactions,
    predict,
    images,
    speech,
    transcription,
    rerank,
    cohere,
    ollama,
    // This comes after `ollama`, whose `/api/embeddings` path it would also match.
    embeddings,
}

/// How certain it is that a path belongs to a model API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Certainty {
    Certain,
    /// Other services use this path too, so the host or the body must confirm it.
    Possible,
    /// The path is so common that only the host can confirm it.
    OnlyAtAProvider,
}

/// A request, as a format reads it.
#[derive(Clone, Copy)]
pub(super) struct ModelRequest<'a> {
    pub(super) target: &'a Target<'a>,
    pub(super) headers: &'a HeaderMap,
    /// For a form, its text fields. Null if the body is neither a form nor a JSON object.
    pub(super) body: Json<'a>,
    /// The size of the body, excluding uploads.
    pub(super) body_bytes: u64,
    pub(super) uploads: &'a [Upload],
}

/// The shape of a model's request and its reply.
pub(super) trait WireFormat: fmt::Debug + Sync {
    /// OpenTelemetry's name for the provider that designed the format, used for an unlisted host.
    fn provider(&self) -> &'static str;

    /// Whether the format is mostly served by users' own servers, which do not charge vendor
    /// prices.
    fn serves_open_models(&self) -> bool {
        false
    }

    /// Whether a POST to `path` is in this format.
    fn recognizes(&self, path: &str) -> Option<Certainty>;

    /// Whether a request may be a multipart form, with files.
    fn takes_forms(&self) -> bool {
        false
    }

    /// Whether the body contains what the cost depends on. If not, the request is not metered.
    fn can_read(&self, _: ModelRequest<'_>) -> bool {
        true
    }

    /// Returns the request's maximum usage, and where to write its output limit.
    fn bound(&self, request: ModelRequest<'_>) -> Bound;

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader>;
}

pub(super) fn format_at(path: &str) -> Option<(&'static dyn WireFormat, Certainty)> {
    FORMATS.iter().find_map(|&format| Some((format, format.recognizes(path)?)))
}
