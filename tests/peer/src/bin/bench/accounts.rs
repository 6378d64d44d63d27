//! What the feed and erasure cost as the history grows, and what they have cost calls since release 06194be.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use cycles_runtime::{Budget, Client, usd};

use crate::database::{SCHEMA, execute};
use crate::history::charge;
use crate::release::{Probe, figure_of};
use crate::rounds::{Bench, percentile, row};
use crate::trials::micros;

const RELEASE: &str = "06194be";
const SIZES: [usize; 2] = [1_000_000, 100_000];

fn stores() -> Vec<(&'static str, String)> {
    let database = std::env::var("CYCLES_TEST_POSTGRES_URL").ok().map(|url| ("PostgreSQL", url));
    [("a file", "file".to_owned())].into_iter().chain(database).collect()
}

pub fn calls(bench: &Bench) {
    let source = include_str!("../call_rate.rs");
    let probe =
        Probe { name: "call-rate", source, features: &["sqlite", "postgres"], dependencies: "" };
    let probes = probe.build_beside(bench, RELEASE);
    for (name, store) in [("memory", "memory".to_owned())].into_iter().chain(stores()) {
        for callers in ["1", "64"] {
            let [ours, release] = bench.compare_repeatedly(7, &probes, |probe| {
                if name == "PostgreSQL" {
                    execute(&store, &format!("DROP SCHEMA IF EXISTS {SCHEMA} CASCADE; CHECKPOINT"));
                }
                let dir = tempfile::tempdir_in(bench.dir.path()).unwrap();
                figure_of(Command::new(probe).arg(callers).arg(dir.path()).arg(&store))
            });
            row(&format!("calls/s, {name}, {callers} callers, over {RELEASE}"), &ours, &release);
        }
    }
}

/// A ledger with so many charges, of 1,000 users.
struct Filled {
    client: Client,
    /// From all over its feed.
    cursors: Vec<String>,
}

impl Filled {
    async fn new(dir: &Path, store: &str, charges: usize) -> Self {
        let budget = Budget::new("tenant:bench", usd!("$1,000,000")).per("dimensions.user");
        let builder = Client::builder().tenant("bench").budget(budget).journal_enabled(false);
        let builder = match store {
            "file" => builder.ledger_path(dir.join(format!("accounts-{charges}.db"))),
            url => builder.ledger_url(url).ledger_schema(format!("{SCHEMA}_{charges}")),
        };
        let client = builder.build().unwrap();
        charge(&client, charges).await;
        let mut cursors = vec![String::new()];
        for _ in 1..100 {
            let page = client.feed().after(&cursors[cursors.len() - 1]).limit(charges / 100);
            cursors.push(page.await.unwrap().cursor);
        }
        Self { client, cursors }
    }

    async fn read_pages(&self) -> f64 {
        let mut times = Vec::new();
        for cursor in &self.cursors {
            let began = Instant::now();
            assert_eq!(self.client.feed().after(cursor).await.unwrap().entries.len(), 1_000);
            times.push(micros(began.elapsed()));
        }
        percentile(times, 50)
    }

    /// The user has 100 charges, whatever the ledger's size.
    async fn erase_a_user(&self) -> f64 {
        for _ in 0..100 {
            let guard =
                self.client.reserve(usd!("$0.02")).dimension("user", "leaving").await.unwrap();
            guard.commit(usd!("$0.006")).await;
        }
        let began = Instant::now();
        assert!(self.client.erase("dimensions.user", "leaving").await.unwrap());
        micros(began.elapsed()) / 1e3
    }
}

pub fn growth(bench: &Bench) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (name, store) in stores() {
        let drop_schemas = || {
            for size in SIZES.iter().filter(|_| name == "PostgreSQL") {
                execute(&store, &format!("DROP SCHEMA IF EXISTS {SCHEMA}_{size} CASCADE"));
            }
        };
        drop_schemas();
        let ledgers =
            SIZES.map(|size| runtime.block_on(Filled::new(bench.dir.path(), &store, size)));
        let [many, few] = bench.compare(&ledgers, |it| runtime.block_on(it.read_pages()));
        row(&format!("µs a page of the feed, {name}, 1,000,000 over 100,000"), &many, &few);
        let [many, few] = bench.compare(&ledgers, |it| runtime.block_on(it.erase_a_user()));
        row(&format!("ms to erase a user, {name}, 1,000,000 over 100,000"), &many, &few);
        drop_schemas();
    }
}
