//! Replays recorded exchanges that are not chats: images, audio, reranking, Bedrock's streams and others.
//!
//! Each expected charge is worked out here, from the recording's counts and the published rate.

use std::path::Path;

use axum::body::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine};
use cycles_runtime::Usd;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use futures_util::{StreamExt, stream};
use reqwest::Request;
use reqwest::header::{HeaderName, UPGRADE};
use serde_json::Value;

use self::Outcome::{Estimate, Exact, Free, Hold, Unmetered, Unpriced};
use super::litellm_sample::with_litellms_file;
use super::priced_kit::{configured, form, is_estimate, last_charge, last_hold};
use super::{Wire, notices, post, refusal, reply};

/// Amounts are in dollars.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Exact(f64),
    Estimate(f64),
    /// The hold, as an estimate.
    Hold,
    Unpriced,
    /// It passes with a warning.
    Unmetered,
    Free,
}

/// The sum of each count of tokens times its rate, in dollars a million.
fn tokens(parts: &[(u32, f64)]) -> f64 {
    parts.iter().map(|&(count, rate)| f64::from(count) * rate / 1e6).sum()
}

fn exact(parts: &[(u32, f64)]) -> Outcome {
    Exact(tokens(parts))
}

/// With the bundled prices.
#[expect(clippy::match_same_arms, reason = "it goes through the recordings in order")]
fn expected(line: usize) -> Outcome {
    match line {
        1 => exact(&[(10, 5.0), (4_160, 40.0)]),
        2 => exact(&[(14, 2.0), (272, 8.0)]),
        3 => exact(&[(43, 5.0), (388, 8.0), (308, 10.0), (1_056, 32.0)]),
        // 64 bytes of text, at 4 bytes a token and 1,250 tokens of audio for 900 bytes.
        4 => Estimate(tokens(&[(16, 0.6), (89, 12.0)])),
        5 => exact(&[(5, 15.0)]),
        6 => exact(&[(37, 6.0), (144, 10.0)]),
        7 => exact(&[(37, 6.0), (145, 10.0)]),
        8 => exact(&[(37, 6.0), (12, 10.0)]),
        9 => Exact(4.0 * 0.006 / 60.0),
        10 | 13 | 15 => Unmetered,
        11 | 12 | 14 | 16 | 17 => Free,
        18 => Hold,
        19 => Free,
        20 => Estimate(tokens(&[(2_281, 2.5), (56, 15.0), (6_240, 40.0)])),
        21 => Estimate(tokens(&[(1_889, 1.25), (1_434, 10.0), (6_208, 40.0)])),
        22 => exact(&[(22, 2.0), (96 + 179, 12.0), (1_120, 120.0)]),
        23 => exact(&[(17, 0.3), (46, 2.5), (1_290, 30.0)]),
        24 => exact(&[(14, 2.0), (163 + 174, 12.0), (1_120, 120.0)]),
        25 => exact(&[(11, 0.5), (111, 10.0)]),
        26 => Hold,
        27 => exact(&[(7, 0.2)]),
        28 => exact(&[(3, 0.2), (258, 0.45)]),
        29 => exact(&[(11, 0.2)]),
        30 => exact(&[(4, 0.15)]),
        31 => Unpriced,
        32 | 34 => Unmetered,
        33 => Free,
        35 => exact(&[(50, 0.5), (3 + 56, 3.0)]),
        36 => Exact(tokens(&[(53, 0.5), (269 + 279, 3.0)]) + 0.014),
        37 => exact(&[(8, 0.5), (3 + 41, 3.0)]),
        38 => exact(&[(210, 3.3), (18, 16.5)]),
        39 => exact(&[(1_002, 0.33), (59, 2.75)]),
        40 => exact(&[(471, 0.035), (91, 0.14)]),
        41 => exact(&[(70, 0.15), (43, 0.6)]),
        42 => exact(&[(92, 3.0), (253, 15.0)]),
        43 => exact(&[(36, 3.0), (73, 15.0)]),
        44..=46 => Unpriced,
        47 => exact(&[(5, 0.02)]),
        48 | 53 => exact(&[(5, 0.035), (10, 0.14)]),
        49 | 54 => exact(&[(5, 0.15), (10, 0.2)]),
        50..=52 | 55 => Unpriced,
        56 => exact(&[(392, 3.0), (97, 15.0)]),
        57 => Unpriced,
        58 => exact(&[(25, 2.5), (9, 10.0)]),
        59 => Unpriced,
        60 => exact(&[(2, 0.12)]),
        61 => Unpriced,
        62 => exact(&[(31, 0.12)]),
        63 | 64 => Unpriced,
        65 => Hold,
        66 => exact(&[(3, 0.06)]),
        67 => Unpriced,
        68 | 72 => Unmetered,
        69 => Free,
        70 => Exact(0.034_226_75),
        71 => Exact(0.000_106_25),
        73 => Exact(0.006_153_4),
        _ => Unmetered,
    }
}

