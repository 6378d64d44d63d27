//! Budgets as they are written in the file, and through serde.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, ClientBuilder, Error, Period, Price, Usd, usd};
use serde_json::json;

fn read(budget: &str) -> Result<TestKit, Error> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("cycles.toml");
    std::fs::write(
        &path,
        format!(
            "tenant = 'test'\n[[budget]]\nscope = 'tenant:test'\nlimit = '10 tokens'\n{budget}"
        ),
    )
    .unwrap();
    TestKit::from_builder(ClientBuilder::from_file(path)?)
}

#[tokio::test]
async fn each_way_of_writing_the_keys_gives_the_same_budget() {
    for keys in [
        "per = 'dimensions.user'\nwhen = { 'dimensions.plan' = 'free' }\nwarn_at = '80%'",
        "per = ['Dimensions.user']\nwhen = { dimensions.plan = ['free', 'trial'] }\nwarn_at = [80, '100 %']",
        "per = ' dimensions.user '\nwarn_at = 80\n[budget.when]\ndimensions.plan = 'free'",
    ] {
        let kit = read(&format!("name = 'free'\nperiod = 'Day'\ntimezone = 'Asia/Tokyo'\n{keys}"))
            .unwrap();
        let call = |plan| {
            kit.client().reserve(Amount::tokens(8)).dimension("user", "ada").dimension("plan", plan)
        };
        call("free").await.unwrap().commit(8).await;
        assert!(call("free").await.unwrap_err().to_string().ends_with("T15:00:00Z"), "{keys}");
        assert!(!call("pro").await.unwrap_err().is_ceiling());
        assert_eq!(kit.occurrences().iter().filter(|it| it.to_string().contains("80%")).count(), 1);
    }
}

#[test]
fn a_misspelt_key_zone_or_percentage_is_refused_with_its_line() {
    for (line, said) in [
        (
            "per = 'user'",
            ":5: budget.per: \"user\" is not a key of a call; the nearest is \"dimensions.user\"",
        ),
        ("per = ['agent', 'agnet']", "the nearest is \"agent\""),
        ("per = 'dimension.user'", "the nearest is \"dimensions.user\""),
        ("per = 'agent, app'", "write several keys as a list"),
        ("per = []", ":5: budget.per: the list is empty"),
        ("[budget.when]\nplan = 'free'", ":6: budget.when: \"plan\" is not a key"),
        ("when = 'free'", ":5: budget.when: write a table"),
        ("when = { tenant = 'other' }", "no call in its scope can have the `tenant`"),
        (
            "timezone = 'Asia/Tokio'",
            ":5: budget.timezone: \"Asia/Tokio\" is not an IANA time zone; the nearest is \"Asia/Tokyo\"",
        ),
        ("timezone = 'New York'", "the nearest is \"America/New_York\""),
        ("time_zone = 'UTC'", "the nearest is budget.timezone"),
        ("warn_at = 0.8", ":5: budget.warn_at: cannot read \"0.8\": write a whole percentage"),
        ("warn_at = ['50%', '180%']", "from 1 to 100"),
        ("name = ' '", ":5: budget.name: `name` is empty"),
        ("name = 'a'\n[[budget]]\nname = 'a'\nscope = 'app:b'\nlimit = '$1'", "is named \"a\" too"),
    ] {
        let error = read(line).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
    let notice = read("timezone = 'Asia/Tokyo'").unwrap().occurrences()[0].to_string();
    assert!(notice.ends_with("has a timezone that is not in force: it has no period"), "{notice}");
}

#[test]
fn budgets_and_prices_are_read_back_and_go_through_serde_as_they_are_written() {
    let budget = Budget::new("tenant:acme", usd!("$0.50"))
        .name("free")
        .per("dimensions.user")
        .when("dimensions.plan", "free");
    let budget =
        budget.period(Period::Day).timezone("Asia/Tokyo").warn_at(80).overdraft_limit(usd!("$1"));
    let written = json!({ "name": "free", "scope": "tenant:acme", "per": "dimensions.user", "when": { "dimensions.plan": "free" },
        "limit": "$0.50", "overdraft_limit": "$1", "period": "day", "timezone": "Asia/Tokyo", "warn_at": "80%" });
    for json in [written, json!(budget)] {
        assert_eq!(serde_json::from_value::<Budget>(json).unwrap(), budget);
    }
    assert_eq!(
        (budget.get_name(), budget.get_limit(), budget.get_period()),
        (Some("free"), usd!("$0.50").into(), "DAY".parse().ok())
    );
    assert!(
        serde_json::from_value::<Budget>(
            json!({ "scope": "tenant:a", "limit": "$1", "perod": "day" })
        )
        .is_err()
    );

    let price = Price::per_million_tokens(usd!("$2.50"), usd!("$0.00000001"));
    assert_eq!(
        json!(price),
        json!({ "input_per_million": "$2.50", "output_per_million": "$0.00000001" })
    );
    assert_eq!(
        serde_json::from_value::<Price>(json!(price)).unwrap().input_per_million(),
        usd!("$2.50")
    );
    assert!(serde_json::from_value::<Usd>(json!(2.5)).is_err());
}
