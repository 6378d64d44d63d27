//! The trials that compare a size with a larger one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cycles_runtime::{Amount, Budget, Client};

use crate::callers::Caller;
use crate::rounds::percentile;
use crate::trials::{counter, hold, micros, resident_bytes};

pub struct Cost {
    time: Duration,
    memory: f64,
}

impl Cost {
    async fn measure(work: impl Future) -> Self {
        let (before, began) = (resident_bytes(), Instant::now());
        let _kept = work.await;
        Self { time: began.elapsed(), memory: resident_bytes() - before }
    }

    async fn time(work: impl Future) -> Duration {
        let began = Instant::now();
        work.await;
        began.elapsed()
    }

    pub fn of(self, figure: &str) -> f64 {
        if figure == "time" { micros(self.time) } else { self.memory }
    }
}

pub async fn flight(caller: &Arc<Caller>, count: usize) -> Cost {
    let began = Instant::now();
    let memory = hold(caller, count).await;
    Cost { time: began.elapsed(), memory }
}

pub async fn calls(caller: &Caller, count: usize) -> Cost {
    Cost::measure(async {
        for _ in 0..count {
            caller.call(async {}).await;
        }
    })
    .await
}

/// Leaves `count` records under their standard names, as an outage would. They are in
/// another unit than the live calls, which would otherwise wait for them.
async fn plant(url: &str, dir: &Path, count: usize) {
    let Caller::Ours(client) = &*Caller::new("ours", url, Some(dir)) else { unreachable!() };
    client.reserve(Amount::tokens(1)).await.unwrap().commit(1).await;
    client.shutdown(None).await;
    let folder = std::fs::read_dir(dir).unwrap().next().unwrap().unwrap().path();
    for n in 0..count {
        let id = format!("old-{n}");
        let body = serde_json::json!({ "idempotency_key": id, "actual": Amount::credits(7) });
        let record = serde_json::json!({ "version": 1, "reservation_id": id, "base_url": url, "commit_body": body });
        let name = format!("v2-{}.json", hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&id)));
        std::fs::write(folder.join(name), record.to_string()).unwrap();
    }
}

pub async fn backlog(url: &str, dir: &Path, count: usize, figure: &str) -> f64 {
    plant(url, dir, count).await;
    let connections = counter(url, "connections").await;
    let caller = Caller::new("ours", url, Some(dir));
    let Caller::Ours(client) = &*caller else { unreachable!() };
    if figure == "latency" {
        let mut times = Vec::new();
        for _ in 0..1_000 {
            times.push(micros(Cost::time(caller.call(async {})).await));
        }
        assert!(
            count == 0 || client.status().await.to_json()["pending_records"] != 0,
            "the backlog ran out"
        );
        return percentile(times, 50);
    }
    let cost =
        Cost::measure(async { assert!(client.flush(Duration::from_mins(2)).await.is_settled()) })
            .await;
    // Asking for the count takes a connection too.
    if figure == "connections" {
        counter(url, "connections").await - connections - 1.0
    } else {
        cost.of(figure)
    }
}

/// A ledger in which `count` agents have each used their budget.
pub async fn populated(file: Option<PathBuf>, count: usize) -> Client {
    let (has_file, is_done) = (file.is_some(), file.as_ref().is_some_and(|file| file.exists()));
    let builder = Client::builder()
        .tenant("bench")
        .budget(Budget::new("tenant:bench/agent:*", Amount::tokens(1 << 40)));
    let client =
        file.into_iter().fold(builder, cycles_runtime::ClientBuilder::ledger_path).build().unwrap();
    // Calls on a file are quicker together.
    let at_once = if has_file { 256 } else { 1 };
    let share = |first| {
        let client = client.clone();
        async move {
            for agent in (first..count).step_by(at_once) {
                client
                    .reserve(Amount::tokens(1))
                    .agent(agent.to_string())
                    .await
                    .unwrap()
                    .commit(1)
                    .await;
            }
        }
    };
    (0..at_once)
        .filter(|_| !is_done)
        .map(share)
        .collect::<tokio::task::JoinSet<()>>()
        .join_all()
        .await;
    client
}

pub async fn scopes(count: usize) -> Cost {
    Cost::measure(populated(None, count)).await
}

/// The median nanoseconds of a call by an agent chosen from all over the ledger.
pub async fn wildcard(dir: Option<&Path>, count: usize) -> f64 {
    let client = populated(dir.map(|dir| dir.join(format!("{count}.db"))), count).await;
    let mut times = Vec::new();
    for n in 0..if dir.is_some() { 2_000 } else { 100_000 } {
        let reserve = client.reserve(Amount::tokens(10)).agent((n * 7_919 % count).to_string());
        times
            .push(1e3 * micros(Cost::time(async { reserve.await.unwrap().commit(7).await }).await));
    }
    percentile(times, 50)
}
