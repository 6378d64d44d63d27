//! `cycles prices update`, which is the only code that fetches prices.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;

use super::cached_file;
use crate::cli::print_line;
use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::pricing::lists::{self, Changes, MAX_FILE_BYTES};
use crate::text::{causes, printable};

/// The first list that has a model is used. LiteLLM comes first because its names are exact,
/// whereas genai-prices also matches a new model by a prefix of its name.
const DEFAULT_SOURCES: [&str; 2] = [
    "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json",
    genai_prices::REMOTE_DATA_URL,
];
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(300);

fn too_large() -> String {
    format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20)
}

fn destination(config: &Config) -> Result<PathBuf, Error> {
    match (&config.settings.price_data.value, &config.file) {
        (Some(path), _) => Ok(path.clone()),
        (None, Some(file)) => Err(Error::of_lines(
            ErrorKind::InvalidConfig,
            [
                &format!(
                    "your program would not read new prices; add a path for them to {}:",
                    file.display()
                ),
                "    [meter]",
                "    price_data = \"prices.json\"",
            ],
        )),
        (None, None) => cached_file().ok_or_else(|| {
            Error::invalid("there is no home directory; set CYCLES_METER_PRICE_DATA")
        }),
    }
}

async fn download(url: Url) -> Result<String, String> {
    // The URL may have a token in it.
    let failed = |cause: reqwest::Error| causes(&cause.without_url());
    let client = reqwest::Client::builder()
        .connect_timeout(SILENCE_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT)
        .timeout(TOTAL_TIMEOUT)
        .user_agent(concat!("cycles/", env!("CARGO_PKG_VERSION")));
    let sent = client.build().map_err(failed)?.get(url).send().await;
    let mut reply = sent.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    if reply.content_length() > Some(MAX_FILE_BYTES) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(failed)? {
        if (bytes.len() + chunk.len()) as u64 > MAX_FILE_BYTES {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8(bytes).map_err(|_| "it is not text in UTF-8".to_owned())
}

/// Returns the text of a source, if it is a complete price list.
async fn fetch(source: &str) -> Result<String, String> {
    let (name, text) = match Url::parse(source) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            (format!("{}{}", url.origin().ascii_serialization(), url.path()), download(url).await)
        }
        _ => (source.to_owned(), lists::read_file(Path::new(source))),
    };
    let checked = text.and_then(|text| lists::parse_replacement(&text).map(|_| text));
    let text = checked.map_err(|cause| format!("cannot use {name}: {cause}"))?;
    print_line(printable(&format!("Read {name}")));
    Ok(text)
}

async fn fetch_all(sources: &[&str]) -> Result<String, String> {
    let mut texts = Vec::new();
    for source in sources {
        texts.push(fetch(source).await?);
    }
    let text = lists::join(&texts)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("cannot use the lists together: {}", too_large()));
    }
    Ok(text)
}

/// Replaces the file atomically: a reader sees the old or the new one, even after a power cut.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    // Write to a symlink's target, so that the link is preserved.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(directory)?;
    // Use default permissions, since a program under another user may have to read the file.
    let mut new =
        tempfile::Builder::new().make_in(directory, |path| std::fs::File::create_new(path))?;
    if let Ok(old) = path.metadata() {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    Ok(())
}

pub(super) async fn update(config: &Config, from: &[String]) -> Result<(), Error> {
    let path = destination(config)?;
    let given: Vec<&str> = from.iter().map(String::as_str).collect();
    let unchanged = |problem| {
        Error::new(
            ErrorKind::InvalidConfig,
            format!("{problem}; {} is left as it was", path.display()),
        )
    };
    let text = fetch_all(if given.is_empty() { &DEFAULT_SOURCES } else { &given })
        .await
        .map_err(unchanged)?;
    let changes = Changes::between(&lists::read_file(&path).unwrap_or_default(), &text);
    replace(&path, &text)
        .map_err(|cause| unchanged(format!("cannot write the prices: {cause}")))?;
    print_line(printable(&format!("Wrote {}", path.display())));
    print_line(changes);
    if config.settings.price_data.value.is_none() {
        print_line(
            "Only this command reads that file. For a program, set meter.price_data in its cycles.toml.",
        );
    }
    Ok(())
}
