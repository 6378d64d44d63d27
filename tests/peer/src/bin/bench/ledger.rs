//! The ledger's file beside that of the first release, and its speed among many accounts and budgets.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use cycles_runtime::{Amount, Budget, Client, ClientBuilder, Period, Subject};

use crate::growth::populated;
use crate::release::{Probe, figure_of};
use crate::rounds::{Bench, percentile, row};
use crate::trials::micros;

const RELEASE: &str = "372beb7";

pub fn file(bench: &Bench) {
    let source = include_str!("../file_rate.rs");
    let probe = Probe { name: "file-rate", source, features: &["sqlite"], dependencies: "" };
    let probes = probe.build_beside(bench, RELEASE);
    for callers in ["1", "64"] {
        let [ours, release] = bench.compare(&probes, |probe| {
            let dir = tempfile::tempdir_in(bench.dir.path()).unwrap();
            figure_of(Command::new(probe).arg(dir.path().join("ledger.db")).arg(callers))
        });
        row(&format!("calls/s, a file, {callers} callers, over {RELEASE}"), &ours, &release);
    }
}

pub fn reads(bench: &Bench) {
    for store in ["memory", "sqlite"] {
        let [many, few] =
            bench.rounds([1_000_000, 1_000].map(|accounts| format!("balance {store} {accounts}")));
        row(&format!("ns a user's balance, {store}, 1,000,000 accounts over 1,000"), &many, &few);
    }
}

/// The median nanoseconds to read the balance of an agent chosen from all over the ledger.
pub async fn balance(dir: Option<&Path>, count: usize) -> f64 {
    let api = populated(dir.map(|dir| dir.join(format!("{count}.db"))), count).await.api();
    let mut times = Vec::new();
    for n in 0..if dir.is_some() { 2_000 } else { 100_000 } {
        let query = Subject::new().tenant("bench").agent((n * 7_919 % count).to_string()).into();
        let began = Instant::now();
        assert_eq!(api.get_balances(&query).await.unwrap().balances.len(), 1);
        times.push(1e3 * micros(began.elapsed()));
    }
    percentile(times, 50)
}

pub fn budgets(bench: &Bench) {
    let [many, few] = bench.rounds([1_000, 3].map(|count| format!("budgets {count}")));
    row("ns a call that 3 named budgets cover, of 1,000 over of 3", &many, &few);
}

/// The mean nanoseconds of a call. The budgets that do not cover it are for other plans, other
/// tenants and other actions.
pub async fn call_among(count: usize) -> f64 {
    let budget = |n: usize| {
        let (tenant, own) =
            (if n % 3 == 2 && n > 2 { format!("t{n}") } else { "bench".into() }, n / 3);
        let budget =
            Budget::new(format!("tenant:{tenant}"), Amount::tokens(1 << 60)).name(n.to_string());
        match n % 3 {
            0 => budget
                .per("dimensions.user")
                .when("dimensions.plan", format!("plan{own}"))
                .period(Period::Day),
            1 => budget.when("action_name", format!("model{own}")),
            _ => budget,
        }
    };
    let client = (0..count)
        .map(budget)
        .fold(Client::builder().tenant("bench"), ClientBuilder::budget)
        .build()
        .unwrap();
    let began = Instant::now();
    for _ in 0..200_000 {
        let reserve = client.reserve(Amount::tokens(10)).action_name("model0");
        let guard = reserve.dimension("user", "ada").dimension("plan", "plan0").await.unwrap();
        assert_eq!(guard.call().balances().len(), 3);
        guard.commit(7).await;
    }
    micros(began.elapsed()) / 200.0
}
