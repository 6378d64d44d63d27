//! The trials that compare contenders. Each gives one figure.

#![expect(clippy::cast_precision_loss, reason = "the figures are far below 2^52")]

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::callers::Caller;
use crate::rounds::percentile;
use crate::{growth, history, ledger, meter, overload};

const WARM_UP: Duration = Duration::from_millis(500);
const SPAN: Duration = Duration::from_secs(2);

pub fn resident_bytes() -> f64 {
    memory_stats::memory_stats().unwrap().physical_mem as f64
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

/// One of the stub's counters.
pub async fn counter(url: &str, name: &str) -> f64 {
    reqwest::get(format!("{url}/{name}")).await.unwrap().text().await.unwrap().parse().unwrap()
}

/// Keeps `callers` calling for `span`, and gives how many calls they finished.
async fn load(caller: &Arc<Caller>, callers: usize, span: Duration) -> f64 {
    let stop = Arc::new(AtomicBool::new(false));
    let mut tasks = JoinSet::new();
    for _ in 0..callers {
        let (caller, stop) = (Arc::clone(caller), Arc::clone(&stop));
        tasks.spawn(async move {
            let mut calls = 0_u64;
            while !stop.load(Ordering::Relaxed) {
                caller.call(async {}).await;
                calls += 1;
            }
            calls
        });
    }
    // A timer of the runtime could be kept waiting by the callers.
    std::thread::spawn(move || {
        std::thread::sleep(span);
        stop.store(true, Ordering::Relaxed);
    });
    tasks.join_all().await.iter().sum::<u64>() as f64
}

async fn rate(caller: &Arc<Caller>, callers: usize, url: &str) -> f64 {
    load(caller, callers, WARM_UP).await;
    let (commits, began) = (counter(url, "commits").await, Instant::now());
    let calls = load(caller, callers, SPAN).await;
    let rate = calls / began.elapsed().as_secs_f64();
    let landed = counter(url, "commits").await - commits;
    assert!(landed == 0.0 || landed >= calls, "calls returned before their commits were made");
    rate
}

async fn lateness(caller: &Arc<Caller>, callers: usize) -> f64 {
    load(caller, callers, WARM_UP).await;
    let ticker = tokio::spawn(async {
        let (began, mut late) = (Instant::now(), Vec::new());
        while began.elapsed() < SPAN {
            let due = tokio::time::Instant::now() + Duration::from_millis(1);
            tokio::time::sleep_until(due).await;
            late.push(micros(due.elapsed()));
        }
        late
    });
    load(caller, callers, SPAN).await;
    percentile(ticker.await.unwrap(), 99)
}

/// Starts `count` calls, 64 at a time, and keeps them all in their bodies. Gives the growth of
/// memory by then.
pub async fn hold(caller: &Arc<Caller>, count: usize) -> f64 {
    load(caller, 64, Duration::from_millis(50)).await;
    let (gate, before) = (Arc::new(Semaphore::new(0)), resident_bytes());
    let (entered, mut entries) = mpsc::unbounded_channel();
    let mut tasks = JoinSet::new();
    for started in 0..count + 64 {
        if started >= 64 {
            entries.recv().await;
        }
        if started < count {
            let (caller, gate, entered) = (Arc::clone(caller), Arc::clone(&gate), entered.clone());
            let work = async move {
                entered.send(()).unwrap();
                drop(gate.acquire().await);
            };
            tasks.spawn(async move { caller.call(work).await });
        }
    }
    let grown = resident_bytes() - before;
    gate.add_permits(64);
    tasks.join_all().await;
    grown
}

#[tokio::main]
pub async fn run(url: &str, shared: &Path, trial: &[&str]) -> f64 {
    let own = tempfile::tempdir_in(shared).unwrap();
    let dir: &Path = own.path();
    let caller = |name, journal| Caller::new(name, url, (journal == "journal").then_some(dir));
    let size = || trial.last().unwrap().parse::<usize>().unwrap();
    match *trial {
        ["rate", name, journal, _] => rate(&caller(name, journal), size(), url).await,
        ["lateness", name, journal] => lateness(&caller(name, journal), 64).await,
        ["lateness", "idle"] => lateness(&caller("floor", "none"), 0).await,
        ["held", name, _] => hold(&caller(name, "none"), size()).await / size() as f64,
        ["flight", figure, _] => growth::flight(&caller("ours", "none"), size()).await.of(figure),
        ["backlog", figure, _] => growth::backlog(url, dir, size(), figure).await,
        ["goodput", load] => overload::goodput(url, dir, load.parse().unwrap()).await,
        ["scopes", figure, _] => growth::scopes(size()).await.of(figure),
        ["calls", figure, _] => growth::calls(&caller("embedded", "none"), size()).await.of(figure),
        ["wildcard", store, _] => {
            growth::wildcard((store == "sqlite").then_some(shared), size()).await
        }
        ["balance", store, _] => {
            ledger::balance((store == "sqlite").then_some(shared), size()).await
        }
        ["budgets", _] => ledger::call_among(size()).await,
        ["prices", file] => crate::prices::start(file == "with"),
        ["meter", figure, with] => meter::trial(url, figure, with == "on").await,
        ["history", figure] => history::trial(shared, figure).await,
        _ => panic!("no such trial"),
    }
}
