//! Helpers for the tests of what an exchange costs.

use std::fmt::Display;
use std::path::Path;
use std::time::SystemTime;

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{ClientBuilder, Error, Usd};
use cycles_tests::secs;
use reqwest::Request;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::{Wire, post, question_with};

pub(super) const OPENAI: &str = "api.openai.com/v1/chat/completions";

/// 2026-11-02, 12:00 UTC, a Monday on which the bundled prices are not yet old.
pub(super) fn early_november() -> SystemTime {
    SystemTime::UNIX_EPOCH + secs(1_793_620_800)
}

pub(super) fn from_file(dir: &Path, text: &str) -> Result<TestKit, Error> {
    let path = dir.join("cycles.toml");
    let budget = "[[budget]]\nscope = 'tenant:test'\nlimit = '$100,000'";
    std::fs::write(&path, format!("tenant = 'test'\n{text}\n{budget}")).unwrap();
    TestKit::from_builder(ClientBuilder::from_file(path)?)
}

/// A `[[price]]` entry, from its lines with `; ` between them.
pub(super) fn entry(keys: &str) -> String {
    format!("[[price]]\n{}\n", keys.replace("; ", "\n"))
}

pub(super) fn configured(entries: &[String]) -> TestKit {
    let kit = from_file(tempfile::tempdir().unwrap().path(), &entries.concat()).unwrap();
    kit.set_time(early_november());
    kit
}

/// The entry that a warning or a refusal says to add.
pub(super) fn lines_to_add(message: &str) -> String {
    let lines: Vec<_> = message.lines().filter(|line| line.starts_with("    ")).collect();
    lines.join("\n") + "\n"
}

pub(super) fn ask(model: &str) -> Value {
    question_with(&json!({ "model": model }))
}

pub(super) fn last_charge(kit: &TestKit) -> Usd {
    Usd::from_microcents(kit.committed().last().unwrap().amount.amount)
}

pub(super) fn last_hold(kit: &TestKit) -> Usd {
    Usd::from_microcents(kit.reserved().last().unwrap().amount.amount)
}

pub(super) fn is_estimate(kit: &TestKit) -> bool {
    kit.committed().last().unwrap().metadata.contains_key("actual_source")
}

pub(super) async fn charged(kit: &TestKit, url: &str, asked: &Value, reply: &impl Display) -> Usd {
    kit.scope(Wire::giving(Meter::new(), reply).ask_at(url, asked)).await.unwrap();
    last_charge(kit)
}

/// The charge for a chat with so many tokens of input and of output.
pub(super) async fn chat(kit: &TestKit, url: &str, model: &str, [input, output]: [u64; 2]) -> Usd {
    let reply = json!({ "usage": { "prompt_tokens": input, "completion_tokens": output } });
    charged(kit, url, &ask(model), &reply).await
}

/// Each row is a host, a model, and the charge for a million tokens of input.
pub(super) async fn assert_input_prices(kit: &TestKit, rows: &[(&str, &str, &str)]) {
    for (host, model, dollars) in rows {
        let cost = chat(kit, &format!("{host}/v1/chat/completions"), model, [1_000_000, 0]).await;
        assert_eq!(cost, dollars.parse().unwrap(), "{model} at {host}");
    }
}

/// A multipart request that has `file` first, and then `fields`.
pub(super) fn form(url: &str, file: &[u8], fields: &[(&str, &str)]) -> Request {
    let mut body =
        b"--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\n".to_vec();
    body.extend(file);
    for (name, value) in fields {
        body.extend(
            format!("\r\n--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}")
                .bytes(),
        );
    }
    body.extend(b"\r\n--cut--\r\n");
    let mut request = post(url, body);
    request
        .headers_mut()
        .insert(CONTENT_TYPE, "multipart/form-data; boundary=cut".parse().unwrap());
    request
}
