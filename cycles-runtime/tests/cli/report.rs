//! `cycles report` and `cycles changes`.

use std::time::{Duration, UNIX_EPOCH};

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Metrics, Mode, Usd};
use serde_json::json;

use super::{Home, PLANS};

const DAY: Duration = Duration::from_secs(86_400);

/// A ledger with four days of calls, from 2026-11-02, and the same calls in shadow.
async fn used() -> Home {
    let home =
        Home::new(&format!("ledger.keep_history = '36500d'\n{}", PLANS.replace("$0.50", "$5")));
    for mode in [Mode::Shadow, Mode::Enforce] {
        let kit = TestKit::from_builder(
            home.builder().ledger_path(home.dir.path().join("ledger.db")).mode(mode),
        )
        .unwrap();
        for (day, user, model, cents, calls) in [
            (0, "ada@example.com", "gpt-4o", 30, 4),
            (0, "bob@example.com", "gpt-4o-mini", 1, 9),
            (1, "ada@example.com", "gpt-4o", 31, 9),
            (3, "cyd@example.com", "gpt-4o", 12, 6),
            (3, "ada@example.com", "gpt-4o-mini", 2, 7),
        ] {
            kit.set_time(UNIX_EPOCH + Duration::from_secs(1_793_613_600) + DAY * day);
            for _ in 0..calls * if mode == Mode::Shadow { 2 } else { 1 } {
                let guard = kit
                    .client()
                    .reserve(Usd::from_microcents(10_000_000))
                    .dimension("user", user)
                    .await
                    .unwrap();
                guard.call().set_metrics(
                    Metrics::new().model_version(model).tokens_input(100).tokens_output(10),
                );
                guard.commit(Usd::from_microcents(cents * 1_000_000)).await;
            }
        }
    }
    home
}

#[tokio::test]
async fn the_pages_in_the_docs_are_the_real_ones_and_fit_their_terminals() {
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reports.md"))
        .unwrap();
    let mut home = used().await;
    for width in [80, 40] {
        home = home.with(&[("COLUMNS", &width.to_string())]);
        for asked in [
            "--by dimensions.user,model",
            "--since 2026-11-02 --by day",
            "--shadow --by dimensions.user",
            "--by hour,model",
            "--where agent=none",
        ] {
            let (code, page) = home.run(&format!("report {asked}"));
            println!("{page}");
            assert!(code == 0 && page.lines().all(|line| line.len() <= width), "{page}");
            let is_quoted = docs.contains(&format!("$ cycles report {asked}\n{page}```"));
            assert!(
                is_quoted || width == 40 || !docs.contains(&format!("report {asked}\n")),
                "{page}"
            );
        }
    }
    assert_eq!(docs.matches("$ cycles report").count(), 3);
}

#[tokio::test]
async fn json_and_csv_give_numbers_for_a_range_in_a_zone() {
    let home = used().await;
    let rows = home.json("report --since 2026-11-03 --until 2026-11-05 --by model,app --filter dimensions.user=ada@example.com --json");
    assert_eq!(rows[0]["by"], json!({ "model": "gpt-4o", "app": null }));
    let figures = |row: &serde_json::Value| {
        ["unit", "amount", "calls", "tokens_input", "tokens_output"].map(|key| row[key].to_string())
    };
    assert_eq!(
        [figures(&rows[0]), figures(&rows[1])],
        [
            ["\"USD_MICROCENTS\"", "279000000", "9", "900", "90"],
            ["\"USD_MICROCENTS\"", "14000000", "7", "700", "70"]
        ]
    );
    let csv = home.run("report --by day --until 2026-11-01 --timezone Pacific/Pago_Pago --csv").1;
    assert_eq!(
        csv.lines().nth(1),
        Some(
            "\"2026-11-01\",\"USD_MICROCENTS\",129000000,13,1300,130,129000000,130000000,129000000,4,0,0,0,0,0,0"
        )
    );
    for (wrong, said) in [
        ("--since 01/02/2026", "year first"),
        ("--by user", "dimensions.user"),
        ("--timezone Paris", "Europe/Paris"),
    ] {
        let (code, printed) = home.run(&format!("report {wrong}"));
        assert!(code == 1 && printed.contains(said), "{printed}");
    }
    assert!(
        Home::new(&PLANS.replace("ledger.path", "#"))
            .run("report")
            .1
            .contains("only a ledger in a file")
    );
}

#[tokio::test]
async fn users_text_stays_text_in_a_terminal_and_a_spreadsheet() {
    let home = Home::new(PLANS).with(&[("COLUMNS", "40")]);
    let (client, hostile) = (
        home.builder().build().unwrap(),
        ["=cmd|' /C calc'!A0", "a\u{1b}[2J\u{9b}\n\"b\",c", &"漢".repeat(60)],
    );
    for (spent, name) in (1..).zip(hostile) {
        client
            .reserve(Amount::tokens(1))
            .agent("ada")
            .action_name(name)
            .await
            .unwrap()
            .commit(4 - spent)
            .await;
    }
    let csv = home.run("report --since 1h --by action_name --csv").1;
    assert!(
        csv.contains("\n\"'=cmd|' /C calc'!A0\",")
            && csv.contains(r#""a\u{1b}[2J\u{9b}\n""b"",c","#),
        "{csv}"
    );
    assert_eq!(home.json("report --by action_name --json")[1]["by"]["action_name"], hostile[1]);
    assert!(home.run("report --by action_name").1.contains(&format!("\n{}...\n", "漢".repeat(18))));
}

#[test]
fn changes_lists_credits_limits_and_resets() {
    let (home, began) = (Home::new(PLANS), jiff::Timestamp::now().as_millisecond());
    for change in [
        "credit free ada $5 --key in-1",
        "limit free ada $20",
        "limit free ada --clear",
        "reset free ada",
    ] {
        assert_eq!(home.run(change).0, 0);
    }
    let time: jiff::Timestamp =
        home.json("changes --json")[0]["time"].as_str().unwrap().parse().unwrap();
    assert!((began..=jiff::Timestamp::now().as_millisecond()).contains(&time.as_millisecond()));
    let page = home.run("changes --since 1h").1;
    let said: Vec<&str> =
        page.lines().map(|line| line.split_once("ada (free): ").unwrap().1).collect();
    assert_eq!(said, ["credit of $5.00, key in-1", "limit of $20.00", "limit cleared", "reset"]);
    assert_eq!(
        (&home.json("changes --json")[0]["amount"], home.json("report --json")),
        (&json!(500_000_000), json!([]))
    );
}
