//! Amazon Bedrock's `InvokeModel`, whose bodies are in the format of each model's vendor.
//!
//! Bedrock reports tokens in the same way for all vendors: in headers, or in a stream's last event.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;

use super::{Certainty, ModelRequest, WireFormat, anthropic, chat, converse, rerank};
use crate::meter::json::{Count, FieldPath, Json};
use crate::meter::reply::{ReplyReader, ReplyState, Report, event_stream_reader};
use crate::meter::request::{Bound, ImageRequest, ImagesToDraw, MediaKind, Operation};
use crate::meter::target::Target;
use crate::pricing::{Item, ServiceTier, Usage};
use crate::wildcard::matches_any;

pub(super) const FORMAT: &dyn WireFormat = &Invoke;

const STREAM_PATH: &str = "/invoke-with-response-stream";
const TIER_HEADER: &str = "x-amzn-bedrock-service-tier";

/// These model ids distinguish Bedrock's path from another service's at an unknown host.
#[rustfmt::skip]
const BEDROCK_IDS: &[&str] = &[
    "*amazon.*", "*anthropic.*", "*cohere.*", "*deepseek.*", "*meta.llama*", "*mistral.*", "*openai.*", "*qwen.*",
    "*stability.*", "arn:aws*",
];

/// Each count, as a header and as a field of the last event.
#[rustfmt::skip]
const COUNTS: [(Item, &str, &str); 4] = [
    (Item::Input, "x-amzn-bedrock-input-token-count", "inputTokenCount"),
    (Item::Output, "x-amzn-bedrock-output-token-count", "outputTokenCount"),
    (Item::CacheRead, "x-amzn-bedrock-cache-read-input-token-count", "cacheReadInputTokenCount"),
    (Item::CacheWrite, "x-amzn-bedrock-cache-write-input-token-count", "cacheWriteInputTokenCount"),
];

/// The paths of each vendor's output limit.
const LIMITS: [FieldPath; 7] = [
    &["max_tokens"],
    &["max_completion_tokens"],
    &["max_gen_len"],
    &["max_tokens_to_sample"],
    &["inferenceConfig", "maxTokens"],
    &["inferenceConfig", "max_new_tokens"],
    &["textGenerationConfig", "maxTokenCount"],
];

#[derive(Debug)]
struct Invoke;

fn operation_of(model: &str) -> Operation {
    if model.contains("embed") {
        Operation::Embedding
    } else if model.contains("rerank") {
        Operation::Rerank
    } else if matches_any(&["*stability.*", "*nova-canvas*", "*titan-image*"], model) {
        Operation::Image
    } else {
        Operation::Completion
    }
}

fn speaks_messages(model: &str) -> bool {
    model.contains("anthropic.")
}

