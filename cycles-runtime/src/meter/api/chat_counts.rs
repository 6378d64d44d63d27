//! Reads the token counts of a chat completion, under the names that each host uses.

use crate::meter::json::{Count, Json};
use crate::pricing::{Item, Usage};

pub(super) fn in_usage(usage: Json<'_>, counts_reasoning_apart: bool) -> Usage {
    let mut counts = Counts::default();
    counts.read("", usage);
    counts.usage(counts_reasoning_apart)
}

/// Hosts use different names for one count, and some send several. The highest value wins.
#[derive(Default)]
struct Counts {
    prompt: u64,
    completion: u64,
    total: u64,
    cache_read: u64,
    cache_write: u64,
    long_cache_write: u64,
    /// The counts under Anthropic's names, which `prompt` may not include.
    cache_read_apart: u64,
    cache_write_apart: u64,
    input_audio: u64,
    input_image: u64,
    input_video: u64,
    output_audio: u64,
    output_image: u64,
    reasoning: u64,
    citation: u64,
    searches: u64,
}

impl Counts {
    /// Reads the top-level usage if `parent` is empty, and otherwise the nested object of that
    /// name.
    fn read(&mut self, parent: &str, object: Json<'_>) {
        const PROMPT: &str = "prompt_tokens_details";
        const COMPLETION: &str = "completion_tokens_details";
        object.for_each_field(|name, value| {
            let count = match (parent, name) {
                ("", PROMPT | COMPLETION | "cache_creation" | "server_tool_use")
                | (PROMPT, "cache_creation_token_details") => return self.read(name, value),
                ("", "prompt_tokens") => &mut self.prompt,
                ("", "completion_tokens") => &mut self.completion,
                ("", "total_tokens") => &mut self.total,
                ("" | PROMPT, "cached_tokens") | ("", "prompt_cache_hit_tokens") => {
                    &mut self.cache_read
                }
                (
                    PROMPT,
                    "cache_write_tokens" | "cache_creation_tokens" | "cache_creation_input_tokens",
                ) => &mut self.cache_write,
                (_, "ephemeral_1h_input_tokens") => &mut self.long_cache_write,
                ("", "cache_read_input_tokens") => &mut self.cache_read_apart,
                ("", "cache_creation_input_tokens") => &mut self.cache_write_apart,
                (PROMPT, "audio_tokens") => &mut self.input_audio,
                (PROMPT, "image_tokens") => &mut self.input_image,
                (PROMPT, "video_tokens") => &mut self.input_video,
                (COMPLETION, "audio_tokens") => &mut self.output_audio,
                (COMPLETION, "image_tokens") => &mut self.output_image,
                ("" | COMPLETION, "reasoning_tokens") => &mut self.reasoning,
                ("", "citation_tokens") => &mut self.citation,
                ("", "num_search_queries")
                | (PROMPT | "server_tool_use", "web_search_requests") => &mut self.searches,
                _ => return,
            };
            *count = Count::from(value).0.max(*count);
        });
    }

    fn usage(&self, counts_reasoning_apart: bool) -> Usage {
        let mut input = self.prompt;
        let (read_apart, written_apart) = (self.cache_read_apart, self.cache_write_apart);
        if read_apart + written_apart > input {
            input += written_apart + if read_apart > input { read_apart } else { 0 };
        }
        let mut output = self.completion;
        if counts_reasoning_apart {
            output += self.reasoning + self.citation;
        }
        // Some hosts report input audio, cached tokens or thinking only in the total.
        let unseen = self.total.saturating_sub(input + output);
        let cache_apart = [read_apart, written_apart, read_apart + written_apart];
        if unseen == self.input_audio || cache_apart.contains(&unseen) {
            input += unseen;
        } else {
            output += unseen;
        }

        let mut usage = Usage::new(input, output);
        usage.split(Item::Input, Item::CacheRead, self.cache_read.max(read_apart));
        usage.split(Item::Input, Item::CacheWrite, self.cache_write.max(written_apart));
        usage.split(Item::CacheWrite, Item::LongCacheWrite, self.long_cache_write);
        usage.split(Item::Input, Item::InputAudio, self.input_audio);
        usage.split(Item::Input, Item::InputImage, self.input_image);
        usage.split(Item::Input, Item::InputVideo, self.input_video);
        usage.split(Item::Output, Item::OutputAudio, self.output_audio);
        usage.split(Item::Output, Item::OutputImage, self.output_image);
        usage.split(Item::Output, Item::Reasoning, self.reasoning);
        usage.split(Item::Output, Item::Citation, self.citation);
        usage.add(Item::WebSearch, self.searches);
        usage
    }
}
