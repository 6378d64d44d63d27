//! A report over many charges, beside plain SQL, and what it costs the calls that go on meanwhile.

#![expect(clippy::cast_precision_loss, reason = "the figures are far below 2^52")]

use std::path::Path;
use std::time::Instant;

use cycles_runtime::{Budget, Client, Metrics, usd};

use crate::rounds::{Bench, percentile, row};
use crate::trials::micros;

const CHARGES: usize = 1_000_000;
const AT_ONCE: usize = 256;
const SQL: &str =
    "SELECT dimensions ->> 'user', model, unit, sum(amount), count(*), sum(tokens_input),
                   sum(tokens_output) FROM history GROUP BY 1, 2, 3 ORDER BY 4 DESC";

pub fn report(bench: &Bench) {
    let [ours, sql, during, quiet, bytes] = bench.rounds(
        ["report", "sql", "during", "quiet", "bytes"].map(|trial| format!("history {trial}")),
    );
    row("µs a report over 1,000,000 charges, over GROUP BY", &ours, &sql);
    row("µs a live call during reports, over none", &during, &quiet);
    println!("  bytes a charge: {:.0}", bytes[0]);
}

async fn call(client: &Client, n: usize) {
    let (user, model) = (
        format!("user-{}@example.com", n % 1_000),
        ["gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5"][n % 3],
    );
    let reserve = client.reserve(usd!("$0.02")).action_kind("llm.completion").action_name(model);
    let guard = reserve.dimension("user", user).dimension("plan", "free").await.unwrap();
    guard
        .call()
        .set_metrics(Metrics::new().tokens_input(1_200).tokens_output(300).model_version(model));
    guard.commit(usd!("$0.006")).await;
}

pub async fn charge(client: &Client, count: usize) {
    let share = |first| {
        let client = client.clone();
        async move {
            for n in (first..count).step_by(AT_ONCE) {
                call(&client, n).await;
            }
        }
    };
    (0..AT_ONCE).map(share).collect::<tokio::task::JoinSet<()>>().join_all().await;
}

pub async fn trial(dir: &Path, figure: &str) -> f64 {
    let (path, growth) = (dir.join("history.db"), dir.join("history.bytes"));
    let budget = Budget::new("tenant:bench", usd!("$1,000,000")).per("dimensions.user");
    let client =
        Client::builder().tenant("bench").budget(budget).ledger_path(&path).build().unwrap();
    let db = rusqlite::Connection::open(&path).unwrap();
    if !growth.exists() {
        // By then the file has all the reservations that it keeps.
        let size = || {
            db.query_row(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
                [],
                |row| row.get::<_, f64>(0),
            )
            .unwrap()
        };
        charge(&client, CHARGES / 5).await;
        let before = size();
        charge(&client, CHARGES / 5 * 4).await;
        std::fs::write(&growth, ((size() - before) / (CHARGES / 5 * 4) as f64).to_string())
            .unwrap();
    }
    let (query, began) = (client.spend().by(["dimensions.user", "model"]), Instant::now());
    match figure {
        "bytes" => return std::fs::read_to_string(growth).unwrap().parse().unwrap(),
        "report" => assert_eq!(query.await.unwrap().rows.len(), 3_000),
        "sql" => {
            assert_eq!(db.prepare(SQL).unwrap().query_map([], |_| Ok(())).unwrap().count(), 3_000);
        }
        _ => {
            let reporting = (figure == "during")
                .then(|| tokio::spawn(async move { while query.clone().await.is_ok() {} }));
            let mut times = Vec::new();
            for n in 0..2_000 {
                let began = Instant::now();
                call(&client, n).await;
                times.push(micros(began.elapsed()));
            }
            reporting.inspect(tokio::task::JoinHandle::abort);
            return percentile(times, 50);
        }
    }
    micros(began.elapsed())
}
