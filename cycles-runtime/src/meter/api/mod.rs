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
    // After Ollama's, one of whose paths ends as its own does.
    embeddings,
}

/// How surely a path is that of a model's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Certainty {
    Certain,
    /// Other services have such a path too, so only the host or the body can tell.
    Possible,
    /// The path is so common that only the host can tell.
    OnlyAtAProvider,
}

/// A request, as a format reads it.
#[derive(Clone, Copy)]
pub(super) struct ModelRequest<'a> {
    pub(super) target: &'a Target<'a>,
    pub(super) headers: &'a HeaderMap,
    /// The text fields, for a form. Null if it is neither that nor a JSON object.
    pub(super) body: Json<'a>,
    /// Without its uploads.
    pub(super) body_bytes: u64,
    pub(super) uploads: &'a [Upload],
}

/// The shape of a model's request and its reply.
pub(super) trait WireFormat: fmt::Debug + Sync {
    /// What OpenTelemetry calls the provider that designed it, which stands in for an unlisted host.
    fn provider(&self) -> &'static str;

    /// Whether it is mostly spoken by servers of the user's own, which do not charge a maker's price.
    fn serves_open_models(&self) -> bool {
        false
    }

    /// Whether a POST to `path` is in this format.
    fn recognizes(&self, path: &str) -> Option<Certainty>;

    /// Whether a request may be a multipart form, with files.
    fn takes_forms(&self) -> bool {
        false
    }

    /// Whether the body has what its cost depends on. One that lacks it is not metered.
    fn can_read(&self, _: ModelRequest<'_>) -> bool {
        true
    }

    /// What the request can use at most, and where a limit on its output is written.
    fn bound(&self, request: ModelRequest<'_>) -> Bound;

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader>;
}

pub(super) fn format_at(path: &str) -> Option<(&'static dyn WireFormat, Certainty)> {
    FORMATS.iter().find_map(|&format| Some((format, format.recognizes(path)?)))
}
