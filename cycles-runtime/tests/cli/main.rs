//! The built `cycles` binary, run as a process.

mod accounts;
mod database;
mod prices;
mod report;
#[cfg(unix)]
mod run;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use cycles_runtime::testing::{Fault, Operation, TestKit};
use cycles_runtime::{Amount, ClientBuilder, Error, usd};
use serde_json::Value;

const CYCLES: &str = env!("CARGO_BIN_EXE_cycles");
const LEDGER: &str = "tenant = 'acme'\nledger.path = 'ledger.db'\nrun.max_steps = 4\n\
    [[budget]]\nscope = 'tenant:acme/agent:*'\nlimit = '100 tokens'\n\
    [[budget]]\nscope = 'tenant:acme'\nlimit = '$1'\n";

struct Home {
    dir: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

impl Home {
    fn new(file: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("cycles.toml"), file).unwrap();
        Self { dir, variables: Vec::new() }
    }

    fn with(mut self, variables: &[(&str, &str)]) -> Self {
        self.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        self
    }

    /// It runs in this folder, with no variable of the test's own.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.dir.path()).env("USERPROFILE", self.dir.path());
        command.envs(self.variables.clone()).current_dir(self.dir.path());
        command
    }

    /// Gives the exit status and all that it printed.
    fn run(&self, arguments: &str) -> (i32, String) {
        let output = self.command(CYCLES).args(arguments.split(' ')).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !printed.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')),
            "{printed:?}"
        );
        (output.status.code().unwrap(), printed)
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(arguments).1).unwrap()
    }

    fn files(&self) -> Vec<PathBuf> {
        std::fs::read_dir(self.dir.path()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn builder(&self) -> ClientBuilder {
        ClientBuilder::from_file(self.dir.path().join("cycles.toml")).unwrap()
    }
}

#[test]
fn status_and_check_are_complete_before_the_first_call_and_create_no_file() {
    let home = Home::new(LEDGER);
    let (code, page) = home.run("status");
    for row in [
        "Authority: embedded ledger in ledger.db",
        "    left: $1.00",
        "    limit: 100 tokens each",
        "Calls in flight: not known: only the running program can tell",
        "  tenant: acme (cycles.toml:1)",
    ] {
        assert!(code == 0 && page.lines().any(|line| line == row), "{row} in {page}");
    }
    assert_eq!(home.run("status --line").1.lines().count(), 1);
    assert_eq!(
        home.run("check"),
        (
            0,
            "File: cycles.toml\nAuthority: embedded ledger in ledger.db\nNo problems found.\n"
                .into()
        )
    );
    assert_eq!(home.run("reset tenant:acme").0, 1);
    assert_eq!(home.files().len(), 1);
}

#[test]
fn the_use_of_a_ledger_in_memory_is_not_shown_as_none() {
    let status = Home::new(&LEDGER.replace("ledger.path", "#")).json("status --json");
    assert_eq!(status["budgets"][0]["limit"], "$1.00");
    for unknown in
        [&status["budgets"][0]["left"], &status["ceilings"][0]["left"], &status["pending_records"]]
    {
        assert!(unknown.as_str().unwrap().starts_with("not known"));
    }
}

#[test]
fn check_finds_damage_in_a_file_that_is_too_large_to_check_at_every_start() {
    let home = Home::new(LEDGER);
    let path = home.dir.path().join("ledger.db");
    drop(home.builder().build().unwrap());
    let padding =
        "CREATE TABLE padding AS SELECT zeroblob(33 << 20); PRAGMA wal_checkpoint(TRUNCATE)";
    rusqlite::Connection::open(&path).unwrap().execute_batch(padding).unwrap();
    assert_eq!(home.run("check").0, 0);

    let mut bytes = std::fs::read(&path).unwrap();
    bytes[16 << 20..17 << 20].fill(0);
    std::fs::write(&path, bytes).unwrap();
    let (code, said) = home.run("check");
    assert!(code == 1 && said.contains("it is corrupt"), "{said}");
    drop(home.builder().build().unwrap());
}

#[test]
fn check_exits_with_1_on_any_problem() {
    let (code, printed) = Home::new("\"te\\u001b[2Jnat\" = 1\nmode = 3")
        .with(&[("CYCLES_RETRY_ENABLED", "maybe")])
        .run("check");
    assert!(
        code == 1
            && printed.contains("3 problems")
            && printed.contains("CYCLES_RETRY_ENABLED: retry.enabled"),
        "{printed}"
    );
    assert!(Home::new("").run("check").1.contains("[[budget]]"));
    assert_eq!(
        [Home::new("").run("check").0, Home::new(LEDGER).run("check --config missing.toml").0],
        [1, 1]
    );

    let home = Home::new(LEDGER);
    std::fs::write(home.dir.path().join("ledger.db"), "not a database, ".repeat(20)).unwrap();
    assert_eq!(home.run("check").0, 1);
}

#[test]
fn the_other_sdks_variables_are_read() {
    let variables = [
        ("CYCLES_BASE_URL", "http://127.0.0.1:9"),
        ("CYCLES_CONNECT_TIMEOUT", "1s"),
        ("CYCLES_RETRY_ENABLED", "true"),
        ("CYCLES_RETRY_MAX_ATTEMPTS", "7"),
        ("CYCLES_RETRY_INITIAL_DELAY", "250ms"),
        ("CYCLES_RETRY_MULTIPLIER", "1.5"),
        ("CYCLES_RETRY_MAX_DELAY", "1m"),
        ("CYCLES_RETRY_FLUSH_TIMEOUT", "3s"),
        ("CYCLES_JOURNAL_ENABLED", "true"),
        ("CYCLES_JOURNAL_DIR", "j\u{9b}\u{202e}"),
    ];
    let home = Home::new("")
        .with(&variables)
        .with(&[("CYCLES_API_KEY", "k"), ("CYCLES_READ_TIMEOUT", "2500")]);
    let home = home.with(&[("CYCLES_TENNANT", "a"), ("CYCLES_SOMETHING_ELSE", "b")]);
    let status = home.json("status --json");
    for (variable, value) in variables {
        assert!(
            status["settings"]
                .as_array()
                .unwrap()
                .iter()
                .any(|row| row["source"] == variable && row["value"] == value),
            "{variable}"
        );
    }
    let notices = [
        "CYCLES_TENNANT is not a setting; the nearest is CYCLES_TENANT",
        "server.read_timeout (CYCLES_READ_TIMEOUT): 2500 has no unit, and is taken as 2500 milliseconds; write \"2s 500ms\"",
    ];
    assert_eq!(status["notices"], serde_json::json!(notices));
    for ambiguous in ["5", "99", "150.0"] {
        let (code, printed) =
            Home::new(LEDGER).with(&[("CYCLES_READ_TIMEOUT", ambiguous)]).run("check");
        assert!(
            code == 1 && printed.contains(&format!("\"{ambiguous}ms\" or \"{ambiguous}s\"")),
            "{printed}"
        );
    }
    assert_eq!(Home::new(LEDGER).with(&[("CYCLES_READ_TIMEOUT", "100")]).run("check").0, 0);
}

#[tokio::test]
async fn status_filters_a_ledger_in_use_and_reset_clears_one_scope() -> Result<(), Error> {
    let home = Home::new(LEDGER);
    let client = home.builder().build()?;
    client.reserve(Amount::tokens(10)).agent("ada").await?.commit(500).await;
    client.reserve(Amount::tokens(10)).agent("bob").await?.commit(10).await;
    let _running = client.reserve(Amount::tokens(5)).agent("bob").await?;
    assert!(home.run("status").1.contains("agent:ada\n    [....................] 0% left\n"));
    assert_eq!(
        home.json("status --json --scope agent:bob")["budgets"].as_array().unwrap().len(),
        1
    );

    assert_eq!(
        home.run("reset Tenant:acme/agent:ADA"),
        (0, "tenant:acme/agent:ada: 100 tokens left, up from -400 tokens\n".into())
    );
    client.reserve(Amount::tokens(100)).agent("ada").await?.release().await;
    assert_eq!(home.json("status --json")["budgets"][0]["left"], "85 tokens");
    assert!(home.run("reset tenant:acme/agent:bob --unit tokens").1.contains("95 tokens left"));
    for wrong in ["tenant:acme/agent:*", "tenant:other", "tenant:acme --unit tokens"] {
        assert_eq!(home.run(&format!("reset {wrong}")).0, 1, "{wrong}");
    }
    Ok(())
}

#[tokio::test]
async fn the_journal_is_listed_and_flushed_and_never_replayed_by_looking() -> Result<(), Error> {
    let kit = TestKit::unlimited();
    let server = kit.serve().unwrap();
    let home = Home::new(&format!(
        "tenant = 'test'\nserver.base_url = '{}'\njournal.dir = 'j'",
        server.url()
    ));
    let home = home.with(&[("CYCLES_API_KEY", "secret-key")]);
    assert_eq!((home.run("check").0, server.connections()), (0, 0));
    assert_eq!(
        (home.json("status --json")["pending_records"].as_u64(), home.files().len()),
        (Some(0), 1)
    );

    let hostile = r#"{"error":"INTERNAL_ERROR","message":"\u001b[2Jdown"}"#;
    kit.intercept(move |request| {
        (request.operation == Operation::Commit).then(|| Fault::reply(500, &[], hostile))
    });
    let client = home.builder().api_key("secret-key").retry_enabled(false).build()?;
    client.reserve(Amount::tokens(10)).await?.commit(7).await;
    let (listing, page) = (home.run("journal list").1, home.run("status").1);
    assert!(
        listing.starts_with(&format!(
            "Pending records: 1\n{}\n  spend: 7 tokens\n",
            kit.reserved()[0].id
        )),
        "{listing}"
    );
    assert!(page.contains("Pending records: 1\n") && !page.contains("secret-key"), "{page}");
    assert_eq!(
        kit.requests().iter().filter(|request| request.operation == Operation::Commit).count(),
        1
    );

    let (code, printed) = home.run("journal flush --timeout 2s");
    assert!(
        code == 1 && printed.contains("Pending records: 1\n") && printed.contains("down"),
        "{printed}"
    );
    kit.intercept(|_| None);
    assert_eq!(
        home.run("journal flush"),
        (0, "Settled: 1\nRefused: 0\nPending records: 0\nSet-aside records: 0\n".into())
    );
    assert_eq!(kit.committed().len(), 1);
    assert!(
        Home::new(&LEDGER.replace("ledger.path", "#"))
            .run("journal list")
            .1
            .contains("no server is configured")
    );
    Ok(())
}

#[tokio::test]
async fn a_backup_is_a_whole_private_ledger_taken_while_calls_go_on() -> Result<(), Error> {
    let home = Home::new(LEDGER);
    assert!(home.run("backup copy.db").1.contains("there is no ledger"));
    let client = home.builder().build()?;
    client.reserve(Amount::tokens(10)).agent("ada").await?.commit(30).await;
    let running = client.reserve(Amount::tokens(5)).agent("ada").await?;
    assert_eq!(home.run("backup it's.db"), (0, "Backed up to it's.db\n".into()));
    running.commit(5).await;
    for taken in ["it's.db", "ledger.db"] {
        assert!(home.run(&format!("backup {taken}")).1.contains("exists already"));
    }
    assert_eq!(home.run("backup missing/copy.db").0, 1);
    #[cfg(unix)]
    for file in home.files().iter().filter(|file| file.to_string_lossy().contains(".db")) {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    let restored = home.with(&[("CYCLES_LEDGER_PATH", "it's.db")]).json("status --json");
    assert_eq!(
        [&restored["budgets"][0]["spent"], &restored["budgets"][0]["held"]],
        ["30 tokens", "5 tokens"]
    );
    Ok(())
}

#[test]
fn looking_at_a_file_of_format_1_shows_its_accounts_and_leaves_it_as_it_is() {
    let home = Home::new(
        "tenant = 'test'\nledger.path = 'old.db'\nbudget = { scope = 'tenant:test', limit = '1000 tokens' }",
    );
    let path = home.dir.path().join("old.db");
    let old = std::fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/fixtures/ledger-format-1-in-use.db"
    ))
    .unwrap();
    std::fs::write(&path, &old).unwrap();
    assert_eq!(home.json("status --json")["budgets"][0]["spent"], "230 tokens");
    assert_eq!((home.run("check").0, home.files().len()), (0, 2));
    assert!(std::fs::read(&path).unwrap() == old);
}

