//! The table of hosts, with each provider's host names, free routes, price lists and quirks.

use super::{BilledError, Host, Prices, Quirk, Regions, UNLISTED};
use crate::pricing::VendorPrice;

/// From Azure's guide to managing costs, under "HTTP Error response code and billing status".
const BILLED_AT_AZURE: &[BilledError] = &[
    BilledError { status: 400, codes: Some(&["content_filter", "context_length_exceeded"]) },
    BilledError { status: 408, codes: None },
];

#[rustfmt::skip]
const FREE_AT_OPENAI: &[&str] = &[
    "*/moderations", "*/conversations", "*/conversations/*", "*/chat/completions/*",
    "*/assistants", "*/assistants/*", "*/threads", "*/threads/*/messages", "*/threads/*/messages/*",
    "*/agents", "*/skills", "*/skills/*", "*/vaults", "*/vaults/*", "*/webhook_endpoints*",
    "*/pause", "*/hangup", "*/reject", "/v1/organization/*", "/v1/projects/*/roles*",
];

#[rustfmt::skip]
const FREE_AT_ANTHROPIC: &[&str] = &[
    "/v1/agents*", "/v1/skills*", "/v1/vaults*", "/v1/memory_stores*", "/v1/environments*", "/v1/tunnels*",
    "/v1/user_profiles*", "/v1/organizations/*", "*/archive", "*/pause",
];

#[rustfmt::skip]
const FREE_AT_GOOGLE: &[&str] = &[
    "*/files:register", "*:fetchPredictOperation", "*:wait",
    "*:getIamPolicy", "*:setIamPolicy", "*:testIamPermissions",
];

/// The providers that cannot cancel a stream according to OpenRouter's page "Streaming", under the
/// names that its replies use.
#[rustfmt::skip]
pub(super) const CONTINUE_BEHIND_OPENROUTER: &[&str] = &[
    "*bedrock", "google*", "groq", "mistral", "minimax", "perplexity", "ai21", "sambanova", "alibaba", "nebius*",
    "modal", "huggingface", "replicate", "featherless", "lynn*", "lambda", "reflection", "inflection", "01.ai",
    "aionlabs", "kluster", "targon", "inferencenet",
];

/// A host that serves nothing but a provider's API, with that provider's ids in LiteLLM's list.
const fn provider(
    name: &'static str,
    litellm_ids: &'static [&'static str],
    names: &'static [&'static str],
) -> Host {
    let prices = Prices::litellm(litellm_ids);
    Host { provider: Some(name), names, paid_paths: &["*"], prices, ..UNLISTED }
}

const AZURE: Prices = Prices::litellm(&["azure", "azure_ai"]).genai("azure");
const AZURE_OPENAI: Host = Host {
    free_paths: FREE_AT_OPENAI,
    prices: AZURE,
    quirks: &[Quirk::OpenAiParameters, Quirk::VendorParameters],
    billed_errors: BILLED_AT_AZURE,
    ..provider("azure.ai.openai", &[], &[])
};

