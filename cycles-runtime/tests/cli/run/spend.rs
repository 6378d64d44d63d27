//! What a run counts, where it stops, and what it says of that.

use std::time::Duration;

use cycles_runtime::{Usd, usd};
use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::stub::{PRICES, Stub};
use super::{Ended, Running, ask, cycles_run, home, http, post, question};
use crate::CYCLES;

const EACH_USER: &str = "tenant = 'acme'\nledger.path = 'ledger.db'\n\
    [[budget]]\nname = 'user'\nscope = 'tenant:acme'\nper = 'dimensions.user'\nlimit = '$0.10'\n";

/// How many replies come before the first refusal.
async fn drain(url: &str, model: &str) -> usize {
    for replies in 0..100 {
        match ask(url, model).await {
            200 => {}
            400 => return replies,
            status => panic!("{status}"),
        }
    }
    panic!("nothing stopped it");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_file_it_stops_at_its_limit_and_tells_what_each_model_spent() {
    let stub = Stub::start().await;
    let home = home(&stub, None);
    let (running, url) = Running::lending(&home, &["--limit", "$0.02"]);
    assert_eq!(ask(&url, "gpt-4o-mini").await, 200);
    assert_eq!(drain(&url, "gpt-4o").await, 4);
    let ended = running.end();
    ended.assert_told(&[
        "cycles: spent $0.020909 of $0.02 in 5 requests\n",
        "\n  gpt-4o       $0.0206    4 requests, 400 tokens in, 1,960 out\n",
        "\n  gpt-4o-mini  $0.000309  1 request, 100 tokens in, 490 out\n",
        "cycles: a limit stopped 1 request: the run is at its ceiling",
    ]);
    assert!(ended.status.success() && ended.stdout.is_empty() && !ended.stderr.contains("secret"));
    assert!(home.files().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hard_limit_holds_with_64_callers() {
    let stub = Stub::start().await;
    let home = home(&stub, Some(PRICES));
    let (running, url) = Running::lending(&home, &["--limit", "$1", "--hard"]);
    join_all((0..64).map(|_| drain(&url, "stub"))).await;
    let billed = stub.billed();
    assert!(usd!("$0.98") <= billed && billed <= usd!("$1"), "{billed}");
    running
        .end()
        .assert_told(&[&format!("spent {billed} of $1.00"), "a limit stopped 64 requests"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_in_tokens_counts_tokens() {
    let stub = Stub::start().await;
    let home = home(&stub, None);
    let (running, url) = Running::lending(&home, &["--limit", "1000 tokens"]);
    assert_eq!(drain(&url, "stub").await, 2);
    running.end().assert_told(&["spent 1180 tokens of 1000 tokens in 2 requests"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_counts_on_the_budgets_of_the_file_from_one_run_to_the_next() {
    let stub = Stub::start().await;
    let home = home(&stub, Some(&format!("{EACH_USER}{PRICES}")));
    for (options, replies, stopped_by) in [
        (&["--as", "dimensions.user=ada", "--limit", "$0.05"][..], 1, "the run is at its ceiling"),
        (&["--as", "dimensions.user=ada", "--limit", "$5"], 1, "the budget \"user\""),
        (&["--as", "dimensions.user=bob", "--as", "agent=a b"], 2, "the budget \"user\""),
    ] {
        let (running, url) = Running::lending(&home, options);
        assert_eq!(drain(&url, "stub").await, replies);
        running.end().assert_told(&[&format!("a limit stopped 1 request: {stopped_by}")]);
    }
    let report = home.json("report --by dimensions.user --json");
    let amounts = report.as_array().unwrap().iter().map(|row| row["amount"].as_u64());
    assert_eq!(amounts.sum::<Option<u64>>().map(Usd::from_microcents), Some(stub.billed()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_in_tokens_and_a_budget_in_dollars_both_hold() {
    let stub = Stub::start().await;
    for (limit, replies) in [("500 tokens", 1), ("9000 tokens", 2)] {
        let home = home(&stub, Some(&format!("{EACH_USER}{PRICES}")));
        let (running, url) =
            Running::lending(&home, &["--as", "dimensions.user=ada", "--limit", limit]);
        assert_eq!(drain(&url, "stub").await, replies);
        running.end();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_inside_another_keeps_its_limit_and_counts_once_on_their_budgets() {
    let stub = Stub::start().await;
    let home = home(&stub, Some(&format!("{EACH_USER}{PRICES}")));
    let ada = ["--as", "dimensions.user=ada"];
    let inner = ["--", CYCLES, "run", "--", CYCLES, "run", "--limit", "$0.05"];
    let (running, url) = Running::lending(&home, &[&ada[..], &inner].concat());
    assert_eq!(drain(&url, "stub").await, 1);
    let ended = running.end();
    assert!(
        ended.stderr.matches("spent $0.05").count() == 3 && !ended.stderr.contains("warning"),
        "{}",
        ended.stderr
    );
    assert_eq!(home.json("report --json")[0]["amount"], stub.billed().microcents());

    let other_payer =
        Ended::of(cycles_run(&home, &ada, &[CYCLES, "run", "--as", "agent=a", "true"]));
    other_payer.assert_told(&["give --as to that one"]);
    assert!(
        Ended::of(cycles_run(&home, &ada, &[CYCLES, "check"])).stdout.contains("charged twice")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn it_tells_of_an_upstream_that_failed() {
    let stub = Stub::start().await;
    let home =
        home(&stub, Some(PRICES)).with(&[("OPENAI_BASE_URL", &stub.url.replace("http", "https"))]);
    let (running, url) = Running::lending(&home, &[]);
    assert_eq!(ask(&url, "stub").await, 502);
    running.end().assert_told(&["spent $0.00 ", "the upstream failed 1 request"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_gets_the_stream_that_it_would_get_without_cycles() {
    let stub = Stub::start().await;
    let home = home(&stub, Some(PRICES));
    let (running, url) = Running::lending(&home, &[]);
    for options in
        [json!(null), json!({ "include_usage": false }), json!({ "include_usage": true })]
    {
        let request = json!({ "model": "stub", "stream": true, "stream_options": options });
        let direct = post(&stub.url, &request).await.text().await.unwrap();
        assert_eq!(post(&url, &request).await.text().await.unwrap(), direct);
    }
    running.end().assert_told(&["spent $0.15 in 3 requests", "3 requests, 300 tokens in"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_model_with_no_price_is_charged_a_high_rate_with_one_warning() {
    let stub = Stub::start().await;
    let home = home(&stub, None);
    for options in [&[][..], &["--hard", "--limit", "$5"]] {
        let (running, url) = Running::lending(&home, options);
        assert_eq!([ask(&url, "new\u{1b}[2J").await, ask(&url, "new\u{1b}[2J").await], [200; 2]);
        let ended = running.end();
        let warning =
            "charges a high rate of $15.00 for a million tokens of input and $75.00 for output";
        assert_eq!(ended.stderr.matches(warning).count(), 1, "{}", ended.stderr);
        ended.assert_told(&[
            "\n    [[price]]\n",
            "spent $0.0765",
            "2 requests (2 estimated)",
            "no limit stopped anything",
        ]);
        assert!(!ended.stderr.contains('\u{1b}'));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_files_own_price_for_any_model_comes_before_the_high_rate() {
    let stub = Stub::start().await;
    let home = home(&stub, Some(&PRICES.replace("'stub'", "'*'")));
    let (running, url) = Running::lending(&home, &[]);
    ask(&url, "new").await;
    let ended = running.end();
    ended.assert_told(&["spent $0.05 in 1 request"]);
    assert!(!ended.stderr.contains("high rate"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_is_still_open_when_the_program_ends_is_charged() {
    let stub = Stub::start().await;
    for (flush_timeout, most_signals) in [("100ms", 0), ("1h", 3_000)] {
        let config = format!("retry.flush_timeout = '{flush_timeout}'\n{EACH_USER}{PRICES}");
        let home = home(&stub, Some(&config));
        let (mut running, url) = Running::lending(&home, &["--as", "dimensions.user=ada"]);
        let mut request = question("stub");
        (request["stream"], request["messages"][0]["content"]) = (json!(true), json!("stall"));
        let mut left_open = post(&url, &request).await;
        left_open.chunk().await.unwrap();

        for _ in 0..most_signals {
            if running.child.try_wait().unwrap().is_some() {
                break;
            }
            kill_process(Pid::from_child(&running.child), Signal::TERM).unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let ended = running.end();
        let charged =
            Usd::from_microcents(home.json("report --json")[0]["amount"].as_u64().unwrap());
        assert!(charged > usd!("$0"));
        ended.assert_told(&[&format!("spent {charged} in 1 request"), "(1 estimated)"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_model_request_it_gives_the_likely_cause() {
    let stub = Stub::start().await;
    let home = home(&stub, None);
    for (header, cause) in [
        (None, "likely ignores the variables"),
        (Some("accept"), "The proxy forwarded 1 request"),
        (
            Some("upgrade"),
            "The proxy rejected 1 request: the Cycles proxy cannot meter a WebSocket",
        ),
        (
            Some("origin"),
            "The proxy rejected 1 request: the Cycles proxy rejects requests that have an Origin",
        ),
    ] {
        let (running, url) = Running::lending(&home, &["--limit", "$1"]);
        if let Some(header) = header {
            http().get(format!("{url}/models")).header(header, "websocket").send().await.unwrap();
        }
        running.end().assert_told(&["cycles: no model request", cause]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_cannot_be_sent_is_told_apart_from_a_limit() {
    let stub = Stub::start().await;
    let home = home(&stub, Some(EACH_USER));
    let (running, url) = Running::lending(&home, &[]);
    assert_eq!(ask(&url, "gpt-4o").await, 400);
    running.end().assert_told(&[
        "no limit stopped anything",
        "could not send 1 request: no budget covers",
        "set that with --as",
    ]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_option_or_a_setting_with_no_effect_gets_a_warning() {
    let stub = Stub::start().await;
    let in_tokens = format!("{EACH_USER}[[budget]]\nscope = 'tenant:acme'\nlimit = '9 tokens'");
    for (config, options, warning) in [
        ("", &["--hard"][..], "--hard is not in force"),
        ("", &["--as", "agent=a"], "--as is not in force"),
        ("mode = 'shadow'", &["--limit", "$1"], "--limit is not in force"),
        ("ledger.path = 'ledger.db'", &[], "ledger.path (cycles.toml:1) is not in force"),
        (&in_tokens, &[], "the budget of 9 tokens for tenant:acme (cycles.toml:8) is not in force"),
    ] {
        let ended = Ended::of(cycles_run(&home(&stub, Some(config)), options, &["true"]));
        ended.assert_told(&[&format!("cycles: warning: {warning}")]);
        assert_eq!(ended.stderr.matches("warning").count(), 1, "{}", ended.stderr);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mistake_is_named_and_the_program_does_not_run() {
    let stub = Stub::start().await;
    let in_tokens = EACH_USER.replace("$0.10", "9 tokens");
    let nobody = EACH_USER.replace("tenant = 'acme'", "");
    for (config, options, status, cause) in [
        ("", &["--limit", "5"][..], 2, "single quotes"),
        // What a shell leaves of `--limit $5`.
        ("", &["--limit"], 2, "single quotes"),
        ("", &["--limit", "5 credits"], 2, "dollars or tokens"),
        ("", &["--as", "ada"], 2, "dimensions.user=ada"),
        ("", &["--as", "user=ada"], 2, "\"dimensions.user\""),
        ("limt = 1", &[], 125, "cycles.toml:1"),
        (EACH_USER, &["--limit", "9 tokens", "--hard"], 125, "give --limit in dollars"),
        (&in_tokens, &["--limit", "$1"], 125, "counted in dollars, but no budget uses that unit"),
        (&nobody, &[], 125, "--as tenant=acme"),
    ] {
        let ended = Ended::of(cycles_run(&home(&stub, Some(config)), options, &["echo", "ran"]));
        ended.assert_told(&[cause]);
        assert_eq!((ended.status.code(), &*ended.stdout), (Some(status), ""));
    }
}