const PLANS: &str = "tenant = 'acme'\nledger.path = 'ledger.db'\n\
    [[budget]]\nname = 'free'\nscope = 'tenant:acme'\nper = 'dimensions.user'\nlimit = '$0.50'\n\
    [[budget]]\nname = 'agents'\nscope = 'tenant:acme'\nper = 'agent'\nlimit = '100 tokens'\n";

#[tokio::test]
async fn credit_and_limits_reach_a_running_program_and_status_answers_for_a_new_account()
-> Result<(), Error> {
    let home = Home::new(PLANS);
    for asked in ["free ada@example.com", "--scope dimensions.user:ada@example.com"] {
        let row = &home.json(&format!("status --json {asked}"))["budgets"][0];
        assert_eq!(
            (&row["account"], &row["left"], &row["numbers"]["left"]),
            (&"ada@example.com".into(), &"$0.50".into(), &50_000_000.into())
        );
    }
    let said =
        "ada@example.com (free): $5.50 left (limit $0.50, credit $5.00, spent $0.00, held $0.00)\n";
    for _ in 0..2 {
        assert_eq!(home.run("credit free ada@example.com $5 --key invoice-1042"), (0, said.into()));
    }
    let client = home.builder().build()?;
    assert!(home.run("limit free ada@example.com $20").1.contains("$25.00 left"));
    client
        .reserve(usd!("$25"))
        .dimension("user", "ada@example.com")
        .await?
        .commit(usd!("$21"))
        .await;
    assert!(
        home.run("status free")
            .1
            .contains("  ada@example.com (free)\n    [####................] 16% left\n")
    );
    assert!(home.run("limit free ada@example.com --clear").1.contains(": $4.00 left"));
    assert_eq!(
        home.run("reset free ada@example.com").1,
        "ada@example.com (free): $4.50 left, up from $4.00\n"
    );

    client.reserve(Amount::tokens(10)).agent(cycles_runtime::id("aB3x")).await?.commit(10).await;
    assert!(
        home.run("credit agents aB3x 5tokens --key k")
            .1
            .starts_with("aB3x (agents): 95 tokens left")
    );
    Ok(())
}