impl WireFormat for Invoke {
    fn provider(&self) -> &'static str {
        "aws.bedrock"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        match path.rsplit_once("/model/")?.1 {
            rest if rest.ends_with(STREAM_PATH) => Some(Certainty::Certain),
            rest if rest.ends_with("/invoke") && matches_any(BEDROCK_IDS, rest) => {
                Some(Certainty::Certain)
            }
            rest if rest.ends_with("/invoke") => Some(Certainty::OnlyAtAProvider),
            _ => None,
        }
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let model = request.target.model().unwrap_or_default();
        let mut bound = match operation_of(&model) {
            Operation::Embedding => embedding_bound(request),
            Operation::Rerank => rerank::FORMAT.bound(request),
            Operation::Image => image_bound(request),
            _ if !request.body.get("anthropic_version").is_null()
                && request.body.get("prompt").is_null() =>
            {
                anthropic::FORMAT.bound(request)
            }
            _ => completion_bound(request),
        };
        bound.model = model;
        bound.may_pass_uncounted = true;
        bound.is_streamed = request.target.path.ends_with(STREAM_PATH);
        bound.read_tier(header(request.headers, TIER_HEADER));
        bound
    }

    fn reply_reader(&self, target: &Target<'_>) -> Box<dyn ReplyReader> {
        let model = target.model().unwrap_or_default();
        let reply = Reply {
            is_stream: target.path.ends_with(STREAM_PATH),
            counts_no_tokens: matches!(operation_of(&model), Operation::Rerank | Operation::Image),
            message: speaks_messages(&model).then(|| anthropic::FORMAT.reply_reader(target)),
            report: Report::default(),
        };
        if reply.is_stream { event_stream_reader(Box::new(reply)) } else { Box::new(reply) }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn completion_bound(request: ModelRequest<'_>) -> Bound {
    let mut bound = Bound::new(Operation::Completion, request.body_bytes);
    for path in LIMITS {
        bound.output.read(path, path.iter().fold(request.body, |object, key| object.get(key)));
    }
    // Amazon's models take Converse blocks, and the others take chat parts.
    let messages = request.body.get("messages");
    bound.read_each(messages, converse::read_block);
    bound.read_each(messages, chat::read_part);
    bound.read_tools(request.body.get("toolConfig").get("tools"), converse::read_block);
    for name in ["n", "num_generations"] {
        bound.read_replies(request.body.get(name));
    }
    bound
}

fn embedding_bound(request: ModelRequest<'_>) -> Bound {
    let mut bound = Bound::new(Operation::Embedding, request.body_bytes);
    let read_image =
        |bound: &mut Bound, image: Json<'_>| bound.read_media(Some(MediaKind::Image), image);
    read_image(&mut bound, request.body.get("inputImage"));
    bound.read_each(request.body.get("images"), read_image);
    bound.read_each(request.body.get("inputs"), chat::read_part);
    bound.expect_a_fee_for_each_image();
    let forecast = bound.forecast_mut();
    forecast.known = forecast.held;
    bound
}

fn image_bound(request: ModelRequest<'_>) -> Bound {
    let mut bound = Bound::new(Operation::Image, request.body_bytes);
    let [count, width, height] =
        request.body.get("imageGenerationConfig").pick(["numberOfImages", "width", "height"]);
    let size = format!("{}x{}", width.count().unwrap_or(0), height.count().unwrap_or(0));
    let (each, count) = (ImageRequest::new("", &size), count.count().unwrap_or(1));
    bound.images = Some(ImagesToDraw { each, count, more_tokens: 0 });
    bound
}

struct Reply {
    is_stream: bool,
    counts_no_tokens: bool,
    /// Reads Anthropic's own counts, for one of its models.
    message: Option<Box<dyn ReplyReader>>,
    report: Report,
}

impl Reply {
    fn read_counts(&mut self, count_of: impl Fn(&str, &str) -> u64) {
        let usage = Usage::of(COUNTS.map(|(item, header, field)| (item, count_of(header, field))));
        if usage.tokens() > 0 {
            self.report.usage = usage;
            self.report.finish();
        }
    }

    /// An event contains a piece of the vendor's own stream, in base64.
    fn read_event(&mut self, payload: &[u8]) {
        let encoded = Json::unchecked(payload).get("bytes").parse::<String>().unwrap_or_default();
        let Ok(chunk) = BASE64_STANDARD.decode(encoded) else { return };
        let metrics = Json::unchecked(&chunk).get("amazon-bedrock-invocationMetrics");
        self.read_counts(|_, field| Count::from(metrics.get(field)).0);
        match &mut self.message {
            Some(message) => message.feed(&chunk),
            None => self.report.seen.read(Json::unchecked(&chunk)),
        }
    }
}

/// Adds the cache usage from `message`. Bedrock's counts may omit the cache, and never give its
/// lifetime.
fn with_cache_of(message: &Report, mut bedrock_report: Report) -> Report {
    let usage = &mut bedrock_report.usage;
    usage.add(
        Item::CacheRead,
        message.usage.cache_read_tokens().saturating_sub(usage.cache_read_tokens()),
    );
    usage.add(
        Item::CacheWrite,
        message.usage.cache_write_tokens().saturating_sub(usage.cache_write_tokens()),
    );
    usage.split(Item::CacheWrite, Item::LongCacheWrite, message.usage[Item::LongCacheWrite]);
    bedrock_report
}

impl ReplyReader for Reply {
    fn begin(&mut self, headers: &HeaderMap) {
        self.read_counts(|name, _| {
            Count::from(Json::unchecked(header(headers, name).as_bytes())).0
        });
        self.report.tier = ServiceTier::named(header(headers, TIER_HEADER));
        if self.counts_no_tokens {
            self.report = Report::default();
        }
        // An image to embed has a price and no tokens.
        if self.counts_no_tokens || (!self.is_stream && headers.contains_key(COUNTS[0].1)) {
            self.report.finish();
        }
    }

    fn feed(&mut self, bytes: &[u8]) {
        match &mut self.message {
            _ if self.is_stream => self.read_event(bytes),
            Some(message) => message.feed(bytes),
            None => {}
        }
    }

    fn peek(&mut self) -> Option<&Report> {
        match &mut self.message {
            Some(message) if self.report.state == ReplyState::Unfinished => message.peek(),
            _ => Some(&self.report),
        }
    }

    fn take_report(&mut self) -> Report {
        let bedrock_report = std::mem::take(&mut self.report);
        let Some(message) = self.message.as_mut().map(|it| it.take_report()) else {
            return bedrock_report;
        };
        // Where the two differ, Bedrock's counts are billed, but they exclude other attempts.
        if bedrock_report.usage.tokens() > 0 && message.other_usage.is_empty() {
            return with_cache_of(&message, bedrock_report);
        }
        // Anthropic's name for the model lacks the region, which the price depends on.
        Report { model: None, tier: bedrock_report.tier, ..message }
    }
}
