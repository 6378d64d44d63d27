//! The ledger in PostgreSQL under strain: a locked account, many distant replicas, and a long snapshot.

use std::time::{Duration, Instant};

use cycles_runtime::{Amount, Budget, Client, Error, Period};
use tokio::task::JoinSet;

use crate::database::{SCHEMA, connect, delayed, execute};
use crate::rounds::{Bench, row};

const TENANTS: u64 = 20;
const REPLICAS: u32 = 64;

/// Gives the URL of a database with no ledger, if there is one to use.
fn empty_database() -> Option<String> {
    let Ok(url) = std::env::var("CYCLES_TEST_POSTGRES_URL") else {
        println!("PostgreSQL is left out: CYCLES_TEST_POSTGRES_URL is not set");
        return None;
    };
    execute(&url, &format!("DROP SCHEMA IF EXISTS {SCHEMA} CASCADE"));
    Some(url)
}

/// Each tenant has an account, and so has each of its users.
fn client(url: &str, journal: &tempfile::TempDir) -> Client {
    let tenant = Budget::new("tenant:*", Amount::tokens(1 << 60));
    let user = tenant.clone().name("user").per("dimensions.user").period(Period::Day);
    let builder = Client::builder().budget(tenant).budget(user).journal_dir(journal.path());
    builder.ledger_url(url).ledger_schema(SCHEMA).build().unwrap()
}

/// Gives the longer of its two waits, for the hold and for the commit.
async fn call(client: &Client, tenant: u64, user: u64) -> Result<Duration, Error> {
    let began = Instant::now();
    let reserve = client.reserve(Amount::tokens(10)).tenant(format!("t{tenant}"));
    let guard = reserve.dimension("user", format!("u{user}")).await?;
    let for_the_hold = began.elapsed();
    guard.commit(7).await;
    Ok(for_the_hold.max(began.elapsed().saturating_sub(for_the_hold)))
}

/// Calls a second of all tenants but the first, with three callers for each. The time starts with the lock.
#[tokio::main]
async fn rate_of_the_others(bench: &Bench, url: &str, is_locked: bool) -> f64 {
    const SPAN: Duration = Duration::from_secs(4);
    let journal = tempfile::tempdir_in(bench.dir.path()).unwrap();
    let (client, psql) = (client(url, &journal), connect(url).await);
    call(&client, 0, 0).await.unwrap();
    if is_locked {
        let lock =
            format!("BEGIN; SELECT FROM {SCHEMA}.accounts WHERE path = 'tenant:t0' FOR UPDATE");
        psql.batch_execute(&lock).await.unwrap();
    }
    let (began, mut first, mut others) = (Instant::now(), JoinSet::new(), JoinSet::new());
    for caller in 0..TENANTS * 3 {
        let (client, tenant) = (client.clone(), caller % TENANTS);
        let calls = async move {
            let mut served = 0;
            while began.elapsed() < SPAN {
                let is_served = call(&client, tenant, caller).await.is_ok();
                served += u32::from(is_served && began.elapsed() < SPAN);
            }
            served
        };
        if tenant == 0 {
            first.spawn(calls)
        } else {
            others.spawn(calls)
        };
    }
    let served: u32 = others.join_all().await.iter().sum();
    psql.batch_execute("ROLLBACK").await.unwrap();
    first.join_all().await;
    client.shutdown(None).await;
    f64::from(served) / SPAN.as_secs_f64()
}

pub fn locked(bench: &Bench) {
    let Some(url) = empty_database() else { return };
    let [locked, free] = bench.compare(&[true, false], |&it| rate_of_the_others(bench, &url, it));
    row("calls/s of 19 tenants, with the 20th locked over with it free", &locked, &free);
}

/// In milliseconds: the longest wait, and the time in which every replica could have one turn.
#[tokio::main]
async fn longest_and_fair_wait(bench: &Bench, url: &str) -> [f64; 2] {
    const SPAN: Duration = Duration::from_secs(20);
    let journal = tempfile::tempdir_in(bench.dir.path()).unwrap();
    let replicas: Vec<Client> = (0..REPLICAS).map(|_| client(url, &journal)).collect();
    for replica in &replicas {
        call(replica, 0, 0).await.unwrap();
    }
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for (user, replica) in (0..).zip(replicas) {
        tasks.spawn(async move {
            let (mut turns, mut longest) = (0, Duration::ZERO);
            while began.elapsed() < SPAN {
                let asked = Instant::now();
                let waited = call(&replica, 0, user).await;
                turns += if waited.is_ok() { 2 } else { 0 };
                longest = longest.max(waited.unwrap_or_else(|_| asked.elapsed()));
            }
            (turns, longest)
        });
    }
    let all = tasks.join_all().await;
    let fair = began.elapsed() * REPLICAS / all.iter().map(|it| it.0).sum::<u32>();
    [all.iter().map(|it| it.1).max().unwrap(), fair].map(|wait| wait.as_secs_f64() * 1_000.0)
}

pub fn turns(bench: &Bench) {
    let Some(url) = empty_database() else { return };
    let distant = delayed(&url, Duration::from_millis(20));
    let (longest, fair): (Vec<f64>, Vec<f64>) =
        (0..3).map(|_| longest_and_fair_wait(bench, &distant).into()).unzip();
    row("ms, the longest wait of 64 replicas 20 ms away, over a fair turn", &longest, &fair);
}

/// One caller's calls a second, in each ten seconds of three minutes.
#[tokio::main]
async fn rates_under_a_snapshot(bench: &Bench, url: &str) -> Vec<f64> {
    const STEP: Duration = Duration::from_secs(10);
    let journal = tempfile::tempdir_in(bench.dir.path()).unwrap();
    let (client, dump) = (client(url, &journal), connect(url).await);
    call(&client, 0, 0).await.unwrap();
    dump.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    let (mut rates, mut user) = (Vec::new(), 0);
    for step in 0..19 {
        if step == 18 {
            dump.batch_execute("ROLLBACK").await.unwrap();
        }
        let (began, mut calls) = (Instant::now(), 0_u32);
        while began.elapsed() < STEP {
            user = (user + 1) % 1_000;
            call(&client, 0, user).await.unwrap();
            calls += 1;
        }
        rates.push(f64::from(calls) / STEP.as_secs_f64());
    }
    rates
}

pub fn snapshot(bench: &Bench) {
    let Some(url) = empty_database() else { return };
    let rates = rates_under_a_snapshot(bench, &url);
    row(
        "calls/s, 1 caller, 3 minutes into a snapshot over at its start",
        &rates[17..18],
        &rates[..1],
    );
    row("  just after it has ended", &rates[18..], &rates[..1]);
}
