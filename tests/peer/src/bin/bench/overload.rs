//! Goodput when calls arrive at a fixed rate, whether or not the client keeps up.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use cycles_runtime::Amount;
use tokio::task::JoinSet;

use crate::callers::Caller;
use crate::rounds::{Bench, row};
use crate::stub::SLOW;
use crate::trials::counter;

/// The default of `server.max_requests`.
const MAX_REQUESTS: f64 = 128.0;
const TICK: Duration = Duration::from_millis(10);
/// Longer than the timeout, so that the queue is full when counting starts.
const WARM_UP_SECONDS: u32 = 7;
const COUNTED_SECONDS: u32 = 5;

/// Calls a second, at two requests each.
fn capacity() -> f64 {
    MAX_REQUESTS / (2.0 * SLOW.as_secs_f64())
}

pub fn report(bench: &Bench) {
    let loads = [0.5, 1.0, 1.5, 2.0, 3.0];
    let curve = bench.rounds(loads.map(|load| format!("goodput {load}")));
    for (load, goodput) in loads.iter().zip(curve) {
        let label = format!("calls/s finished at {load} times capacity, over capacity");
        row(&label, &goodput, &vec![capacity(); goodput.len()]);
    }
}

pub async fn goodput(url: &str, dir: &Path, load: f64) -> f64 {
    let Caller::Ours(client) = &*Caller::new("ours", &format!("{url}/slow"), Some(dir)) else {
        unreachable!()
    };
    let open_holds = async || counter(url, "holds").await - counter(url, "commits").await;
    let (finished, holds_before) = (Arc::new(AtomicU32::new(0)), open_holds().await);
    let (mut ticks, mut tasks, mut due) = (tokio::time::interval(TICK), JoinSet::new(), 0.0);
    for tick in 0..(WARM_UP_SECONDS + COUNTED_SECONDS) * 100 {
        ticks.tick().await;
        if tick == WARM_UP_SECONDS * 100 {
            finished.store(0, SeqCst);
        }
        due += load * capacity() * TICK.as_secs_f64();
        while due >= 1.0 {
            due -= 1.0;
            let (reserve, finished) = (client.reserve(Amount::tokens(10)), Arc::clone(&finished));
            tasks.spawn(async move {
                if let Ok(guard) = reserve.await {
                    guard.commit(7).await;
                    finished.fetch_add(1, SeqCst);
                }
            });
        }
    }
    let goodput = f64::from(finished.load(SeqCst)) / f64::from(COUNTED_SECONDS);
    tasks.join_all().await;
    assert!((open_holds().await - holds_before).abs() < 1.0, "some holds have no call");
    goodput
}