/// The first entry that matches a name applies. The names are from each provider's API reference.
#[rustfmt::skip]
pub(super) static HOSTS: &[Host] = &[
    Host {
        free_paths: FREE_AT_OPENAI,
        prices: Prices::litellm(&["openai"]).genai("openai")
            .regions(Regions::SurchargedExcept(&["api.openai.com", "mtls.api.openai.com"])),
        quirks: &[Quirk::OpenAiParameters, Quirk::MayDefaultToPriority],
        ..provider("openai", &[], &["api.openai.com", "*.api.openai.com"])
    },
    Host {
        free_paths: FREE_AT_ANTHROPIC,
        prices: Prices::litellm(&["anthropic"]).genai("anthropic"),
        quirks: &[Quirk::MayDefaultToOneRegion],
        ..provider("anthropic", &[], &["api.anthropic.com", "aws-external-anthropic.*.api.aws", "claude.googleapis.com"])
    },
    Host {
        names: &["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com", "*.api.cognitive.microsoft.com"],
        ..AZURE_OPENAI
    },
    // The sovereign clouds have prices of their own.
    Host { names: &["*.openai.azure.us"], prices: Prices::litellm(&["azure/us-gov"]), ..AZURE_OPENAI },
    Host { names: &["*.openai.azure.cn"], prices: Prices::litellm(&[]), ..AZURE_OPENAI },
    // API Management, which is in front of other services too.
    Host { names: &["*.azure-api.net"], paid_paths: &["*/openai/*", "*/deployments/*/embeddings"], ..AZURE_OPENAI },
    Host {
        prices: AZURE.or_vendor(VendorPrice::Estimate),
        quirks: &[Quirk::VendorParameters],
        ..provider("azure.ai.inference", &[], &["*.models.ai.azure.com", "*.inference.ai.azure.com"])
    },
    Host {
        free_paths: FREE_AT_GOOGLE,
        quirks: &[Quirk::ContinuesAfterDisconnect],
        ..provider("gcp.gemini", &["gemini"], &["generativelanguage.googleapis.com"])
    },
    Host {
        free_paths: FREE_AT_GOOGLE,
        quirks: &[Quirk::ContinuesAfterDisconnect],
        prices: Prices::litellm(&["vertex_ai"])
            .regions(Regions::SurchargedExcept(&["aiplatform.googleapis.com", "aiplatform.mtls.googleapis.com"])),
        ..provider("gcp.vertex_ai", &[], &["aiplatform.*googleapis.com", "*-aiplatform.*googleapis.com"])
    },
    Host {
        free_paths: FREE_AT_GOOGLE,
        ..provider("gcp.gen_ai", &[], &["speech.googleapis.com", "*-speech.googleapis.com", "*texttospeech.googleapis.com"])
    },
    // The price data treats every Google API as a model API, so this entry excludes the rest.
    Host { names: &["*.googleapis.com"], ..UNLISTED },
    Host {
        prices: Prices::litellm(&["bedrock"]).genai("aws").regions(Regions::PricedApart),
        ..provider("aws.bedrock", &[], &[
            "bedrock-runtime.*.amazonaws.com", "bedrock-runtime-fips.*.amazonaws.com", "bedrock-runtime.*.api.aws",
            "*.bedrock-runtime.*.vpce.amazonaws.com",
        ])
    },
    Host {
        free_paths: FREE_AT_OPENAI,
        prices: Prices::litellm(&["bedrock_mantle", "bedrock/mantle"]).genai("aws")
            .or_vendor(VendorPrice::Estimate).regions(Regions::PricedApart),
        ..provider("aws.bedrock", &[], &["bedrock-mantle.*.api.aws"])
    },
    Host {
        free_paths: &["/tags/*", "/sessions*", "*/stop"],
        ..provider("aws.bedrock", &[], &["bedrock-agent-runtime.*.amazonaws.com", "bedrock-agent-runtime-fips.*.amazonaws.com"])
    },
    Host {
        paid_paths: &["/model-invocation-job", "/model-customization-jobs", "/evaluation-jobs", "/provisioned-model-throughput"],
        ..provider("aws.bedrock", &[], &["bedrock.*.amazonaws.com", "bedrock-fips.*.amazonaws.com"])
    },
    Host {
        free_paths: &["/v1/agents", "/v1/webhooks", "/v2/prompts*", "/v2/skills*", "*/archive"],
        prices: Prices::litellm(&["mistral"]).genai("mistral"),
        quirks: &[Quirk::RejectsStreamOptions],
        ..provider("mistral_ai", &[], &["api.mistral.ai", "api.*.mistral.ai", "codestral.mistral.ai"])
    },
    Host {
        free_paths: &["*/keys", "*/auth/*", "*/guardrails*", "*/workspaces*", "*/analytics/*", "*/generation/feedback"],
        // Its FAQ says that it adds nothing to a provider's price, and each reply gives the cost.
        prices: Prices::litellm(&["openrouter"]).genai("openrouter").or_vendor(VendorPrice::PassedOn),
        quirks: &[Quirk::ContinuesUnlessStreamed],
        ..provider("openrouter", &[], &["openrouter.ai", "*.openrouter.ai"])
    },
    Host {
        prices: Prices::litellm(&["xai"]).genai("x-ai"),
        quirks: &[Quirk::CountsReasoningApart],
        ..provider("x_ai", &[], &["api.x.ai", "*.api.x.ai"])
    },
    Host { quirks: &[Quirk::CountsReasoningApart], ..provider("perplexity", &["perplexity"], &["api.perplexity.ai"]) },
    Host { quirks: &[Quirk::IgnoresMaxCompletionTokens], ..provider("deepseek", &["deepseek"], &["api.deepseek.com"]) },
    Host { quirks: &[Quirk::IgnoresMaxCompletionTokens], ..provider("ollama", &[], &["ollama.com"]) },
    Host {
        prices: Prices::litellm(&["together_ai"]).genai("together").or_vendor(VendorPrice::Estimate),
        quirks: &[Quirk::IgnoresMaxCompletionTokens],
        ..provider("together", &[], &["api.together.xyz", "api*.together.ai"])
    },
    Host { quirks: &[Quirk::IgnoresMaxCompletionTokens], ..provider("zai", &["zai"], &["api.z.ai"]) },
    Host { quirks: &[Quirk::IgnoresMaxCompletionTokens], ..provider("zai", &["bigmodel"], &["open.bigmodel.cn"]) },
    Host {
        prices: Prices::litellm(&[]).or_vendor(VendorPrice::Assumed),
        quirks: &[Quirk::VendorParameters],
        ..provider("cloudflare", &[], &["gateway.ai.cloudflare.com"])
    },
    Host {
        prices: Prices::litellm(&["vercel_ai_gateway"]).or_vendor(VendorPrice::Assumed),
        ..provider("vercel", &[], &["ai-gateway.vercel.sh"])
    },
    Host { paid_paths: &["/client/v4/accounts/*/ai/*"], ..provider("cloudflare", &["cloudflare"], &["api.cloudflare.com"]) },
    Host {
        paid_paths: &["/serving-endpoints/*", "/ai-gateway/*"],
        ..provider("databricks", &["databricks"], &["*.cloud.databricks.com", "*.gcp.databricks.com", "*.azuredatabricks.net"])
    },
    Host { paid_paths: &["/api/*", "/compatible-*"], ..provider("alibaba", &["dashscope"], &["dashscope*.aliyuncs.com"]) },
    Host {
        quirks: &[Quirk::BillsTenSecondsAtLeast],
        tokens_per_second: Some(500),
        ..provider("groq", &["groq"], &["api.groq.com"])
    },
    Host { tokens_per_second: Some(1_800), ..provider("cerebras", &["cerebras"], &["api.cerebras.ai"]) },
    Host { tokens_per_second: Some(700), ..provider("sambanova", &["sambanova"], &["api.sambanova.ai"]) },
    Host { quirks: &[Quirk::ContinuesAfterDisconnect], ..provider("novita", &["novita"], &["api.novita.ai"]) },
    provider("ai21", &["ai21"], &["api.ai21.com"]),
    provider("arcee", &[], &["api.arcee.ai"]),
    provider("avian", &[], &["api.avian.io"]),
    provider("baseten", &["baseten"], &["inference.baseten.co"]),
    provider("cohere", &["cohere"], &["api.cohere.com", "api.cohere.ai"]),
    provider("crusoe", &["crusoe"], &["api.inference.crusoecloud.com"]),
    provider("deepgram", &["deepgram"], &["api.deepgram.com", "api.*.deepgram.com"]),
    provider("deepinfra", &["deepinfra"], &["api.deepinfra.com"]),
    provider("doubleword", &[], &["api.doubleword.ai"]),
    provider("elevenlabs", &["elevenlabs"], &["api.elevenlabs.io", "api.*.elevenlabs.io"]),
    provider("fireworks", &["fireworks_ai"], &["api.fireworks.ai"]),
    provider("friendli", &["friendliai"], &["api.friendli.ai"]),
    provider("github_copilot", &["github_copilot"], &["api.githubcopilot.com"]),
    provider("gmi", &["gmi"], &["api.gmi-serving.com"]),
    provider("heroku", &["heroku"], &["*.inference.heroku.com"]),
    provider("huggingface", &[], &["router.huggingface.co"]),
    provider("hyperbolic", &["hyperbolic"], &["api.hyperbolic.xyz", "api.hyperbolic.ai"]),
    provider("jina", &["jina_ai"], &["api.jina.ai"]),
    provider("lambda", &["lambda_ai"], &["api.lambda.ai"]),
    provider("meta", &["meta", "meta_llama"], &["api.meta.ai", "api.llama.com"]),
    provider("minimax", &["minimax"], &["api.minimax.io", "api.minimax.com", "api.minimaxi.com"]),
    provider("moonshot_ai", &["moonshot"], &["api.moonshot.ai", "api.moonshot.cn"]),
    provider("nebius", &["nebius"], &["api.studio.nebius.ai", "api.studio.nebius.com", "api.tokenfactory.nebius.com"]),
    provider("nscale", &["nscale"], &["inference.api.nscale.com"]),
    provider("ovhcloud", &["ovhcloud"], &["oai.endpoints.kepler.ai.cloud.ovh.net"]),
    provider("quicksilverpro", &[], &["api.quicksilverpro.io"]),
    provider("scaleway", &["scaleway"], &["api.scaleway.ai"]),
    provider("typesafe", &["typesafe"], &["api.typesafe.ai"]),
    provider("voyage", &["voyage"], &["api.voyageai.com"]),
    provider("wandb", &["wandb"], &["api.inference.wandb.ai"]),
];