#[test]
fn a_mistyped_budget_or_account_is_an_error_with_the_nearest_name() {
    let home = Home::new(PLANS);
    for new in ["ada@example.com", "bob@example.com", "user-10001", "user-10002"] {
        assert_eq!(home.run(&format!("credit free {new} $1 --key k")).0, 0, "{new}");
    }
    for (asked, said) in [
        ("credit fre ada@example.com $5 --key k", "the nearest is \"free\""),
        ("status frees", "the nearest is \"free\""),
        ("reset agent ada", "the nearest is \"agents\""),
        (
            "credit free ada@exampel.com $5 --key k",
            "the nearest account is \"ada@example.com\"; if it is right, add --new",
        ),
        ("limit free Ada@example.com $5", "the nearest account is \"ada@example.com\""),
        ("reset free bobby@example.org", "the nearest account is \"bob@example.com\""),
        ("credit free ada@example.com 5 --key k", "single quotes"),
        ("credit free ada@example.com $2 --key k", "already credited this account with $1.00"),
        ("credit free $5 --key k", "an account for each dimensions.user"),
    ] {
        let (code, printed) = home.run(asked);
        assert!(code == 1 && printed.contains(said), "{asked}: {printed}");
    }
    assert_eq!(home.run("credit free ada@exampel.com $5 --key k --new").0, 0);
    let served = Home::new(PLANS)
        .with(&[("CYCLES_BASE_URL", "http://127.0.0.1:9"), ("CYCLES_API_KEY", "k")]);
    assert!(served.run("limit free ada $1").1.contains("admin API"));
    assert!(
        Home::new(&PLANS.replace("ledger.path", "#"))
            .run("limit free ada $1")
            .1
            .contains("only a ledger in a file")
    );
}

