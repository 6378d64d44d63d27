//! Asks through the proxy until a limit of $0.15 stops it: `CLIENT plain|streamed UPSTREAM`.

use anyhow::{anyhow, bail, ensure};
use cycles_runtime::meter::Meter;
use cycles_runtime::{Client, Error, RunLimits, Usd, cycles, usd};
use futures_util::StreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{ChatRequest, ChatStreamEvent};
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget};
use ollama_rs::Ollama;
use ollama_rs::generation::chat::ChatMessage;
use ollama_rs::generation::chat::request::ChatMessageRequest;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Streamed,
}

async fn with_genai(url: String, api: AdapterKind, form: Form) -> anyhow::Result<String> {
    let target = ServiceTarget {
        endpoint: Endpoint::from_owned(url),
        auth: AuthData::from_single("made-up-key"),
        model: ModelIden::new(api, "stub"),
    };
    let (client, request) = (genai::Client::new()?, ChatRequest::from_user("Hello"));
    if form == Form::Plain {
        let reply = client.exec_chat(target, request, None).await?;
        return reply.into_first_text().ok_or_else(|| anyhow!("no text"));
    }
    let mut events = client.exec_chat_stream(target, request, None).await?.stream;
    let mut text = String::new();
    while let Some(event) = events.next().await {
        if let ChatStreamEvent::Chunk(chunk) = event? {
            text += &chunk.content;
        }
    }
    Ok(text)
}

async fn with_ollama_rs(url: &str, form: Form) -> anyhow::Result<String> {
    let client = Ollama::try_new(url)?;
    let request = ChatMessageRequest::new("stub".into(), vec![ChatMessage::user("Hello".into())]);
    if form == Form::Plain {
        return Ok(client.send_chat_messages(request).await?.message.content);
    }
    let mut parts = client.send_chat_messages_stream(request).await?;
    let mut text = String::new();
    while let Some(part) = parts.next().await {
        text += &part.map_err(|()| anyhow!("the stream failed"))?.message.content;
    }
    Ok(text)
}

#[cycles(metered)]
async fn ask(client: &str, form: Form, upstream: &str) -> anyhow::Result<String> {
    let proxy = Meter::new().soft_limit().proxy(upstream)?;
    let url = proxy.url();
    let outcome = match client {
        "genai-openai" => with_genai(format!("{url}v1/"), AdapterKind::OpenAI, form).await,
        "genai-anthropic" => with_genai(format!("{url}v1/"), AdapterKind::Anthropic, form).await,
        "genai-gemini" => with_genai(format!("{url}v1beta/"), AdapterKind::Gemini, form).await,
        "ollama-rs" => with_ollama_rs(url, form).await,
        _ => bail!("there is no such client"),
    };
    outcome.inspect_err(|error| println!("refused: {error:#}"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [client, form, upstream] = &arguments[..] else { bail!("it takes three arguments") };
    ensure!(upstream.starts_with("http://127.0.0.1:"), "the upstream must be on loopback");
    let form = if form == "streamed" { Form::Streamed } else { Form::Plain };

    let cycles = Client::load()?;
    let agent = async {
        for _ in 0..10 {
            println!("{}", ask(client, form, upstream).await?);
        }
        anyhow::Ok(())
    };
    if let Err(error) = cycles.run(RunLimits::new().max_cost(usd!("$0.15")), agent).await {
        println!("returned: {:?}", error.downcast::<Error>()?.kind());
    }
    cycles.shutdown(None).await;
    let rows = cycles.spend().await?.rows;
    println!("charged: {}", Usd::from_microcents(rows.iter().map(|row| row.charged).sum()));
    Ok(())
}
