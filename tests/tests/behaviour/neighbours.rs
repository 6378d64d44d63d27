//! What a program meets at the edges: causes of errors, parsing, bad files and other SDKs.

use std::error::Error as _;
use std::panic::{RefUnwindSafe, UnwindSafe};

use cycles_runtime::protocol::CommitRequest;
use cycles_runtime::testing::Operation::Reserve;
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, ClientBuilder, Error, ErrorKind, Metrics, Mode, Period, Unit};
use cycles_tests::{Inspect, Served, builder_with, spend, tokens};
use serde_json::Value;

fn has_cause<T: std::error::Error + 'static>(
    error: &(impl std::error::Error + Send + Sync + UnwindSafe + RefUnwindSafe),
) -> bool {
    std::iter::successors(error.source(), |cause| (*cause).source())
        .any(<dyn std::error::Error>::is::<T>)
}

#[tokio::test]
async fn an_error_keeps_what_caused_it() {
    let served = Served::new(10);
    let client = served.client();
    assert!(client.scope(spend(11, 0)).await.unwrap_err().source().is_none());

    served.kit.intercept(|_| Some(Fault::reply(200, &[], "<html>")));
    assert!(has_cause::<serde_json::Error>(&client.scope(spend(1, 1)).await.unwrap_err().clone()));

    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let nobody = served.server.client_builder().base_url(format!("http://127.0.0.1:{port}"));
    let database =
        builder_with(&[tokens(1)]).ledger_url(format!("postgres://app@127.0.0.1:{port}/app"));
    for builder in [nobody, database.journal_enabled(false)] {
        let error = builder.build().unwrap().scope(spend(1, 1)).await.unwrap_err();
        assert!(has_cause::<std::io::Error>(&error), "{error}");
    }
    let in_a_folder = builder_with(&[tokens(1)]).ledger_path(served.dir.path()).build();
    assert!(in_a_folder.unwrap_err().source().is_some());
}

#[test]
fn units_modes_and_periods_parse_as_people_write_them() {
    for unit in [Unit::UsdMicrocents, Unit::Tokens, Unit::Credits, Unit::RiskPoints] {
        assert_eq!(unit.to_string().parse::<Unit>().unwrap(), unit);
    }
    assert_eq!(" Risk points".parse::<Unit>().unwrap(), Unit::RiskPoints);
    assert_eq!("Shadow\n".parse::<Mode>().unwrap(), Mode::Shadow);
    assert_eq!("DAY".parse::<Period>().unwrap(), Period::Day);
    let says = |error: Error, words| assert!(error.to_string().contains(words), "{error}");
    says("UNKNOWN".parse::<Unit>().unwrap_err(), "\"tokens\"");
    says("off".parse::<Mode>().unwrap_err(), "\"enforce\"");
    says("year".parse::<Period>().unwrap_err(), "\"month\"");
}

#[tokio::test]
async fn the_ledger_refuses_what_a_server_would() {
    let kit = TestKit::unlimited();
    let ask = || kit.client().reserve(Amount::tokens(1));
    for (asked, words) in [
        (ask().action_kind(""), "`action_kind` is empty"),
        (ask().action_name(" \t"), "`action_name` is blank"),
        (ask().action_kind("🙂".repeat(33)), "66 UTF-16 units"),
        (ask().dimension("user", "🙂".repeat(129)), "258 UTF-16 units"),
    ] {
        let error = asked.await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidRequest && error.to_string().contains(words),
            "{error}"
        );
    }
    let guard = ask().action_kind("🙂".repeat(32)).action_name("é".repeat(256)).await.unwrap();
    let mut commit = CommitRequest::new(Amount::tokens(1));
    commit.metrics = Some(Metrics::new().tokens_input(1_u64 << 31));
    let refused = kit
        .client()
        .api()
        .commit_reservation(guard.call().id().unwrap(), &commit)
        .await
        .unwrap_err();
    assert!(refused.to_string().contains("tokens_input"), "{refused}");
}

#[tokio::test]
async fn an_unlimited_kit_serves_numbers_that_javascript_can_read() {
    let served = Served::of(TestKit::unlimited());
    served.client().scope(spend(10, 7)).await.unwrap();
    let url = format!("{}/v1/balances?tenant=test", served.server.url());
    let listed =
        reqwest::Client::new().get(url).header("x-cycles-api-key", "key").send().await.unwrap();
    let listed: Value = serde_json::from_str(&listed.text().await.unwrap()).unwrap();
    let reserved = served.kit.sent(Reserve)[0].reply.clone().unwrap().1;
    for (reply, used) in [(reserved, 10), (listed, 7)] {
        let balance = reply["balances"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["remaining"]["unit"] == "TOKENS");
        let amount = |field| balance.unwrap()[field]["amount"].as_i64().unwrap();
        assert_eq!([amount("allocated"), amount("remaining") + used], [(1 << 53) - 1; 2]);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_journal_folder_that_others_could_read_is_made_private() {
    use std::os::unix::fs::PermissionsExt;
    let journal = crate::journal::Planted::new();
    let base = journal.served.dir.path();
    std::fs::create_dir_all(&journal.folder).unwrap();
    for folder in [base, &journal.folder] {
        std::fs::set_permissions(folder, PermissionsExt::from_mode(0o755)).unwrap();
    }
    journal.served.journaled().build().unwrap().scope(spend(1, 1)).await.unwrap();
    let modes =
        [base, &journal.folder].map(|it| it.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o755, 0o700]);
}

#[test]
fn a_file_of_nothing_but_mistakes_gets_a_short_message() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mistakes: [fn(usize) -> String; 4] = [
        |_| "x\n".into(),
        |n| format!("key_{n} = 1\n"),
        |_| "[[budget]]\ntimezone = 'Nowhere'\n".into(),
        |n| format!("{}{n}_api_key = 1\n", "k".repeat(if n < 5 { 50_000 } else { 1 })),
    ];
    for mistake in mistakes {
        std::fs::write(&file, (0..40_000).map(mistake).collect::<String>()).unwrap();
        let message = ClientBuilder::from_file(file.path()).unwrap_err().to_string();
        assert!(message.starts_with("the configuration has at least 20 problems"));
        assert_eq!((message.lines().count(), message.len() < 10_000), (21, true));
    }
}