/// For the models that only that file has, or has at another price.
fn expected_with_litellms_file(line: usize) -> Outcome {
    match line {
        // Vertex bills this one by the character.
        31 => exact(&[(29, 0.025)]),
        44 => exact(&[(4, 0.1)]),
        45 => exact(&[(6, 0.1)]),
        46 => exact(&[(2, 0.12)]),
        52 => exact(&[(5, 0.3), (10, 0.6)]),
        57 => exact(&[(43, 0.02)]),
        59 => Exact(0.0),
        61 => Exact(0.000_1),
        63 => Exact(0.002),
        64 => Exact(3.4e-7),
        67 => Exact(0.02),
        _ => expected(line),
    }
}

fn request_of(line: &Value) -> Request {
    let (url, body) = (line["url"].as_str().unwrap(), &line["request"]);
    let mut request = post(url, body.to_string());
    if let Some(bytes) = body["file"]["file_bytes"].as_u64() {
        let fields = body.as_object().unwrap().iter();
        let fields: Vec<_> =
            fields.filter_map(|(name, it)| Some((&**name, it.as_str()?))).collect();
        request = form(url, &vec![0; bytes.try_into().unwrap()], &fields);
    }
    if line["kind"] == "websocket" {
        request.headers_mut().insert(UPGRADE, "websocket".parse().unwrap());
    }
    *request.method_mut() = line["method"].as_str().unwrap().parse().unwrap();
    request
}

async fn replay(kit: &TestKit, line: &Value) -> Outcome {
    let body: Bytes = match line["response_base64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap().into(),
        None => line["response"].as_str().unwrap_or_default().to_owned().into(),
    };
    let (recorded, sent) = (line.clone(), body.clone());
    let wire = Wire::answering(Meter::new(), move || {
        let chunks: Vec<Bytes> = sent.chunks(37).map(|chunk| sent.slice_ref(chunk)).collect();
        let kind = recorded["content_type"].as_str().unwrap_or_default();
        let mut reply = reply(200, kind, stream::iter(chunks).map(Ok));
        for (name, value) in recorded["response_headers"].as_object().into_iter().flatten() {
            let name: HeaderName = name.parse().unwrap();
            reply.headers_mut().insert(name, value.as_str().unwrap().parse().unwrap());
        }
        Ok(reply)
    });
    let (charges, warnings) = (kit.committed().len(), notices(kit).len());
    match kit.scope(wire.send(request_of(line))).await {
        Ok(reply) => assert!(reply.bytes().await.unwrap() == body),
        Err(error) => {
            assert!(refusal(&error).to_string().contains("no price"), "{error}");
            return Unpriced;
        }
    }
    let new_warnings = notices(kit).split_off(warnings);
    if kit.committed().len() == charges {
        return if new_warnings.is_empty() { Free } else { Unmetered };
    }
    assert_eq!(new_warnings, [""; 0], "{}", line["url"]);
    let dollars = f64::from(u32::try_from(last_charge(kit).microcents()).unwrap()) / 1e8;
    match is_estimate(kit) {
        true if last_charge(kit) == last_hold(kit) => Hold,
        true => Estimate(dollars),
        false => Exact(dollars),
    }
}

fn is_same(found: Outcome, expected: Outcome) -> bool {
    let microcents = |dollars| Usd::from_dollars(dollars).unwrap().microcents();
    match (found, expected) {
        (Exact(a), Exact(b)) | (Estimate(a), Estimate(b)) => {
            microcents(a).abs_diff(microcents(b)) <= 1
        }
        _ => found == expected,
    }
}

async fn check_all(new_kit: impl Fn() -> TestKit, expected: fn(usize) -> Outcome) {
    let dir = std::env::var_os("CYCLES_PROVIDERS_DIR").expect("CYCLES_PROVIDERS_DIR is not set");
    let text = std::fs::read_to_string(Path::new(&dir).join("other-endpoints.jsonl")).unwrap();
    let (shared, mut wrong) = (new_kit(), Vec::new());
    for (number, line) in (1..).zip(text.lines()) {
        let line: Value = serde_json::from_str(line).unwrap();
        // A client warns only once of a route.
        let kit = if line["kind"] == "websocket" { &new_kit() } else { &shared };
        let found = replay(kit, &line).await;
        if !is_same(found, expected(number)) {
            wrong.push(format!(
                "{number} {} {}: {found:?}, not {:?}",
                line["url"],
                line["request"]["model"],
                expected(number)
            ));
        }
    }
    assert!(text.lines().count() == 77 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "needs the recorded exchanges, in CYCLES_PROVIDERS_DIR"]
async fn each_is_charged_its_published_price_or_refused_as_unpriced() {
    check_all(|| configured(&[]), expected).await;
}

#[tokio::test]
#[ignore = "needs the recorded exchanges, and LiteLLM's price list in CYCLES_LITELLM_PRICES"]
async fn litellms_file_prices_most_of_the_rest() {
    check_all(|| with_litellms_file().0, expected_with_litellms_file).await;
}
