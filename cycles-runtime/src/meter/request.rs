//! What a model request can cost at most, in tokens, as far as its body tells.

use serde_json::Value;

use super::endpoint::ModelApi;

/// What a provider adds to a prompt, for its format and for tools.
const OVERHEAD_TOKENS: u64 = 1_024;
const IMAGE_TOKENS: u64 = 3_000;
/// Of base64, for documents, sound and video. Images take far fewer tokens than this gives.
const MEDIA_BYTES_A_TOKEN: u64 = 24;
/// A shorter value under a key such as `data` is counted as text.
const LEAST_MEDIA_BYTES: usize = 512;

/// Members that bring in what is not in the request, and what to call that.
const UNBOUNDED: [(&str, &str); 14] = [
    ("previous_response_id", "stored context"),
    ("conversation", "stored context"),
    ("cachedContent", "stored context"),
    ("cached_content", "stored context"),
    ("container", "stored context"),
    ("context_management", "compaction"),
    ("web_search_options", "a server-side tool"),
    ("search_settings", "a server-side tool"),
    ("search_parameters", "a server-side tool"),
    ("mcp_servers", "a server-side tool"),
    ("plugins", "a server-side tool"),
    ("data_sources", "a server-side tool"),
    ("models", "a choice of models"),
    ("best_of", "best_of"),
];
/// Models that search or run tools unasked.
const AGENTS: [&str; 5] = ["sonar", "compound", "search", "deep-research", ":online"];

#[derive(Debug, Default)]
pub(super) struct Bound {
    /// A token is at least a byte, so this bounds the text.
    pub(super) text_tokens: u64,
    /// What its inline media is likely to take, and its size.
    pub(super) media_tokens: u64,
    pub(super) media_bytes: u64,
    pub(super) output_limit: Option<u64>,
    /// How many replies it asks for.
    pub(super) replies: u64,
    /// What it has that no size bounds.
    pub(super) unbounded: Option<&'static str>,
    pub(super) caches_long: bool,
}

pub(super) fn at<'a>(body: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(body, |value, key| &value[key])
}

/// Providers take `100.0` and `"100"` too.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
fn positive(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|&number| number >= 1.0).map(|number| number.ceil() as u64)
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
}

/// Whether the provider runs it, or adds a long description of its own.
fn is_built_in(tool: &Value) -> bool {
    const OWN: [&str; 6] = [
        "functionDeclarations",
        "function_declarations",
        "function",
        "name",
        "toolSpec",
        "cachePoint",
    ];
    match (tool["type"].as_str(), tool.as_object()) {
        (Some(kind), _) => !matches!(kind, "function" | "custom"),
        (None, Some(members)) if !members.contains_key("name") => {
            members.iter().any(|(key, value)| is_set(value) && !OWN.contains(&&**key))
        }
        (None, _) => false,
    }
}

impl Bound {
    /// `body` is null if it is not JSON.
    pub(super) fn of(api: ModelApi, model: &str, body: &Value, bytes: usize) -> Self {
        let limits = api.limits().iter().filter_map(|path| positive(at(body, path)));
        let counts = [
            &["n"][..],
            &["generationConfig", "candidateCount"],
            &["generation_config", "candidate_count"],
        ];
        let prompts = body["prompt"]
            .as_array()
            .filter(|all| !all.iter().all(Value::is_number))
            .map_or(1, Vec::len);
        let mut bound = Self {
            output_limit: if api.is_embedding() { Some(0) } else { limits.max() },
            replies: counts
                .iter()
                .filter_map(|path| positive(at(body, path)))
                .max()
                .unwrap_or(1)
                .saturating_mul(prompts as u64),
            ..Self::default()
        };
        for (key, value) in
            body.as_object().into_iter().flatten().filter(|(key, _)| *key != "tools")
        {
            bound.walk(key, value, false);
        }
        let tools = [&body["tools"], &body["toolConfig"]["tools"]]
            .into_iter()
            .filter(|tools| is_set(tools));
        let mut tools = tools
            .flat_map(|tools| tools.as_array().map_or(std::slice::from_ref(tools), Vec::as_slice));
        bound.caches_long |= tools.clone().any(|tool| tool["cache_control"]["ttl"] == "1h");
        let causes = [
            (!body.is_object()).then_some("a body that is not JSON"),
            UNBOUNDED.iter().find(|(key, _)| is_set(&body[key])).map(|found| found.1),
            (tools.any(is_built_in) || AGENTS.iter().any(|word| model.contains(word)))
                .then_some("a server-side tool"),
            (body["reasoning"]["mode"] == "pro").then_some("pro mode"),
            (api == ModelApi::Responses && is_set(&body["prompt"])).then_some("stored context"),
        ];
        bound.unbounded = causes.into_iter().flatten().next().or(bound.unbounded);
        let overhead = if api.is_embedding() { 0 } else { OVERHEAD_TOKENS };
        bound.text_tokens = (bytes as u64).saturating_sub(bound.media_bytes) + overhead;
        bound
    }

    /// `in_media` says that an object around it is an image, a document or the like.
    fn walk(&mut self, key: &str, value: &Value, in_media: bool) {
        const MEDIA: [&str; 14] = [
            "image_url",
            "video_url",
            "audio_url",
            "document_url",
            "file",
            "source",
            "inlineData",
            "inline_data",
            "fileData",
            "file_data",
            "input_audio",
            "images",
            "s3Location",
            "file_url",
        ];
        let in_media = in_media || MEDIA.contains(&key);
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.walk(key, item, in_media)),
            Value::Object(members) => {
                // A document that is plain text is counted as such.
                let in_media = in_media && value["type"] != "text";
                members.iter().for_each(|(key, value)| self.walk(key, value, in_media));
            }
            Value::String(text) => self.read(key, text, in_media),
            _ => {}
        }
    }

    fn read(&mut self, key: &str, text: &str, in_media: bool) {
        let is_link = || {
            ["http://", "https://", "gs://", "s3://"].iter().any(|scheme| text.starts_with(scheme))
        };
        let is_base64 = || {
            text.len() >= LEAST_MEDIA_BYTES
                && matches!(key, "data" | "bytes" | "images" | "file_data")
        };
        match (key, text) {
            ("ttl", "1h") => self.caches_long = true,
            ("type", "item_reference" | "compaction") => self.unbounded = Some("stored context"),
            ("file_id" | "fileUri" | "file_uri", _) => self.unbounded = Some("media by reference"),
            _ if !in_media => {}
            _ if is_link() => self.unbounded = Some("media by reference"),
            _ if text.starts_with("data:") || is_base64() => {
                // How PNG, JPEG and GIF begin in base64.
                let is_image = ["data:image/", "iVBOR", "/9j/", "R0lGOD"]
                    .iter()
                    .any(|start| text.starts_with(start));
                let bytes = text.len() as u64;
                self.media_bytes += bytes;
                self.media_tokens +=
                    IMAGE_TOKENS.max(if is_image { 0 } else { bytes / MEDIA_BYTES_A_TOKEN });
            }
            _ => {}
        }
    }
}
