//! Images, speech and transcription.

use std::io;

use axum::body::Bytes;
use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Usd, cycles, usd};
use cycles_tests::Inspect;
use futures_util::stream;
use reqwest::{Body, Request};
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};

use super::priced_kit::{
    charged, configured, entry, form, is_estimate, last_charge, last_hold, lines_to_add,
};
use super::{Wire, events, kit, notices, post, refusal, reply, whole};

const IMAGES: &str = "api.openai.com/v1/images/generations";
const SPEECH: &str = "api.openai.com/v1/audio/speech";
const TRANSCRIPTIONS: &str = "api.openai.com/v1/audio/transcriptions";

/// At 16,000 bytes a second.
fn wav(seconds: usize) -> Vec<u8> {
    let mut file = b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data\0\0\0\0".to_vec();
    file.resize(file.len() + seconds * 16_000, 0);
    file
}

async fn exchange(
    kit: &TestKit,
    meter: Meter,
    request: Request,
    kind: &'static str,
    text: &str,
) -> Result<Usd, BoxError> {
    let text = text.to_owned();
    let wire = Wire::answering(meter, move || Ok(reply(200, kind, whole(&text))));
    kit.scope(async { Ok::<_, BoxError>(wire.send(request).await?.bytes().await?) }).await?;
    Ok(last_charge(kit))
}

#[tokio::test]
async fn none_of_them_is_sent_on_a_spent_budget() {
    let (kit, wire) = (kit(0), Wire::new(Meter::new()));
    for request in [
        post(IMAGES, json!({ "model": "gpt-image-1", "prompt": "A boat" }).to_string()),
        form("api.openai.com/v1/images/edits", b"\x89PNG", &[("model", "gpt-image-1")]),
        post(SPEECH, json!({ "model": "tts-1", "input": "Hello" }).to_string()),
        form(TRANSCRIPTIONS, &wav(1), &[("model", "whisper-1")]),
    ] {
        assert!(refusal(&kit.scope(wire.send(request)).await.unwrap_err()).is_ceiling());
    }
    assert!(wire.received().is_empty());
}

#[tokio::test]
async fn an_image_is_held_by_its_size_and_charged_by_its_tokens() {
    let kit = configured(&[]);
    let asked = json!({ "model": "gpt-image-1", "prompt": "A boat", "n": 2, "quality": "low", "size": "1024x1536" });
    let usage = json!({ "input_tokens": 300, "input_tokens_details": { "image_tokens": 200 }, "output_tokens": 816 });
    let cost = charged(&kit, IMAGES, &asked, &json!({ "data": [{}, {}], "usage": usage })).await;
    assert_eq!(cost, usd!("$0.0005") + usd!("$0.002") + usd!("$0.03264"));
    let text_held = Usd::from_microcents(asked.to_string().len() as u64 * 500);
    assert_eq!(last_hold(&kit), text_held + usd!("$0.03264"));
    assert_eq!(kit.committed()[0].action.kind, "llm.image");

    let done = json!({ "type": "image_generation.completed", "usage": { "output_tokens": 500 } });
    let stream = events(&[json!({ "type": "image_generation.partial_image" }), done.clone(), done]);
    assert_eq!(charged(&kit, IMAGES, &asked, &stream).await, usd!("$0.04"));
    assert!(!is_estimate(&kit));

    let uncounted = charged(&kit, IMAGES, &asked, &json!({ "data": [{}, {}] })).await;
    assert!(is_estimate(&kit) && (usd!("$0.03264")..usd!("$0.033")).contains(&uncounted));
}

