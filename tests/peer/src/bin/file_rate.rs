//! Prints the calls a second on a ledger's file. It builds against 372beb7 as it is.
//!
//! Its arguments are the file and the number of callers.

use std::time::{Duration, Instant};

use cycles_runtime::{Amount, Budget, Client, Error, cycles};

#[cycles(estimate = 10, actual = 7, unit = "tokens")]
async fn guarded() -> Result<(), Error> {
    Ok(())
}

async fn rate(callers: u32, span: Duration) -> f64 {
    let began = Instant::now();
    let caller = move |_| async move {
        let mut calls = 0_u32;
        while began.elapsed() < span {
            guarded().await.unwrap();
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
    let budget = Budget::new("tenant:bench", Amount::tokens(1 << 60));
    let builder = Client::builder().tenant("bench").budget(budget).ledger_path(&arguments[1]);
    cycles_runtime::set_default_client(builder.build().unwrap());
    let callers = arguments[2].parse().unwrap();
    rate(callers, Duration::from_millis(500)).await;
    // Long enough for a fast ledger to be forgetting old reservations too.
    println!("{}", rate(callers, Duration::from_secs(if callers > 1 { 8 } else { 2 })).await);
}
