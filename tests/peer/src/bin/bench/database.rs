//! The ledger in PostgreSQL, beside two plain autocommit `UPDATE`s of one row for each call.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cycles_runtime::{Amount, Budget, Client, Error, Period, cycles};
use tokio::task::JoinSet;

use crate::rounds::{Bench, row};

pub const SCHEMA: &str = "cycles_bench";
const WARM_UP: Duration = Duration::from_secs(1);
const SPAN: Duration = Duration::from_secs(4);

#[cycles(estimate = 10, actual = 7, unit = "tokens", dimensions = { "user": format!("u{user}") }, client = client)]
async fn guarded(client: &Client, user: u64) -> Result<(), Error> {
    Ok(())
}

fn client(url: &str, journal: &std::path::Path) -> Client {
    let tenant = Budget::new("tenant:bench", Amount::tokens(1 << 60));
    let user = tenant.clone().name("user").per("dimensions.user").period(Period::Day);
    let builder = Client::builder().tenant("bench").budget(tenant).budget(user);
    builder.ledger_url(url).ledger_schema(SCHEMA).journal_dir(journal).build().unwrap()
}

pub async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, io) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(io);
    client
}

#[tokio::main]
pub async fn execute(url: &str, statements: &str) {
    connect(url).await.batch_execute(statements).await.unwrap();
}

/// Counts the calls that end within the span after the warm-up.
async fn count(began: Instant, mut call: impl AsyncFnMut()) -> u32 {
    let mut calls = 0;
    while began.elapsed() < WARM_UP + SPAN {
        call().await;
        calls += u32::from((WARM_UP..WARM_UP + SPAN).contains(&began.elapsed()));
    }
    calls
}

/// One process of a trial. Gives its calls a second.
#[tokio::main]
pub async fn trial(url: &str, dir: &str, who: &str, callers: u64, users: u64) -> f64 {
    let journal = tempfile::tempdir_in(dir).unwrap();
    let (ours, began, mut tasks) = (client(url, journal.path()), Instant::now(), JoinSet::new());
    for caller in 0..callers {
        if who == "ours" {
            let (ours, mut n) =
                (ours.clone(), u64::from(std::process::id()) * 1_009 + caller * 104_729);
            tasks.spawn(count(began, async move || {
                n += 7_919;
                guarded(&ours, n % users).await.unwrap();
            }));
            continue;
        }
        let plain = connect(url).await;
        let update = plain
            .prepare(&format!("UPDATE {SCHEMA}.plain SET spent = spent + 1 WHERE id = 1"))
            .await
            .unwrap();
        tasks.spawn(count(began, async move || {
            for _ in 0..2 {
                plain.execute(&update, &[]).await.unwrap();
            }
        }));
    }
    f64::from(tasks.join_all().await.iter().sum::<u32>()) / SPAN.as_secs_f64()
}

/// Makes the schema anew, with so many users' accounts, each a copy of a real one.
#[tokio::main]
async fn prepare(url: &str, bench: &Bench, users: u64) {
    let db = connect(url).await;
    db.batch_execute(&format!("DROP SCHEMA IF EXISTS {SCHEMA} CASCADE")).await.unwrap();
    guarded(&client(url, bench.dir.path()), 0).await.unwrap();
    let copies = format!(
        "SET search_path = {SCHEMA}; CREATE TABLE plain (id int PRIMARY KEY, spent bigint); INSERT INTO plain VALUES (1, 0);
         INSERT INTO accounts SELECT replace(id, ':u0', ':u' || n), replace(path, ':u0', ':u' || n), unit, droppable_ms, record
            FROM accounts, generate_series(1, {users} - 1) n WHERE path LIKE '%:u0%';
         INSERT INTO segments SELECT unnest(string_to_array(path, '/')), id FROM accounts ON CONFLICT DO NOTHING"
    );
    for statement in [&copies, "VACUUM ANALYZE accounts, segments", "CHECKPOINT"] {
        db.batch_execute(statement).await.unwrap();
    }
    let accounts: i64 = db.query_one("SELECT count(*) FROM accounts", &[]).await.unwrap().get(0);
    assert_eq!(accounts.unsigned_abs(), users + 1);
}

/// Gives the URL of a relay that holds each of the client's messages for `delay`.
pub fn delayed(url: &str, delay: Duration) -> String {
    let mut url = reqwest::Url::parse(url).unwrap();
    let behind = (url.host_str().unwrap().to_owned(), url.port().unwrap_or(5432));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let pump = |mut from: TcpStream, mut to: TcpStream, delay: Duration| {
        let mut bytes = vec![0; 1 << 20];
        to.set_nodelay(true).unwrap();
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            std::thread::sleep(delay);
            drop(to.write_all(&bytes[..count]));
        }
        drop(to.shutdown(std::net::Shutdown::Both));
    };
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(&behind).unwrap();
            let (near_too, far_too) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            std::thread::spawn(move || pump(near, far, delay));
            std::thread::spawn(move || pump(far_too, near_too, Duration::ZERO));
        }
    });
    url.into()
}

fn rate(bench: &Bench, url: &str, who: &str, [processes, callers, users]: [u64; 3]) -> f64 {
    let start = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["database-trial", url]).arg(bench.dir.path()).arg(who);
        command
            .args([callers / processes, users].map(|it| it.to_string()))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let children: Vec<_> = (0..processes).map(start).collect();
    let said = children.into_iter().map(|child| child.wait_with_output().unwrap().stdout);
    said.map(|said| String::from_utf8_lossy(&said).trim().parse::<f64>().unwrap()).sum()
}

pub fn report(bench: &Bench) {
    let Ok(url) = std::env::var("CYCLES_TEST_POSTGRES_URL") else {
        return println!("PostgreSQL is left out: CYCLES_TEST_POSTGRES_URL is not set");
    };
    for (label, through, users) in [
        ("", url.clone(), 1_000),
        (", +1 ms", delayed(&url, Duration::from_millis(1)), 1_000),
        (", 1,000,000 accounts", url.clone(), 1_000_000),
    ] {
        prepare(&url, bench, users);
        for (processes, callers) in [(1, 1), (1, 64), (4, 64)] {
            let [ours, plain] = bench.compare(&["ours", "plain"], |who| {
                rate(bench, &through, who, [processes, callers, users])
            });
            row(
                &format!("calls/s, PostgreSQL{label}, {callers} callers in {processes}"),
                &ours,
                &plain,
            );
        }
    }
}
