//! Every key has its effect, and every mistake its message.

use std::path::PathBuf;

use cycles_runtime::testing::Operation::{Commit, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{
    Amount, Budget, Client, ClientBuilder, Error, ErrorKind, OveragePolicy, RunLimits,
};
use cycles_tests::{Inspect, Served, ms, secs, spend, tokens};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::process::{finish, pointed_at, worker};
use crate::runs::{priced, slow, until_refused};
use crate::settlement::losing_commits;

const BUDGETS: &str = "\n[[budget]]\nscope = 'tenant:test'\nlimit = '100 tokens'\n\
    [[budget]]\nscope = 'tenant:test'\nlimit = '$9'\n";

fn file(content: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("cycles.toml");
    std::fs::write(&path, content).unwrap();
    (dir, path)
}

fn read(content: impl AsRef<[u8]>) -> Result<ClientBuilder, Error> {
    ClientBuilder::from_file(file(content).1)
}

fn kit(settings: &str) -> TestKit {
    TestKit::from_builder(read(format!("tenant = 'test'\n{settings}{BUDGETS}")).unwrap()).unwrap()
}

/// Each problem, from its line number on.
fn problems(content: impl AsRef<[u8]>) -> Vec<String> {
    let error = read(content).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    error
        .to_string()
        .lines()
        .skip(1)
        .map(|line| line.split_once("cycles.toml:").unwrap().1.to_owned())
        .collect()
}

fn notices(builder: ClientBuilder) -> Vec<String> {
    let (notice, notices) = std::sync::mpsc::channel();
    builder.observer(move |seen| drop(notice.send(seen.to_string()))).build().unwrap();
    notices.try_iter().collect()
}

#[tokio::test]
async fn the_subject_keys_and_mode_shape_every_call() {
    let kit = kit(
        "workspace = 'w'\napp = 'a'\nworkflow = 'f'\nagent = 'g'\ntoolset = 't'\nmode = 'Shadow'",
    );
    kit.scope(spend(101, 101)).await.unwrap();
    kit.client().reserve(Amount::tokens(101)).await.unwrap().commit(101).await;
    let subject = json!({ "tenant": "test", "workspace": "w", "app": "a", "workflow": "f", "agent": "g", "toolset": "t" });
    assert!(kit.requests().iter().all(|request| request.body["subject"] == subject));
    assert_eq!(kit.reported(), ["ShadowDenied", "ShadowDenied"]);
}

#[tokio::test(start_paused = true)]
async fn the_retry_keys_set_the_schedule() {
    let schedule = async |settings| {
        let kit = kit(settings);
        let times = losing_commits(&kit);
        kit.scope(spend(1, 1)).await.unwrap();
        sleep(secs(110)).await;
        times().windows(2).map(|pair| pair[1].abs_diff(pair[0]).as_secs_f64()).collect::<Vec<_>>()
    };
    let gaps = schedule(
        "[retry]\nmax_attempts = 3\ninitial_delay = '1s'\nmultiplier = 8\nmax_delay = '40s'",
    )
    .await;
    assert!(
        gaps.len() == 3
            && gaps
                .iter()
                .zip([1.0, 8.0, 40.0])
                .all(|(gap, full)| (full * 0.75..full + 0.01).contains(gap)),
        "{gaps:?}"
    );
    assert!(schedule("retry.enabled = false").await.is_empty());

    let kit = kit("retry.flush_timeout = '3s'");
    kit.intercept(|request| (request.operation == Commit).then(Fault::hang));
    drop(kit.client().reserve(Amount::tokens(1)).await.unwrap().commit(1));
    let began = Instant::now();
    kit.client().flush(None).await;
    assert_eq!(began.elapsed().as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_run_keys_set_ceilings() {
    assert_eq!(kit("run.max_steps = 2").scope(until_refused(slow)).await.0, 2);
    assert_eq!(kit("run.max_tokens = 3_0").scope(until_refused(slow)).await.0, 3);
    assert_eq!(kit("run.max_cost = '$1'").scope(until_refused(priced)).await.0, 4);
    assert_eq!(kit("run.max_duration = '0.3M'").scope(until_refused(slow)).await.0, 5);
}

#[tokio::test]
async fn the_budget_keys_make_a_budget() {
    let kit = kit(
        "[[budget]]\nscope = ' Tenant:TEST/agent:* '\nlimit = '1,000 Credits'\noverdraft_limit = '5 credits'\n\
        period = 'Hour'\ncaps = { max_tokens = 1, max_steps_remaining = 2, cooldown_ms = 3, tool_allowlist = ['a'], tool_denylist = ['b'] }",
    );
    let reserve = |amount| {
        kit.client()
            .reserve(Amount::credits(amount))
            .agent("ada")
            .overage_policy(OveragePolicy::AllowWithOverdraft)
    };
    let guard = reserve(1_000).await.unwrap();
    let caps = json!({ "max_tokens": 1, "max_steps_remaining": 2, "cooldown_ms": 3, "tool_allowlist": ["a"], "tool_denylist": ["b"] });
    assert_eq!(json!(guard.call().caps()), caps);
    guard.commit(1_005).await;
    assert!(reserve(1).await.unwrap_err().is_ceiling());
    kit.advance(secs(3_600));
    assert_eq!(kit.balance("tenant:test/agent:ada").await.remaining.amount, 995);
}

#[tokio::test]
async fn the_server_journal_and_ledger_keys_take_effect() {
    let served = Served::new(100);
    served.kit.intercept(|request| (request.operation == Commit).then(Fault::hang));
    for (journal, kinds) in [
        ("dir = 'j'", vec!["json", "wal"]),
        ("dir = 'j'\nsync = false", vec!["json"]),
        ("dir = 'j'\nenabled = false", vec![]),
    ] {
        let url = served.server.url();
        let (dir, path) = file(format!(
            "tenant = 'test'\n[server]\nbase_url = '{url}'\nread_timeout = '1s'\n[journal]\n{journal}"
        ));
        let client = ClientBuilder::from_file(path).unwrap().api_key("key").build().unwrap();
        // Naming the folder is slow, and must not count against the short timeout.
        client.flush(None).await;
        client.scope(spend(1, 1)).await.unwrap();
        let files = cycles_tests::files_under(&dir.path().join("j"));
        let mut found: Vec<_> = files.iter().map(|file| file.extension().unwrap()).collect();
        found.sort();
        assert_eq!(found, kinds);
        client.shutdown(ms(0)).await;
    }
    let (dir, path) = file(format!("tenant = 'test'\nledger.path = 'state/ledger.db'{BUDGETS}"));
    let call = async || {
        ClientBuilder::from_file(&path).unwrap().build().unwrap().scope(spend(60, 60)).await
    };
    assert!(
        call().await.is_ok()
            && call().await.is_err()
            && dir.path().join("state/ledger.db").exists()
    );
}

/// Once a listener's backlog is full, Linux leaves further connections unanswered.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_connect_timeout_bounds_connecting() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _backlog = std::net::TcpStream::connect(address).unwrap();
    let settings = format!(
        "tenant = 't'\njournal.enabled = false\n[server]\nbase_url = 'http://{address}'\nconnect_timeout = '50ms'\nread_timeout = '1h'"
    );
    let client = read(settings).unwrap().api_key("key").build().unwrap();
    let error = cycles_tests::soon(client.scope(spend(1, 1))).await.unwrap_err();
    assert!(error.to_string().contains("(Connect)"), "{error}");
}

#[test]
fn each_layer_overrides_the_ones_before_it() {
    let served = Served::of(TestKit::unlimited());
    let levels = ["tenant", "workspace", "app", "workflow", "agent", "toolset"];
    let (home, _) = file("tenant = 'not-this-file'");
    let (_dir, named) = file(levels.map(|level| format!("{level} = 'file'\n")).concat());
    let mut command = pointed_at(&served, worker("layers", home.path()));
    command.env("CYCLES_CONFIG", named).env("CYCLES_TENANT", "");
    command.envs(
        levels[1..].iter().map(|level| (format!("CYCLES_{}", level.to_uppercase()), "variable")),
    );
    let expected = json!({ "tenant": "file", "workspace": "variable", "app": "builder", "workflow": "builder",
        "agent": "scope", "toolset": "attribute" });
    assert_eq!(serde_json::from_str::<Value>(&finish(&mut command)).unwrap(), expected);
    assert_eq!(served.kit.sent(Reserve)[0].body["ttl_ms"], 60_000);
}

#[tokio::test]
async fn the_stronger_budget_wins_and_the_dropped_one_is_named_once() {
    let builder =
        read(BUDGETS).unwrap().tenant("test").budget(Budget::new("TENANT:test", Amount::tokens(5)));
    let [notice] = &notices(builder.clone())[..] else { panic!() };
    assert!(
        notice.starts_with("the budget of 100 tokens for tenant:test (")
            && notice.ends_with("cycles.toml:2) is not in force: 5 tokens (builder) replaces it"),
        "{notice}"
    );
    let client = builder.build().unwrap();
    assert!(client.scope(spend(6, 6)).await.is_err() && client.scope(priced()).await.is_ok());
}

#[test]
fn a_setting_without_effect_is_named_and_otherwise_nothing_is_said() {
    let dir = tempfile::tempdir().unwrap();
    let embedded = || Client::builder().budget(tokens(1));
    let server =
        || Client::builder().base_url("http://127.0.0.1:9").api_key("key").journal_enabled(false);
    assert!(
        notices(embedded().run_limits(RunLimits::new().max_steps(1))).is_empty()
            && notices(server()).is_empty()
    );
    let cases = vec![
        (
            server().budget(tokens(1)),
            "the budget of 1 token for tenant:test (builder) is not in force: the server",
        ),
        (
            server().ledger_path(dir.path().join("unused")),
            "ledger.path (builder) is not in force: the server",
        ),
        (
            server().journal_sync(false),
            "journal.sync (builder) is not in force: the journal is off",
        ),
        (
            server().retry_enabled(false).retry_multiplier(3.0),
            "retry.multiplier (builder) is not in force: retries are off",
        ),
        (
            server().retry_initial_delay(secs(31)),
            "retry.initial_delay (builder) is not in force: retry.max_delay",
        ),
        (
            server().connect_timeout(secs(6)),
            "server.connect_timeout (builder) is not in force: server.read_timeout",
        ),
        (embedded().api_key("key"), "server.api_key (builder) is not in force: no server"),
        (embedded().journal_dir(dir.path()), "journal.dir (builder) is not in force: no server"),
        (
            embedded().budget(
                Budget::new("app:a", Amount::tokens(1)).period(cycles_runtime::Period::Day),
            ),
            "the budget of 1 token for app:a (builder) restarts with the process",
        ),
    ];
    for (builder, expected) in cases {
        let notices = notices(builder);
        assert!(notices.len() == 1 && notices[0].starts_with(expected), "{notices:?}");
    }
    assert!(cycles_tests::files_under(dir.path()).is_empty());
}

#[test]
fn every_problem_is_told_at_once_with_its_line_and_key() {
    let found = problems(
        "tenat = 'a'\nmode = 'strict'\nmax_steps = 4\napp = 'a b'\n[server]\napi_key = 'hunter2'\nread_timeout = 5\n\
         [retry]\nmultiplier = 0.5\nmax_delay = []\n[run]\nmax_cost = 2\n[[budgets]]\n\
         [[budget]]\nscope = 'agent:a/tenant:b'\nlimt = '$1'\nperiod = 'daily'\ncaps.max_token = 1\n\
         [[budget]]\nscope = 'tenant:a'\nlimit = '$1'\noverdraft_limit = '1 token'\n",
    );
    let expected = [
        "1: tenat: there is no such key; the nearest is tenant",
        "2: mode: cannot read \"strict\": write \"enforce\" or \"shadow\"",
        "3: max_steps: there is no such key; the nearest is run.max_steps",
        "4: app: `app` is \"a b\", which has ' '",
        "6: server.api_key: the key never comes from a file",
        "7: server.read_timeout: cannot read \"5\": the TypeScript and Rust SDKs read it as milliseconds and the Python SDK as seconds; write \"5ms\" or \"5s\"",
        "9: retry.multiplier: it must be 1 or more",
        "10: retry.max_delay: write one value here",
        "12: run.max_cost: cannot read \"2\": write a number and its unit",
        "13: budgets: there is no such key; the nearest is budget",
        "15: budget.scope: the scope \"agent:a/tenant:b\" has a level out of order",
        "16: budget.limt: there is no such key; the nearest is budget.limit",
        "17: budget.period: write \"hour\"",
        "18: budget.caps.max_token: there is no such key; the nearest is budget.caps.max_tokens",
        "14: budget: it needs a `limit`",
        "19: budget: `overdraft_limit` is in TOKENS and `limit` in USD_MICROCENTS",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected) && !found.contains("hunter2"), "{found}");
    }
    assert!(problems(BUDGETS.repeat(2))[0].contains("tenant:test already has one in TOKENS"));
    assert!(
        problems("a = hunter2\nb = 1\nc = \n")
            .iter()
            .map(|line| &line[..11])
            .eq(["1: not TOML", "3: not TOML"])
    );

    let error = Client::builder()
        .tenant("")
        .read_timeout(ms(0))
        .base_url("http://127.0.0.1:9")
        .build()
        .unwrap_err();
    assert!(error.to_string().starts_with("the configuration has 3 problems"), "{error}");
}

