//! The keys of a `[[price]]` entry, and the order in which prices count.

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Client, Error, Price, Usd, cycles, usd};
use serde_json::json;

use super::priced_kit::{
    OPENAI, ask, assert_input_prices, charged, chat, configured, entry, last_hold,
};
use super::{CHAT, Wire, notices, priced, question_with, refusal};

#[tokio::test]
async fn like_takes_every_rate_of_another_model_and_a_given_rate_overrides_one() {
    let kit = configured(&[
        entry("model = 'Mine'; like = 'GPT-5.5'"),
        entry("model = 'cheap'; like = 'mine'; output_per_million = '$1'"),
    ]);
    assert_eq!(chat(&kit, CHAT, "mine", [100_000, 10_000]).await, usd!("$0.80"));
    // Long context, and a tier.
    assert_eq!(chat(&kit, CHAT, "mine", [1_000_000, 10_000]).await, usd!("$10.45"));
    let usage = json!({ "prompt_tokens": 100_000, "completion_tokens": 10_000, "completion_tokens_details": { "reasoning_tokens": 5_000 } });
    let flex = json!({ "model": "gpt-5.5", "service_tier": "flex", "usage": usage });
    assert_eq!(charged(&kit, CHAT, &ask("mine"), &flex).await, usd!("$0.40"));
    assert_eq!(charged(&kit, CHAT, &ask("cheap"), &json!({ "usage": usage })).await, usd!("$0.51"));
    assert_eq!(notices(&kit), [""; 0]);

    let built = TestKit::from_builder(priced(1 << 40).price_like("mine", "m")).unwrap();
    assert_eq!(chat(&built, CHAT, "mine", [30, 7]).await.microcents(), 100);
}

#[tokio::test]
async fn an_entry_like_no_model_or_like_itself_prices_nothing() {
    let kit = configured(&[
        entry("model = 'a'; like = 'gtp-5.5'"),
        entry("model = 'b'; like = 'c'"),
        entry("model = 'c'; like = 'b'"),
    ]);
    let warnings = notices(&kit).concat();
    assert!(warnings.contains("price of a (") && warnings.contains("\"gtp-5.5\""), "{warnings}");
    for model in ["a", "b"] {
        let error = kit.scope(Wire::new(Meter::new()).ask_at(CHAT, &ask(model))).await.unwrap_err();
        assert!(refusal(&error).to_string().contains("no price"), "{error}");
    }
}

#[tokio::test]
async fn a_name_counts_before_the_lists_and_a_wildcard_after_them() {
    let at = |keys: &str, dollars: u32| {
        entry(&format!("{keys}; input_per_million = '${dollars}'; output_per_million = '$0'"))
    };
    let kit = configured(&[
        at("model = '*'", 11),
        at("model = 'claude-*'", 12),
        at("model = 'gpt-4.1'", 13),
        at("model = 'gpt-4.1'; host = 'https://Gateway.test/v1'", 14),
        at("model = '*'; host = '*.own.test:8000'", 15),
    ]);
    let prices = [
        ("api.openai.com", "gpt-4o", "$2.50"),
        ("api.openai.com", "next-years", "$11"),
        ("api.openai.com", "claude-next", "$12"),
        ("api.openai.com", "gpt-4.1", "$13"),
        ("gateway.test", "gpt-4.1", "$14"),
        ("gateway.test", "gpt-4o", "$2.50"),
        // A host's own entry is surer than the price of the model's maker.
        ("a.own.test:8000", "gpt-4o", "$15"),
        ("a.own.test:8000", "gpt-4.1", "$13"),
        ("a.own.test:8001", "next-years", "$11"),
    ];
    assert_input_prices(&kit, &prices).await;
    // A deployment's name is in no list, and the model that answers is.
    let reply = json!({ "model": "gpt-4o", "usage": { "prompt_tokens": 1_000_000 } });
    assert_eq!(charged(&kit, OPENAI, &ask("deployment"), &reply).await, usd!("$2.50"));
}

#[tokio::test]
async fn entries_give_a_tier_long_context_and_each_kind_of_token_its_rate() {
    let kit = configured(&[
        entry(
            "model = 'x'; input_per_million = '$1'; output_per_million = '$2'; audio_input_per_million = '$30'; reasoning_per_million = '$5'; per_request = '$0.25'; per_web_search = '$0.50'",
        ),
        entry(
            "model = 'x'; above_input_tokens = 200_000; input_per_million = '$3'; output_per_million = '$4'",
        ),
        entry("model = 'x'; tier = 'fast'; input_per_million = '$7'; output_per_million = '$8'"),
    ]);
    assert_eq!(chat(&kit, CHAT, "x", [200_000, 100_000]).await, usd!("$0.65"));
    assert_eq!(chat(&kit, CHAT, "x", [300_000, 100_000]).await, usd!("$1.55"));
    let usage = json!({
        "prompt_tokens": 200_000, "prompt_tokens_details": { "audio_tokens": 100_000 }, "num_search_queries": 2,
        "completion_tokens": 200_000, "completion_tokens_details": { "reasoning_tokens": 100_000 },
    });
    assert_eq!(charged(&kit, CHAT, &ask("x"), &json!({ "usage": usage })).await, usd!("$5.05"));
    let priority = json!({ "service_tier": "priority", "usage": usage });
    assert_eq!(charged(&kit, CHAT, &ask("x"), &priority).await, usd!("$4.25"));
    assert_eq!(notices(&kit), [""; 0]);
}

