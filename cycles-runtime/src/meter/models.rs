//! The quirks of each family of models, on whichever host it is served.

use crate::wildcard::matches_any;

/// A model's name, in lower case and without the `vendor/` prefix that a router adds.
#[derive(Clone)]
pub(super) struct Family(String);

impl Family {
    pub(super) fn of(model: &str) -> Self {
        Self(model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase())
    }

    fn is(&self, patterns: &[&str]) -> bool {
        matches_any(patterns, &self.0)
    }

    /// Whether it searches or runs tools although the request has none.
    #[rustfmt::skip]
    pub(super) fn runs_tools_unasked(&self) -> bool {
        self.is(&[
            "sonar", "sonar-*", "compound", "compound-mini", "compound-beta*", "*:online",
            "gpt-*-search-preview*", "gpt-*-search-api*", "o3-deep-research*", "o4-mini-deep-research*",
        ])
    }

    /// Whether each request is billed for one search that its reply does not count.
    pub(super) fn has_a_search_fee_for_each_request(&self) -> bool {
        self.is(&["gpt-*-search-preview*", "gpt-*-search-api*"])
    }

    /// Whether it is one of the image models whose tokens OpenAI publishes.
    pub(super) fn is_gpt_image(&self) -> bool {
        self.is(&["gpt-image-1*", "gpt-image-2*", "chatgpt-image-*"])
    }

    pub(super) fn draws_any_size(&self) -> bool {
        self.is(&["gpt-image-2*"])
    }

    /// Whether the output limit excludes reasoning, which is still billed.
    pub(super) fn reasons_past_its_limit(&self) -> bool {
        self.is(&["grok-*"]) && !self.is(&["*non-reasoning*", "grok-2*", "grok-3", "grok-3-latest"])
    }

    /// Whether the model may reason invisibly although the request does not ask for reasoning.
    pub(super) fn reasons_unasked(&self) -> bool {
        (self.needs_max_completion_tokens() && !self.is(&["*-chat*"]))
            || self.reasons_past_its_limit()
            || (self.is(&["gemini-*"]) && !self.is(&["gemini-1*", "gemini-2.0*", "*-lite*"]))
    }

    /// Whether the reasoning that it shows is shorter than the reasoning that is billed.
    pub(super) fn summarizes_reasoning(&self) -> bool {
        self.reasons_unasked() || self.is(&["*claude-*", "gemini-*"])
    }

    /// The output speed, close to what Artificial Analysis publishes for the vendor's own API.
    pub(super) fn tokens_per_second(&self) -> u64 {
        match self {
            _ if self.is(&["*claude-*sonnet*", "*claude-*opus*"]) => 60,
            _ if self.is(&["gemini-*flash*"]) => 200,
            _ => 100,
        }
    }

    /// The number of bytes in ten tokens of the model's output.
    pub(super) fn bytes_in_ten_tokens(&self) -> u64 {
        if self.is(&["*claude-*"]) { 27 } else { 40 }
    }

    /// The tokens that the provider adds to a prompt, at the median of recorded requests.
    pub(super) fn likely_added_tokens(&self, has_tools: bool) -> u64 {
        /// Each row has a substring of the name, and the tokens added without and with tools.
        const ADDED: [(&str, [u64; 2]); 8] = [
            ("claude-", [15, 570]),
            ("grok-", [200, 210]),
            ("deepseek", [0, 250]),
            ("gpt-oss", [60, 130]),
            ("llama", [25, 400]),
            ("qwen", [0, 180]),
            ("glm-", [0, 130]),
            ("stral", [0, 50]),
        ];
        let listed = ADDED.into_iter().find(|(part, _)| self.0.contains(part));
        listed.map_or([0, 15], |(_, tokens)| tokens)[usize::from(has_tools)]
    }

    /// Whether it is one of OpenAI's reasoning models, which refuse `max_tokens`.
    pub(super) fn needs_max_completion_tokens(&self) -> bool {
        let name =
            ["ft:", "openai."].iter().find_map(|it| self.0.strip_prefix(it)).unwrap_or(&self.0);
        let version_after = |prefix| {
            let rest: &str = name.strip_prefix(prefix)?;
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u8>().ok()
        };
        // Azure spells 3.5 as `gpt-35`.
        version_after("gpt-").is_some_and(|version| (5..35).contains(&version))
            || version_after("o").is_some()
    }

    /// Whether the vendor's API rejects unknown fields.
    pub(super) fn rejects_unknown_fields(&self) -> bool {
        self.is(&["mistral*", "ministral*", "magistral*", "codestral*", "devstral*", "pixtral*"])
    }

    /// Whether the vendor's API accepts an output limit only as `max_tokens`.
    pub(super) fn needs_max_tokens(&self) -> bool {
        self.rejects_unknown_fields() || self.is(&["deepseek*", "*llama*", "phi-*", "cohere*"])
    }

    /// Whether the vendor's API accepts `max_completion_tokens` but does not enforce it.
    pub(super) fn ignores_max_completion_tokens(&self) -> bool {
        self.is(&["deepseek*", "glm-*"])
    }

    /// The context window to use when the price data has none for the model.
    pub(super) fn context_window(&self) -> Option<u64> {
        self.is(&["gemini-2.5-*"]).then_some(1 << 20)
    }

    /// The maximum tokens for one image, if the model scales larger images down.
    pub(super) fn max_image_tokens(&self) -> Option<u64> {
        if self.is(&["gpt-4o-mini*", "ft:gpt-4o-mini*"]) {
            // At most eight tiles.
            Some(2_833 + 8 * 5_667)
        } else if self.is_gpt_image() {
            // OpenAI's vision guide gives 6,240 for high fidelity, plus a few tiles of 129.
            Some(10_000)
        } else if self.is(&["*claude-*", "gpt-4o*", "gpt-4.1*"]) {
            // Claude takes the most of these: 4,784, and a few for the block.
            Some(5_000)
        } else {
            None
        }
    }

    /// Returns how many search fees a prompt with `searches` searches is billed. Some models bill
    /// one fee for all of them.
    pub(super) fn search_fees_for(&self, searches: u64) -> u64 {
        if self.is(&["gemini-1*", "gemini-2*"]) { searches.min(1) } else { searches }
    }
}
