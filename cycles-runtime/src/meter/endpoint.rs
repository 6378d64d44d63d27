//! Tells from its URL what sort of request one is.

use percent_encoding::percent_decode_str;

/// The shape of a request and its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ModelApi {
    Chat,
    Responses,
    Embeddings,
    Anthropic,
    Gemini,
    GeminiEmbeddings,
    Converse,
    Ollama,
    OllamaEmbeddings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Model(ModelApi),
    /// A path that other services have too, so only its host or its body can tell.
    Perhaps(ModelApi),
    /// It costs money in a way that the meter cannot read. This is the part of the path that shows so.
    Unmetered(&'static str),
    Other,
}

/// By the end of the path. The first that fits counts.
const ENDINGS: [(&str, Endpoint); 16] = [
    ("/chat/completions", Endpoint::Model(ModelApi::Chat)),
    ("/completions", Endpoint::Perhaps(ModelApi::Chat)),
    ("/responses", Endpoint::Perhaps(ModelApi::Responses)),
    ("/responses/compact", Endpoint::Perhaps(ModelApi::Responses)),
    ("/v1/messages", Endpoint::Perhaps(ModelApi::Anthropic)),
    ("/api/chat", Endpoint::Perhaps(ModelApi::Ollama)),
    ("/api/generate", Endpoint::Perhaps(ModelApi::Ollama)),
    ("/api/embed", Endpoint::Perhaps(ModelApi::OllamaEmbeddings)),
    ("/api/embeddings", Endpoint::Perhaps(ModelApi::OllamaEmbeddings)),
    ("/embeddings", Endpoint::Perhaps(ModelApi::Embeddings)),
    (":generateContent", Endpoint::Model(ModelApi::Gemini)),
    (":streamGenerateContent", Endpoint::Model(ModelApi::Gemini)),
    (":embedContent", Endpoint::Model(ModelApi::GeminiEmbeddings)),
    (":batchEmbedContents", Endpoint::Model(ModelApi::GeminiEmbeddings)),
    ("/converse", Endpoint::Perhaps(ModelApi::Converse)),
    ("/converse-stream", Endpoint::Unmetered("/converse-stream")),
];

/// Paid for on any host.
const UNMETERED: [&str; 8] = [
    "/images/generations",
    "/images/edits",
    "/images/variations",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/fine_tuning/jobs",
    "/invoke-with-response-stream",
];

/// Paid for at a provider.
const UNMETERED_AT_A_PROVIDER: [&str; 16] = [
    "/batches",
    "/videos",
    "/rerank",
    "/ocr",
    "/runs",
    "/invoke",
    "/interactions",
    "/cachedContents",
    "/realtime/calls",
    "/chat",
    "/embed",
    ":predict",
    ":predictLongRunning",
    ":rawPredict",
    ":streamRawPredict",
    ":batchGenerateContent",
];

impl Endpoint {
    /// Of a POST.
    pub(super) fn at(path: &str, is_a_provider: impl FnOnce() -> bool) -> Self {
        let path = percent_decode_str(path.trim_end_matches('/')).decode_utf8_lossy();
        let ending = |known: &[&'static str]| known.iter().copied().find(|end| path.ends_with(end));
        if path.contains("/publishers/anthropic/") && path.ends_with("awPredict") {
            let is_free = path.contains("count-tokens");
            return if is_free { Self::Other } else { Self::Model(ModelApi::Anthropic) };
        }
        match ENDINGS.iter().find(|(end, _)| path.ends_with(end)) {
            Some((_, Self::Perhaps(ModelApi::Converse))) if path.contains("/model/") => {
                Self::Model(ModelApi::Converse)
            }
            Some(&(_, endpoint)) => endpoint,
            None => {
                let paid = ending(&UNMETERED)
                    .or_else(|| ending(&UNMETERED_AT_A_PROVIDER).filter(|_| is_a_provider()));
                paid.map_or(Self::Other, Self::Unmetered)
            }
        }
    }
}

impl ModelApi {
    pub(super) fn is_embedding(self) -> bool {
        matches!(self, Self::Embeddings | Self::GeminiEmbeddings | Self::OllamaEmbeddings)
    }

    /// The places where a request can limit its output. The first is where a limit is added.
    pub(super) fn limits(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Chat => &[&["max_tokens"], &["max_completion_tokens"]],
            Self::Responses => &[&["max_output_tokens"]],
            Self::Anthropic => &[&["max_tokens"]],
            Self::Gemini => &[
                &["generationConfig", "maxOutputTokens"],
                &["generationConfig", "max_output_tokens"],
                &["generation_config", "max_output_tokens"],
                &["generation_config", "maxOutputTokens"],
            ],
            Self::Converse => &[&["inferenceConfig", "maxTokens"]],
            Self::Ollama => &[&["options", "num_predict"]],
            Self::Embeddings | Self::GeminiEmbeddings | Self::OllamaEmbeddings => &[],
        }
    }
}

/// The model, or Azure's deployment, that a path names.
pub(super) fn model_in(path: &str) -> Option<String> {
    let (_, rest) = ["/models/", "/model/", "/deployments/"]
        .into_iter()
        .find_map(|before| path.rsplit_once(before))?;
    let name = percent_decode_str(rest.split('/').next()?).decode_utf8_lossy();
    // Google's paths end in a method, after a colon.
    let name = if rest.contains('/') { &*name } else { name.rsplit_once(':')?.0 };
    Some(name.rsplit('/').next()?.to_owned())
}