#[tokio::test]
async fn a_hard_limit_holds_the_largest_image_and_refuses_one_whose_tokens_it_does_not_know() {
    let kit = configured(&[
        entry("model = 'new'; input_per_million = '$5'; output_per_million = '$30'"),
        entry("model = 'flat'; per_image = '$0.04'"),
    ]);
    let hard = Wire::giving(Meter::new().hard_limit(), r#"{"data":[{}]}"#);
    let draw = async |model| {
        kit.scope(hard.ask_at(IMAGES, &json!({ "model": model, "prompt": "" }))).await
    };
    draw("gpt-image-1").await.unwrap();
    assert!(last_hold(&kit) > usd!("$0.2496"));
    draw("flat").await.unwrap();
    assert_eq!([last_hold(&kit), last_charge(&kit)], [usd!("$0.04"); 2]);
    assert!(draw("new").await.unwrap_err().to_string().contains("tokens are not published"));
}

#[tokio::test]
async fn speech_is_charged_by_its_characters_however_little_of_it_is_heard() {
    let kit = configured(&[]);
    let asked = json!({ "model": "tts-1", "input": "Grüße \"ü\"\n".repeat(300) }).to_string();
    let cost = exchange(
        &kit,
        Meter::new().hard_limit(),
        post(SPEECH, asked.clone()),
        "audio/mpeg",
        r#"{"error":"a"}"#,
    )
    .await;
    assert_eq!([cost.unwrap(), last_hold(&kit)], [usd!("$0.045"); 2]);
    drop(kit.scope(Wire::new(Meter::new()).send(post(SPEECH, asked))).await.unwrap());
    kit.client().flush(None).await;
    assert_eq!(kit.charges(), [usd!("$0.045").microcents(); 2]);
    assert!(!is_estimate(&kit));
}

#[tokio::test]
async fn speech_that_is_billed_by_the_token_is_exact_only_as_events() {
    let kit = configured(&[]);
    // A minute of speech, which OpenAI puts at $0.015.
    let request = || {
        post(SPEECH, json!({ "model": "gpt-4o-mini-tts", "input": "a".repeat(900) }).to_string())
    };
    let cost = exchange(&kit, Meter::new(), request(), "audio/mpeg", "sound").await.unwrap();
    assert!(cost == usd!("$0.015135") && is_estimate(&kit) && last_hold(&kit) > cost);
    let done = events(&[
        json!({ "type": "speech.audio.done", "usage": { "input_tokens": 100, "output_tokens": 1_000 } }),
    ]);
    let cost = exchange(&kit, Meter::new(), request(), "text/event-stream", &done).await.unwrap();
    assert!(cost == usd!("$0.01206") && !is_estimate(&kit));
    let refused = exchange(&kit, Meter::new().hard_limit(), request(), "audio/mpeg", "").await;
    assert!(refused.unwrap_err().to_string().contains("cannot bound"));
}

#[tokio::test]
async fn a_transcription_is_held_by_its_files_length_and_charged_by_the_replys_count() {
    let kit = configured(&[]);
    let groq = "api.groq.com/openai/v1/audio/transcriptions";
    let tokens = json!({ "duration": 60, "usage": { "input_tokens": 600, "input_token_details": { "text_tokens": 100 }, "output_tokens": 200 } });
    for (url, model, kind, text, dollars, is_guessed) in [
        (
            TRANSCRIPTIONS,
            "whisper-1",
            "application/json",
            json!({ "usage": { "seconds": 59 } }),
            "$0.0059",
            false,
        ),
        (
            TRANSCRIPTIONS,
            "whisper-1",
            "application/json",
            json!({ "duration": 58.2 }),
            "$0.0059",
            false,
        ),
        // What the speaker says is no count.
        (
            TRANSCRIPTIONS,
            "whisper-1",
            "text/plain",
            json!({ "usage": { "seconds": 1 } }),
            "$0.006",
            true,
        ),
        (TRANSCRIPTIONS, "gpt-4o-transcribe", "application/json", tokens, "$0.00525", false),
        (
            groq,
            "whisper-large-v3",
            "application/json",
            json!({ "duration": 2 }),
            "$0.00030834",
            false,
        ),
    ] {
        let request = form(url, &wav(60), &[("model", model)]);
        let cost = exchange(&kit, Meter::new(), request, kind, &text.to_string()).await.unwrap();
        assert_eq!((cost, is_estimate(&kit)), (dollars.parse().unwrap(), is_guessed), "{text}");
        assert!(last_hold(&kit) >= cost);
    }
}

#[tokio::test]
async fn a_hard_limit_holds_compressed_audio_at_the_lowest_bitrate() {
    let kit = configured(&[]);
    // Ten minutes of silence at 16 kHz.
    let (rate, samples) = (16_000_u64, 9_600_000);
    let flac =
        [&b"fLaC"[..], &[0; 14], &((rate << 44) | (15 << 36) | samples).to_be_bytes()].concat();
    // Decoders pay no heed to the bytes a second of a WAV file, nor to FLAC's number of samples.
    let mut lying_wav = wav(30);
    lying_wav[28..32].fill(0xff);
    let mut lying_flac = [&flac[..22], &[0, 0, 0, 1]].concat();
    lying_flac.resize(960_000, 0);
    for (file, plain, hard) in [
        (wav(30), 30, 30),
        (lying_wav, 30, 30),
        (vec![0xff; 480_000], 30, 640),
        (flac, 600, 600),
        (lying_flac, 30, 1_280),
    ] {
        for (meter, seconds) in [(Meter::new(), plain), (Meter::new().hard_limit(), hard)] {
            let request = form(TRANSCRIPTIONS, &file, &[("model", "whisper-1")]);
            exchange(&kit, meter, request, "text/plain", "").await.unwrap();
            assert_eq!(last_hold(&kit), usd!("$0.0001").saturating_mul(seconds));
        }
    }
}

#[tokio::test]
async fn an_upload_arrives_whole_however_it_is_split() {
    let kit = configured(&[]);
    for piece in [1, 7, 70_000] {
        let mut request =
            form(TRANSCRIPTIONS, &wav(if piece == 1 { 1 } else { 9 }), &[("model", "whisper-1")]);
        let sent = Bytes::copy_from_slice(request.body().unwrap().as_bytes().unwrap());
        let pieces: Vec<_> =
            sent.chunks(piece).map(|it| Ok::<_, io::Error>(sent.slice_ref(it))).collect();
        *request.body_mut() = Some(Body::wrap_stream(stream::iter(pieces)));
        let echo = tower::service_fn(async |mut request: Request| {
            let echoed = axum::http::Response::new(request.body_mut().take().unwrap());
            Ok::<_, BoxError>(reqwest::Response::from(echoed))
        });
        let echoed = kit.scope(Meter::new().layer(echo).oneshot(request)).await.unwrap();
        assert_eq!(echoed.content_length(), Some(sent.len() as u64));
        assert!(echoed.bytes().await.unwrap() == sent);
        assert_eq!(last_hold(&kit), if piece == 1 { usd!("$0.0001") } else { usd!("$0.0009") });
    }
}

#[tokio::test]
async fn one_with_no_price_is_refused_with_its_lines_or_left_to_a_functions_estimate() {
    #[cycles(estimate = 9_000)]
    async fn by_hand(wire: &Wire, request: Request) -> Result<String, BoxError> {
        Ok(wire.send(request).await?.text().await?)
    }
    type MakeRequest = fn() -> Request;
    let requests: [(MakeRequest, &str); 3] = [
        (|| post(IMAGES, r#"{"model":"new","prompt":"A boat"}"#), "$0.01"),
        (|| post(SPEECH, r#"{"model":"new","input":"Hello"}"#), "$0.000075"),
        (|| form(TRANSCRIPTIONS, &wav(3), &[("model", "new")]), "$0.03"),
    ];
    for (request, dollars) in requests {
        let kit = configured(&[]);
        let error = exchange(&kit, Meter::new(), request(), "text/plain", "").await.unwrap_err();
        let fixed = configured(&[lines_to_add(&refusal(&error).to_string())]);
        let cost =
            exchange(&fixed, Meter::new(), request(), "application/json", r#"{"data":[{}]}"#).await;
        assert_eq!(cost.unwrap(), dollars.parse().unwrap());

        kit.scope(by_hand(&Wire::new(Meter::new().hard_limit()), request())).await.unwrap();
        assert_eq!(kit.charges(), [9_000]);
        assert!(notices(&kit)[0].contains("`estimate`"));
    }
}

#[tokio::test]
async fn a_form_that_is_cut_passes_with_a_warning_unless_the_limit_is_hard() {
    let kit = configured(&[]);
    let cut = || {
        let mut request = form(TRANSCRIPTIONS, &wav(1), &[]);
        *request.body_mut() =
            Some(request.body().unwrap().as_bytes().unwrap()[..200].to_vec().into());
        request
    };
    let wire = Wire::new(Meter::new());
    kit.scope(wire.send(cut())).await.unwrap();
    assert_eq!((wire.received()[0].chars().count() > 150, notices(&kit).len()), (true, 1));
    kit.scope(Wire::new(Meter::new().hard_limit()).send(cut())).await.unwrap_err();
}

#[tokio::test]
async fn a_deployment_is_priced_by_the_model_in_its_body_or_the_one_that_it_is_like() {
    let kit = configured(&[entry("model = 'mine'; like = 'gpt-image-1'")]);
    let hard = Wire::giving(Meter::new().hard_limit(), r#"{"usage":{"output_tokens":1000}}"#);
    for (deployment, asked) in
        [("prod", json!({ "model": "gpt-image-1" })), ("mine", json!({ "prompt": "a" }))]
    {
        let url = format!("a.openai.azure.com/openai/deployments/{deployment}/images/generations");
        kit.scope(hard.ask_at(&url, &asked)).await.unwrap();
        assert_eq!(last_charge(&kit), usd!("$0.04"));
    }
}
