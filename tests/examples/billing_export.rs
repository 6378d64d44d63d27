//! Bills every charge once, although the exporter keeps being killed.
//!
//! Three processes make calls. A fourth follows the ledger's feed and posts each charge to a mock
//! billing service, and is killed at random. It needs no key, and uses only loopback.
//!
//! ```sh
//! cargo run -p cycles-tests --example billing_export                   # on a file
//! cargo run -p cycles-tests --example billing_export -- POSTGRES_URL   # in a new schema there
//! ```

use std::collections::HashMap;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use cycles_runtime::{Client, Error, FeedKind, Usd, cycles};
use rand::{RngExt, rngs::StdRng};
use serde::{Deserialize, Serialize};

const USERS: [&str; 3] = ["ada", "bob", "cyd"];
const CALLS_EACH: u64 = 300;
const PATIENCE: Duration = Duration::from_mins(2);

/// What a billing service takes. Like real ones, it counts each `id` once however often it comes.
#[derive(Debug, Serialize, Deserialize)]
struct UsageEvent {
    id: String,
    customer: String,
    microcents: i64,
}

/// The part to copy. It stores its cursor only once the service has the page, so a crash repeats
/// some events and skips none.
async fn export(client: &Client, billing_url: &str, cursor_file: &Path) -> Result<()> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let mut cursor =
        if cursor_file.exists() { std::fs::read_to_string(cursor_file)? } else { String::new() };
    loop {
        let page = client.feed().after(&cursor).limit(20).await?;
        for entry in page.entries {
            let (charge, sign) = match entry.kind {
                FeedKind::Charge(charge) => (charge, 1),
                FeedKind::Refund { charge, .. } => (charge, -1),
                _ => continue,
            };
            // A charge has no user if its call had none, or if the user has been erased.
            let Some(customer) = charge.keys.get("dimensions.user").cloned() else { continue };
            let event = UsageEvent {
                id: entry.id,
                customer,
                microcents: sign * i64::try_from(charge.amount)?,
            };
            let request = http.post(billing_url).header("content-type", "application/json");
            request.body(serde_json::to_vec(&event)?).send().await?.error_for_status()?;
        }
        cursor = page.cursor;
        // A rename replaces the file whole.
        let draft = cursor_file.with_extension("new");
        std::fs::write(&draft, &cursor)?;
        std::fs::rename(draft, cursor_file)?;
        if !page.has_more {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

#[cycles(estimate = Usd::from_microcents(1_000), actual = |cost| *cost, dimensions = { "user": user })]
async fn answer(user: &str, number: u64) -> Result<Usd, Error> {
    tokio::time::sleep(Duration::from_millis(3)).await; // Call your model here.
    Ok(Usd::from_microcents(number))
}

/// The events by their ids, and how many requests brought them.
type Billed = Arc<Mutex<(HashMap<String, UsageEvent>, usize)>>;

async fn start_billing_service(billed: Billed) -> Result<String> {
    let take = async |State(billed): State<Billed>, Json(event): Json<UsageEvent>| {
        let mut billed = billed.lock().unwrap();
        billed.0.entry(event.id.clone()).or_insert(event);
        billed.1 += 1;
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/events", listener.local_addr()?);
    let service = Router::new().route("/events", post(take)).with_state(billed);
    tokio::spawn(axum::serve(listener, service).into_future());
    Ok(url)
}

/// Starts this program in another role, with `home` as its directory and none of this one's variables.
fn start(home: &Path, role: [&str; 2]) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command.args(role).env_clear().env("HOME", home).current_dir(home).spawn()?)
}

async fn demonstrate(ledger: &str) -> Result<()> {
    let (home, billed, began) = (tempfile::tempdir()?, Billed::default(), Instant::now());
    let budget = "[[budget]]\nscope = 'tenant:acme'\nper = 'dimensions.user'\nlimit = '$5'";
    std::fs::write(
        home.path().join("cycles.toml"),
        format!("tenant = 'acme'\n{ledger}\n{budget}"),
    )?;
    let url = start_billing_service(Arc::clone(&billed)).await?;
    let writers = USERS.map(|user| start(home.path(), ["call-as", user]));

    let (mut rng, mut kills) = (rand::make_rng::<StdRng>(), 0);
    let count = || billed.lock().unwrap().0.len() as u64;
    let all = USERS.len() as u64 * CALLS_EACH;
    while count() < all && began.elapsed() < PATIENCE {
        let mut exporter = start(home.path(), ["export-to", &url])?;
        let enough = all.min(count() + rng.random_range(1..100));
        while count() < enough && began.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        exporter.kill()?;
        exporter.wait()?;
        kills += 1;
    }
    for writer in writers {
        ensure!(writer?.wait()?.success(), "a writer failed");
    }

    let (events, requests) = &*billed.lock().unwrap();
    println!(
        "The exporter was killed {kills} times, and sent {requests} requests for {} charges.",
        events.len()
    );
    for user in USERS {
        let total: i64 =
            events.values().filter(|it| it.customer == user).map(|it| it.microcents).sum();
        let [total, spent] =
            [total.unsigned_abs(), (1..=CALLS_EACH).sum()].map(Usd::from_microcents);
        println!("{user} spent {spent}, and is billed {total}.");
        ensure!(total == spent, "the bill is wrong");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["export-to", url] => export(&Client::load()?, url, Path::new("cursor")).await,
        ["call-as", user] => {
            for number in 1..=CALLS_EACH {
                answer(user, number).await?;
            }
            Ok(())
        }
        [url] => {
            let schema = format!("billing_export_{}", std::time::UNIX_EPOCH.elapsed()?.as_millis());
            println!("The ledger is the schema {schema}, which you can drop afterwards.");
            demonstrate(&format!("ledger.url = {url:?}\nledger.schema = '{schema}'")).await
        }
        _ => demonstrate("ledger.path = 'ledger.db'").await,
    }
}
