//! Prints the calls a second on a ledger with a tenant's and a user's budget. It builds against 06194be as it is.
//!
//! Its arguments are the number of callers, a new directory, and `memory`, `file` or a database's URL.

use std::path::Path;
use std::time::{Duration, Instant};

use cycles_runtime::{Amount, Budget, Client, Error, Period, cycles};

#[cycles(estimate = 10, actual = 7, unit = "tokens", dimensions = { "user": format!("u{user}") })]
async fn guarded(user: u32) -> Result<(), Error> {
    Ok(())
}

async fn rate(callers: u32, span: Duration) -> f64 {
    let began = Instant::now();
    let caller = move |caller: u32| async move {
        let mut calls = 0_u32;
        while began.elapsed() < span {
            guarded((caller * 101 + calls) % 1_000).await.unwrap();
            calls += 1;
        }
        calls
    };
    let tasks: tokio::task::JoinSet<u32> = (0..callers).map(caller).collect();
    f64::from(tasks.join_all().await.iter().sum::<u32>()) / began.elapsed().as_secs_f64()
}

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (callers, dir) = (arguments[1].parse().unwrap(), Path::new(&arguments[2]));
    let tenant = Budget::new("tenant:bench", Amount::tokens(1 << 60));
    let user = tenant.clone().name("user").per("dimensions.user").period(Period::Day);
    let builder = Client::builder().tenant("bench").budget(tenant).budget(user);
    let builder = match arguments[3].as_str() {
        "memory" => builder,
        "file" => builder.ledger_path(dir.join("ledger.db")),
        url => builder.ledger_url(url).ledger_schema("cycles_bench").journal_dir(dir),
    };
    cycles_runtime::set_default_client(builder.build().unwrap());
    rate(callers, Duration::from_millis(300)).await;
    println!("{}", rate(callers, Duration::from_millis(700)).await);
}