#[test]
fn a_wrong_entry_is_refused_with_what_to_write() {
    for (keys, said) in [
        ("model = 'x'", "it needs `input_per_million`"),
        (
            "model = 'x'; per_image = '$1'; input_per_million = '$1'",
            "it needs `output_per_million`",
        ),
        ("model = 'x'; like = 'y'; tier = 'flex'", "an entry without `tier`"),
        ("model = 'x'; like = 'y'; tier = 'gold'", "price.tier: write \"flex\""),
        ("model = 'x'; like = 'y'; host = ''", "price.host: write a host's name"),
        ("model = 'x'; like = ''", "price.like: write a model's name"),
        ("model = 'x'; per_image = '$200,000'", "price.per_image: it is over the limit"),
        ("model = 'x'; per_imgae = '$1'", "the nearest is price.per_image"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let error = super::priced_kit::from_file(dir.path(), &entry(keys)).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[tokio::test]
async fn a_client_gives_the_price_that_the_meter_charges() -> Result<(), Error> {
    #[cycles(estimate = price.cost(1_000, 1_000), actual = price.cost_with_cache(300_000, 100_000, 0, 1_000))]
    async fn by_hand(price: &cycles_runtime::meter::ModelPrice) -> Result<(), Error> {
        Ok(())
    }
    let kit = TestKit::unlimited();
    kit.scope(async { by_hand(&Client::current()?.price("gpt-5.5")?).await }).await?;
    let usage = json!({ "prompt_tokens": 300_000, "completion_tokens": 1_000, "prompt_tokens_details": { "cached_tokens": 100_000 } });
    let asked = question_with(&json!({ "model": "gpt-5.5" }));
    let metered = charged(&kit, OPENAI, &asked, &json!({ "usage": usage })).await;
    assert_eq!((kit.committed()[0].amount, metered), (usd!("$2.145").into(), usd!("$2.145")));

    let client = kit.client();
    let cost_at = |host, model| client.price_at(host, model).map(|price| price.cost(100_000, 0));
    assert_eq!(cost_at("eu.api.openai.com", "gpt-5.5")?, usd!("$0.55"));
    assert_eq!(cost_at("https://api.groq.com/openai/v1", "openai/gpt-oss-120b")?, usd!("$0.015"));
    for unpriced in ["next-years", "tts-1"] {
        assert!(client.price(unpriced).unwrap_err().to_string().contains("[[price]]"));
    }
    let own =
        Client::builder().price("m", Price::per_million_tokens(usd!("$1"), usd!("$2"))).build()?;
    assert_eq!(own.price("M")?.cost(1, 1), Usd::from_microcents(300));
    Ok(())
}

#[tokio::test]
async fn a_given_rate_keeps_the_models_ratios_for_long_context_and_tiers() {
    let kit = configured(&[
        entry("model = 'marked-up'; like = 'gpt-5.5'; input_per_million = '$6'"),
        entry(
            "model = 'gpt-5.5'; tier = 'priority'; input_per_million = '$7'; output_per_million = '$1'",
        ),
        entry("model = 'new-*'; input_per_million = '$1'; output_per_million = '$1'"),
        entry(
            "model = '*'; above_input_tokens = 200_000; input_per_million = '$4'; output_per_million = '$4'",
        ),
        entry(
            "model = 'own'; host = 'api.openai.com'; input_per_million = '$1'; output_per_million = '$1'",
        ),
        entry(
            "model = 'own'; tier = 'priority'; input_per_million = '$3'; output_per_million = '$3'",
        ),
    ]);
    for (model, tier, input, dollars) in [
        ("marked-up", "default", 100_000, "$0.60"),
        ("marked-up", "default", 1_000_000, "$12"),
        ("marked-up", "flex", 100_000, "$0.30"),
        ("gpt-5.5", "priority", 100_000, "$0.70"),
        ("gpt-5.5", "default", 1_000_000, "$10"),
        ("new-one", "default", 1_000_000, "$4"),
        ("own", "priority", 1_000_000, "$3"),
    ] {
        let reply = json!({ "service_tier": tier, "usage": { "prompt_tokens": input } });
        assert_eq!(
            charged(&kit, OPENAI, &ask(model), &reply).await,
            dollars.parse().unwrap(),
            "{model} {tier}"
        );
    }
    assert_eq!(notices(&kit), [""; 0]);
}

#[tokio::test]
async fn a_tiers_entry_keeps_the_surcharge_for_long_context_and_is_held_only_if_it_is_dearer() {
    let rates = |dollars: u32| {
        format!("input_per_million = '${dollars}'; output_per_million = '${dollars}'")
    };
    let kit = configured(&[
        entry(&format!("model = 'x'; {}", rates(2))),
        entry(&format!("model = 'x'; above_input_tokens = 200_000; {}", rates(8))),
        entry(&format!("model = 'x'; tier = 'priority'; {}", rates(1))),
    ]);
    let reply = json!({ "service_tier": "priority", "usage": { "prompt_tokens": 1_000_000 } });
    assert_eq!(charged(&kit, OPENAI, &ask("x"), &reply).await, usd!("$4"));
    let plain_hold = last_hold(&kit);
    kit.scope(Wire::new(Meter::new().hard_limit()).ask_at(OPENAI, &ask("x"))).await.unwrap();
    assert_eq!(last_hold(&kit), plain_hold);
}

#[tokio::test]
async fn an_entry_with_only_a_fee_or_a_units_price_leaves_the_tokens_their_rates() {
    let kit = configured(&[
        entry("model = 'gpt-4o'; per_request = '$0.50'"),
        entry("model = 'gpt-4.1'; per_image = '$9'"),
        entry("model = 'flat'; per_request = '$0.50'"),
    ]);
    for (model, dollars) in [("gpt-4o", "$3"), ("gpt-4.1", "$2"), ("flat", "$0.50")] {
        assert_eq!(chat(&kit, OPENAI, model, [1_000_000, 0]).await, dollars.parse().unwrap());
    }
}
