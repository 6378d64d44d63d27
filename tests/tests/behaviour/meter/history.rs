//! What the history, the feed and a receipt say of a metered request.

use cycles_runtime::meter::Meter;
use cycles_runtime::{FeedKind, receipt};
use cycles_tests::in_every_store;
use serde_json::json;

use super::{Wire, priced, question_with};

#[tokio::test]
async fn a_charge_says_its_provider_its_cache_tokens_and_whether_it_is_an_estimate() {
    let usage = json!({ "input_tokens": 10, "output_tokens": 20, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 30 });
    let cached = Wire::giving(Meter::new(), json!({ "model": "claude-haiku-4-5", "usage": usage }));
    let silent = Wire::giving(Meter::new(), json!({ "model": "m", "choices": [] }));
    in_every_store(priced(1 << 40), async |kit| {
        let ((), lines) = receipt(kit.scope(async {
            let asked = question_with(&json!({ "model": "claude-haiku-4-5" }));
            cached.ask_at("api.anthropic.com/v1/messages", &asked).await.unwrap();
            silent.ask().await.unwrap();
        }))
        .await;
        let expected = [(Some("anthropic"), false), (Some("openai"), true)];
        assert_eq!(
            lines.iter().map(|it| (it.provider.as_deref(), it.estimated)).collect::<Vec<_>>(),
            expected
        );

        let entries = kit.client().feed().await.unwrap().entries;
        let [FeedKind::Charge(first), FeedKind::Charge(second)] =
            [&entries[0].kind, &entries[1].kind]
        else {
            panic!("{entries:?}");
        };
        assert_eq!([first, second].map(|it| (it.provider.as_deref(), it.estimated)), expected);
        assert_eq!(
            (first.tokens_input, first.tokens_cache_read, first.tokens_cache_write),
            (Some(740), Some(700), Some(30))
        );

        let rows = kit.client().spend().by("provider").await.unwrap().rows;
        let figures = |at: usize| {
            let row = &rows[at];
            (
                row.by["provider"].as_deref(),
                row.tokens_cache_read,
                row.tokens_cache_write,
                row.amount_estimated,
            )
        };
        assert_eq!(
            [figures(0), figures(1)],
            [(Some("anthropic"), 700, 30, 0), (Some("openai"), 0, 0, second.amount)]
        );
    })
    .await;
}