#[tokio::test]
async fn a_file_as_people_save_it_means_the_same_or_says_why_not() {
    let status =
        async |content: &str| read(content).unwrap().build().unwrap().status().await.line();
    let clean = "tenant = \"a\"\nrun.max_duration = \"90m\"\n[[budget]]\nscope = \"tenant:a\"\nlimit = \"$1000\"\n";
    let saved = "\u{feff}tenant = 'a ' \r\nrun.max_duration = '1.5H'\r\n\r\n[budget]\r\n\tscope = 'Tenant: A/'\r\nlimit = '$1,000.00'";
    tokio::time::pause();
    assert_eq!(status(saved).await, status(clean).await);

    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(
        problems("mode = 'shadow'\ntenant =\u{a0}'a'")[0]
            .starts_with("2: not TOML: it has a no-break space")
    );
    assert!(problems("tenant = “a”")[0].contains("curly quotes"));
    assert!(problems(utf16)[0].contains("save it as UTF-8"));
    assert!(problems(" ".repeat((4 << 20) + 1))[0].contains("limit of 4 MiB"));
    assert!(
        ClientBuilder::from_file("no-such-file.toml")
            .unwrap_err()
            .to_string()
            .contains("no-such-file.toml")
    );
}

#[tokio::test]
async fn the_docs_have_every_key_with_its_variable_and_default() {
    let docs = include_str!("../../../docs/configuration.md");
    let status = Client::builder().build().unwrap().status().await.to_json();
    let settings = status["settings"].as_array().unwrap();
    for setting in settings {
        let [key, variable] = ["key", "variable"].map(|field| setting[field].as_str().unwrap());
        let default = match setting["value"].as_str() {
            _ if key == "journal.dir" => "`~/.runcycles/commit-journal`".to_owned(),
            Some(value) => format!("`{value}`"),
            None => "none".to_owned(),
        };
        assert!(
            docs.contains(&format!("| `{key}` | `{variable}` | {default} |")),
            "the docs lack {key}"
        );
    }
    assert_eq!(docs.lines().filter(|line| line.contains("| `CYCLES_")).count(), settings.len());
}

#[test]
fn a_budget_that_the_defaults_put_out_of_reach_is_named() {
    let with = |budget: Budget| notices(Client::builder().tenant("test").app("web").budget(budget));
    let scoped = |scope| Budget::new(scope, Amount::tokens(1));
    assert!(
        with(scoped("tenant:test")).is_empty() && with(scoped("tenant:*/app:*/agent:*")).is_empty()
    );
    assert!(
        with(scoped("tenant:test/agent:*"))[0]
            .ends_with("is not in force: every call sets `app`, so add app:* to its scope")
    );
    assert!(with(scoped("app:web"))[0].contains("is not in force: every call sets `tenant`"));
    assert!(
        with(tokens(1).caps(cycles_runtime::Caps::default()))[0]
            .contains("has caps that are not in force")
    );
}