#[test]
fn a_suggestion_is_near_and_harmless_and_a_negative_amount_is_called_one() {
    let home = Home::new(PLANS).with(&[("CYCLES_ENV", "test")]);
    for new in ["bob@example.com", "tom@example.com", "user-10001"] {
        assert_eq!(home.run(&format!("credit free {new} $1 --key k")).0, 0, "{new}");
    }
    for (asked, said, unsaid) in [
        ("reset free carol@example.com", "has never been used", "nearest"),
        ("reset free user-10002", "has never been used", "nearest"),
        ("reset gold ada", "the budgets are", "nearest"),
        ("report --by ip", "dimensions.ip", "app"),
        ("check", "CYCLES_ENV is not a setting", "nearest"),
        ("statu", "similar subcommand exists: 'status'", "reset"),
        ("resume", "unrecognized", "similar"),
        ("rest", "unrecognized", "similar"),
        ("credit free ada -$5 --key k", "negative", "tip"),
        ("credit free ada -5tokens --key k", "negative", "tip"),
        ("limit free ada $-5", "negative", "quotes"),
        ("limit free ada \u{2212}$5", "negative", "quotes"),
        ("run --limit=-$5 -- true", "negative", "quotes"),
    ] {
        let printed = home.run(asked).1;
        assert!(printed.contains(said) && !printed.contains(unsaid), "{asked}: {printed}");
    }
    let budget = "[[budget]]\nscope = 'tenant:acme'\nperiod = 'day'";
    for (file, said) in [
        ("ledger.password = 'x'".to_owned(), "there is no such key; docs"),
        (format!("{budget}\nlimit = '-$5'"), "negative"),
        (format!("{budget}\nlimit = '$5'\ntimezone = 'GMT+2'"), "write one as in"),
        (format!("{budget}\nlimit = '$5'\ntimezone = 'CST'"), "write one as in"),
    ] {
        let (code, printed) = Home::new(&file).run("check");
        assert!(code == 1 && printed.contains(said), "{file}: {printed}");
    }
}

#[test]
fn check_fails_on_a_directory_that_cannot_be_written() {
    let on_database = ("CYCLES_LEDGER_URL", "postgres://127.0.0.1:1/app");
    for (variables, said) in [
        (&[("CYCLES_JOURNAL_DIR", "cycles.toml/journal")][..], "the journal's directory"),
        (&[("CYCLES_JOURNAL_DIR", "cycles.toml"), on_database], "the journal's directory"),
        (&[("CYCLES_LEDGER_PATH", "cycles.toml/ledger.db")], "cycles.toml/ledger.db"),
    ] {
        let (code, printed) = Home::new(LEDGER).with(variables).run("check");
        assert!(code == 1 && printed.contains(said), "{printed}");
    }
}
