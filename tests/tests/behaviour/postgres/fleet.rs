//! Several processes on one database.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use cycles_runtime::{Amount, Budget, Client, Occurrence, Subject};
use cycles_tests::database::{Schema, Server, sql};
use cycles_tests::{reserve_request, spend, until};
use futures_util::future::join_all;

use super::{builder, replica, spent_and_held};
use crate::process::{Running, finish, worker};

fn configure(home: &Path, url: &str, schema: &str, budget: &str) {
    let file = format!(
        "tenant = 'test'\nretry.initial_delay = '20ms'\nretry.max_delay = '200ms'\n[ledger]\nurl = '{url}'\nschema = '{schema}'\n\
         [[budget]]\nname = 'shared'\nscope = 'tenant:test'\n{budget}"
    );
    std::fs::write(home.join("cycles.toml"), file).unwrap();
}

/// A machine: a home with a journal, and the process that runs there.
struct Machine {
    home: tempfile::TempDir,
    process: std::process::Child,
    reader: std::thread::JoinHandle<()>,
}

impl Machine {
    fn start(home: tempfile::TempDir, said: &Arc<Mutex<Vec<String>>>) -> Self {
        let mut process =
            worker("race", home.path()).stdout(std::process::Stdio::piped()).spawn().unwrap();
        let (lines, said) = (
            std::io::BufRead::lines(std::io::BufReader::new(process.stdout.take().unwrap())),
            Arc::clone(said),
        );
        let reader = std::thread::spawn(move || {
            lines.for_each(|line| said.lock().unwrap().push(line.unwrap()));
        });
        Self { home, process, reader }
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_POSTGRES_BIN"]
async fn eight_processes_spend_exactly_the_limit_through_kills_cuts_and_crashes() {
    const LIMIT: usize = 2_400;
    // The server's own default would lose the last commits in a crash.
    let (server, said) = (Server::start(&[], "synchronous_commit = off"), Arc::default());
    let new_machine = |_| {
        let home = tempfile::tempdir().unwrap();
        configure(home.path(), &server.url(), "cycles", &format!("limit = '{LIMIT} tokens'"));
        Machine::start(home, &said)
    };
    let (mut machines, mut killed): (Vec<_>, Vec<_>) =
        ((0..8).map(new_machine).collect(), Vec::new());
    for step in 1..=12 {
        until(|| said.lock().unwrap().len() >= step * LIMIT / 8).await;
        match step % 4 {
            0 => {
                server.crash();
                server.resume();
            }
            2 => drop(sql(
                &server.url(),
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cycles'",
            )),
            _ => {
                let mut machine = machines.remove(0);
                killed.push(format!("{}-", machine.process.id()));
                machine.process.kill().and_then(|()| machine.process.wait()).unwrap();
                machine.reader.join().unwrap();
                machines.push(Machine::start(machine.home, &said));
            }
        }
    }
    for mut machine in machines {
        until(|| machine.process.try_wait().unwrap().is_some()).await;
        assert!(machine.process.wait().unwrap().success());
        machine.reader.join().unwrap();
    }

    let client = builder(&server.url(), LIMIT as u64).build().unwrap();
    assert_eq!(spent_and_held(&client).await, (LIMIT as u64, 0));
    let report = client.spend().by("dimensions.call").await.unwrap();
    assert!(report.rows.iter().all(|row| (row.calls, row.amount) == (1, 1)));
    let charged: BTreeSet<&str> =
        report.rows.iter().map(|row| row.by["dimensions.call"].as_deref().unwrap()).collect();
    let said = said.lock().unwrap();
    let [started, returned]: [BTreeSet<&str>; 2] = ["started ", "returned "]
        .map(|word| said.iter().filter_map(|line| line.strip_prefix(word)).collect());
    assert_eq!(charged.len(), LIMIT);
    assert!(returned.is_subset(&charged) && charged.is_subset(&started));
    let cut_short: Vec<_> = started.difference(&returned).collect();
    assert!(
        cut_short.len() <= 3 * killed.len()
            && cut_short.iter().all(|call| killed.iter().any(|id| call.starts_with(id)))
    );
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL and CYCLES_FAKETIME, the path of libfaketimeMT"]
async fn replicas_with_clocks_an_hour_apart_share_one_period_and_expire_no_hold_early() {
    let (schema, home) = (Schema::required(), tempfile::tempdir().unwrap());
    // The hour must not end during the test, and one of these zones is far from that.
    let minute = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 % 60;
    let zone = if minute < 45 { "UTC" } else { "Asia/Kolkata" };
    configure(
        home.path(),
        &schema.url,
        &schema.name,
        &format!("limit = '30 tokens'\nperiod = 'hour'\ntimezone = '{zone}'"),
    );
    let skewed = |job: &str, offset: &str| -> Command {
        let mut command = worker(job, home.path());
        command
            .env("LD_PRELOAD", std::env::var("CYCLES_FAKETIME").unwrap())
            .env("FAKETIME", offset);
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
        command
    };
    let [behind, ahead] = ["+0", "+1h"]
        .map(|offset| finish(&mut skewed("time", offset)).trim().parse::<u64>().unwrap());
    assert!(ahead >= behind + 3_600);

    let mut holder = Running::start(&mut skewed("commit-when-told", "+0"));
    assert_eq!(holder.line(), "held");
    finish(&mut skewed("spend", "+0"));
    assert_eq!(finish(&mut skewed("spend-until-refused", "+1h")).lines().count(), 13);
    holder.tell();
    assert_eq!(holder.line(), "returned");
    assert_eq!(finish(&mut skewed("spend-until-refused", "-1h")).lines().count(), 3);
    assert_eq!(schema.sql("SELECT max(at_ms) - min(at_ms) < 600000 FROM history"), ["t"]);
}

/// Each caller has a user with a budget of 40, and they share one of `limit`.
async fn race_for(limit: u64, replicas: &[Client]) {
    let caller = async |at: usize| {
        let client = replicas[at % replicas.len()]
            .with_subject(Subject::new().agent(format!("u{}", at % 10)));
        let mut spent = 0;
        loop {
            match client.scope(spend(1, 1)).await {
                Ok(_) => spent += 1,
                Err(error) => break assert!(error.is_ceiling(), "{error:?}"),
            }
        }
        spent
    };
    assert_eq!(join_all((0..40).map(caller)).await.into_iter().sum::<u64>(), limit);
    assert_eq!(spent_and_held(&replicas[0]).await, (limit, 0));
    let report = replicas[0].spend().by("agent").await.unwrap();
    assert!(report.rows.iter().all(|row| row.amount <= 40));
    assert_eq!(report.rows.iter().map(|row| row.calls).sum::<u64>(), limit);
}

#[tokio::test]
#[ignore = "needs CYCLES_POSTGRES_BIN and CYCLES_PGBOUNCER"]
async fn replicas_are_exact_through_pgbouncer_in_transaction_mode_and_never_deadlock() {
    let server = Server::start(&[], "");
    let (_bouncer, url) = server.behind_bouncer();
    let users = Budget::new("tenant:test", Amount::tokens(40)).name("user").per("agent");
    let replicas: Vec<Client> =
        (0..4).map(|_| builder(&url, 390).budget(users.clone()).build().unwrap()).collect();
    race_for(390, &replicas).await;
    assert!(!server.log().contains("ERROR"), "{}", server.log());
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn one_key_sent_by_many_replicas_makes_one_hold_and_one_credit() {
    let schema = Schema::required();
    let each = Budget::new("tenant:test", Amount::tokens(1_000)).name("each").per("agent");
    let apart = || {
        schema
            .of(cycles_tests::builder_with(std::slice::from_ref(&each)))
            .journal_enabled(false)
            .build()
            .unwrap()
    };
    let replicas: Vec<Client> = (0..6).map(|_| apart()).collect();
    for round in 0..20 {
        // They share no account, so only the key keeps them apart.
        let first = reserve_request(1);
        let reserve = async |(at, client): (usize, &Client)| {
            let mut request = first.clone();
            request.subject = request.subject.agent(format!("a{at}"));
            client.api().create_reservation(&request).await.err().map(|error| error.kind())
        };
        let refusals: Vec<_> = join_all(replicas.iter().enumerate().map(reserve))
            .await
            .into_iter()
            .flatten()
            .collect();
        assert_eq!(refusals, [cycles_runtime::ErrorKind::IdempotencyMismatch; 5]);
        let credit = async |client: &Client| {
            client
                .budget("each")
                .of("ada")
                .credit(Amount::tokens(5), format!("k{round}"))
                .await
                .unwrap()
        };
        join_all(replicas.iter().map(credit)).await;
    }
    assert_eq!(replicas[0].budget("each").of("ada").standing().await.unwrap().credit.amount, 100);
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn replicas_with_other_budgets_name_the_difference_and_count_all_spend() {
    let (schema, notices) = (Schema::required(), Arc::new(Mutex::new(Vec::new())));
    replica(&schema, 100).scope(spend(10, 7)).await.unwrap();
    let heard = Arc::clone(&notices);
    let other = schema
        .of(builder(&schema.url, 50))
        .observer(move |it| heard.lock().unwrap().push(it.to_string()))
        .build()
        .unwrap();
    for _ in 0..2 {
        other.scope(spend(10, 7)).await.unwrap();
    }
    let mut said = notices.lock().unwrap().clone();
    said.retain(|text| text.contains("other budgets"));
    assert!(said.len() == 1 && said[0].contains("limit 100 tokens"), "{said:?}");
    assert_eq!(spent_and_held(&other).await, (21, 0));
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn replicas_with_two_limits_warn_once_for_each() {
    for schema in [Schema::required(), super::rolling::fixture()] {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let [low, high] = [100, 120].map(|limit| {
            let heard = Arc::clone(&warnings);
            let budget =
                Budget::new("tenant:rolling", Amount::tokens(limit)).name("plan").warn_at(80);
            let builder = schema.of(builder(&schema.url, 1)).tenant("rolling").budget(budget);
            let builder = builder.observer(move |it| {
                if let Occurrence::BudgetWarning { spent, limit, .. } = it {
                    heard.lock().unwrap().push((spent.amount, limit.amount));
                }
            });
            builder.build().unwrap()
        });
        let take_turns = async |rounds| {
            for replica in [&high, &low].repeat(rounds) {
                replica.scope(spend(1, 1)).await.unwrap();
            }
        };
        take_turns(50).await;
        assert_eq!(*warnings.lock().unwrap(), [(80, 100), (97, 120)]);

        // A top-up takes it under both thresholds, so each is crossed again.
        high.budget("plan").credit(Amount::tokens(40), "invoice").await.unwrap();
        take_turns(15).await;
        assert_eq!(warnings.lock().unwrap().len(), 4);
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_new_budget_misses_the_calls_of_replicas_that_lack_it_and_the_notice_says_so() {
    let (schema, notices) = (Schema::required(), Arc::new(Mutex::new(String::new())));
    let (old, heard) = (replica(&schema, 100), Arc::clone(&notices));
    let added = Budget::new("tenant:test", Amount::tokens(50)).name("added");
    let new = schema.of(builder(&schema.url, 100)).budget(added);
    let new =
        new.observer(move |it| heard.lock().unwrap().push_str(&it.to_string())).build().unwrap();
    for replica in [&old, &new, &old] {
        replica.scope(spend(10, 7)).await.unwrap();
    }
    assert_eq!(new.budget("added").standing().await.unwrap().spent.amount, 7);
    let said = notices.lock().unwrap();
    assert!(
        said.contains("missing there") && said.contains("without the budget are not counted"),
        "{said}"
    );
}
