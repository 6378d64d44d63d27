//! The commands for billing: the feed, refunds, credit, anchors, freezes, erasure and `--watch`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use cycles_runtime::{Client, ErrorKind, Metrics, Usd, usd};
use serde_json::Value;

use super::{CYCLES, Home, PLANS};

const ADA: &str = "ada@example.com";

fn monthly() -> Home {
    Home::new(&PLANS.replace("limit = '$0.50'", "limit = '$0.50'\nperiod = 'month'"))
}

async fn spend(client: &Client, user: &str, amount: Usd) {
    client.reserve(amount).dimension("user", user).await.unwrap().commit(amount).await;
}

impl Home {
    fn said(&self, arguments: &str) -> String {
        let (code, said) = self.run(arguments);
        assert_eq!(code, 0, "{arguments}: {said}");
        said
    }

    fn feed(&self, options: &str) -> Vec<Value> {
        let said = self.said(format!("feed {options}").trim());
        said.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A command that goes on until this is dropped.
struct Following(Child);

impl Following {
    fn start(home: &Home, arguments: &str) -> (Self, impl Iterator<Item = String> + use<>) {
        let mut child =
            home.command(CYCLES).args(arguments.split(' ')).stdout(Stdio::piped()).spawn().unwrap();
        // So many lines end a test whose text never comes.
        let lines =
            BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap).take(20_000);
        (Self(child), lines)
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[tokio::test]
async fn an_account_is_billed_refunded_frozen_and_erased() {
    let home = monthly();
    assert!(home.feed("").is_empty() && home.files().len() == 1);
    let client = home.builder().build().unwrap();
    assert!(
        home.said(&format!("anchor free {ADA} 2026-11-17T10:00:00Z")).ends_with("-17T10:00:00Z\n")
    );
    home.said(&format!("credit free {ADA} $5 --key invoice"));
    assert!(
        home.said(&format!("credit free {ADA} $1 --key promo --until 30d")).contains("$6.50 left")
    );
    assert!(home.said(&format!("status free {ADA}")).contains("credit_expires: $1.00 at"));
    spend(&client, ADA, usd!("$2")).await;

    let lines = home.feed("");
    assert_eq!(
        lines.iter().map(|line| &line["type"]).collect::<Vec<_>>(),
        ["change", "change", "change", "charge"]
    );
    let refund = format!("refund {}", lines[3]["id"].as_str().unwrap());
    assert_eq!(home.said(&refund), "Refunded $2.00.\n");
    assert!(home.said(&refund).contains("refunded before"));
    assert!(home.said("report").contains("Refunds of $2.00 are left out."));
    let rest = home.feed(&format!("--after {}", lines[3]["cursor"].as_str().unwrap()));
    assert_eq!((rest.len(), &rest[0]["charge_id"]), (1, &lines[3]["id"]));

    let user = format!("dimensions.user={ADA}");
    assert!(home.said(&format!("freeze {user}")).contains("is now frozen"));
    let refused = client.reserve(usd!("$0")).dimension("user", ADA).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::BudgetFrozen);
    assert!(home.said(&format!("unfreeze {user}")).contains("is no longer frozen"));
    let (code, said) = home.run(&format!("erase {user}"));
    assert!(code == 1 && said.contains("$6.00 of credit"), "{said}");
    for key in ["invoice", "promo"] {
        home.said(&format!("revoke free {ADA} --key {key}"));
    }
    let changes = home.said("changes");
    for words in [
        "anchor at 2026-11-17 10:00",
        "credit of $1.00 until",
        "credit of $5.00 revoked, key invoice",
        ".com\": freeze",
    ] {
        assert!(changes.contains(words), "{words} in {changes}");
    }
    assert!(home.said(&format!("erase {user}")).starts_with("Erased."));
    assert!(home.said(&format!("erase {user}")).contains("nothing was erased"));
    for command in ["feed", "changes", "status", "report --by dimensions.user"] {
        assert!(!home.said(command).contains(ADA), "{command}");
    }
}

#[tokio::test]
async fn a_mistake_exits_with_an_error_that_says_what_to_write() {
    let home = monthly();
    spend(&home.builder().build().unwrap(), "\u{1b}[2J\u{202e}", usd!("$0.10")).await;
    assert_eq!(home.feed("")[0]["keys"]["dimensions.user"], "\u{1b}[2J\u{202e}");
    for (command, words) in [
        ("freeze ada", "write KEY=VALUE"),
        ("freeze user=ada", "the nearest is \"dimensions.user\""),
        ("refund nothing", "there is no charge \"nothing\""),
        ("revoke free ada --key none", "no credit of this account has the key"),
        ("anchor free ada 17/11/2026", "year first"),
        ("anchor agents ada 2026-11-17", "has no period"),
        ("credit free ada $1 --key k --until 2020-01-01", "has passed"),
        ("feed --after 12", "not a cursor"),
        ("report --watch --json", "cannot be used with"),
        ("status --watch=0s", "at least 100ms"),
    ] {
        let (code, said) = home.run(command);
        assert!(code != 0 && said.contains(words), "{command}: {said}");
    }
    let in_memory = Home::new(&PLANS.replace("ledger.path", "#"));
    for command in ["feed", "freeze agent=a", "erase agent=a", "refund x", "upgrade"] {
        assert!(
            in_memory.run(command).1.contains("only a ledger in a file or a database"),
            "{command}"
        );
    }
}

#[tokio::test]
async fn follow_and_watch_show_what_is_spent_after_they_start() {
    for (command, first, then) in [
        ("feed --follow", "\"amount\":10000000", "\"amount\":25000000"),
        ("report --watch=100ms --since 5m", "$0.1000", "$0.3500"),
        ("status --line --watch=100ms", "left: $0.40", "left: $0.15"),
    ] {
        let home = Home::new(PLANS);
        let client = home.builder().build().unwrap();
        spend(&client, ADA, usd!("$0.10")).await;
        let (_command, mut lines) = Following::start(&home, command);
        assert!(lines.any(|line| line.contains(first)), "{command}");
        spend(&client, ADA, usd!("$0.25")).await;
        assert!(lines.any(|line| line.contains(then)), "{command}");
    }
}

#[tokio::test]
async fn a_report_shows_small_amounts_exactly_and_explains_the_cost() {
    let home = Home::new(&PLANS.replace("$0.50", "$50"));
    let client = home.builder().build().unwrap();
    spend(&client, "large", usd!("$12.50")).await;
    let guard = client.reserve(usd!("$0.000123")).dimension("user", "small").await.unwrap();
    guard.call().set_metrics(Metrics::new().tokens_input(900).custom("cache_read_tokens", 800));
    guard.call().set_metadata("actual_source", "estimate");
    guard.commit(usd!("$0.000123")).await;
    let page = home.said("report --by dimensions.user").replace('\n', " ");
    for words in [
        " $12.500000 ",
        " $0.000123 ",
        "800 were read from a cache",
        "$0.000123, in 1 of the calls, was estimated",
    ] {
        assert!(page.contains(words), "{words} in {page}");
    }
    assert!(home.said("report --csv").ends_with(",800,0,1,12300,0\n"));
}

#[test]
fn reading_a_file_of_format_2_leaves_it_so_and_its_cursors_outlast_the_upgrade() {
    let home = Home::new(&format!("ledger.keep_history = '36500d'\n{PLANS}"));
    let path = home.dir.path().join("ledger.db");
    let fixture =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/ledger-format-2-in-use.db");
    std::fs::copy(fixture, &path).unwrap();
    let before = home.feed("");
    assert_eq!((before.len(), home.said("changes").lines().count()), (4, 2));
    assert_eq!(home.json("report --json")[0]["amount"], 37);
    assert_eq!(std::fs::read(&path).unwrap(), std::fs::read(fixture).unwrap());

    home.said("freeze agent=a");
    assert_eq!(home.feed("")[..4], before);
    assert_eq!(home.feed(&format!("--after {}", before[3]["cursor"].as_str().unwrap())).len(), 1);
    assert!(
        home.said("check").contains("No problems")
            && home.said("backup copy.db").contains("Backed up")
    );
}
