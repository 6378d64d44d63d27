//! Measures this SDK beside the official one and beside bare HTTP. Arguments choose sections.
//!
//! Each trial is a process of its own, against one stub in another. Within a round the trials
//! run one after another, in an order that alternates; a ratio compares trials of one round.

mod accounts;
mod build_cost;
mod callers;
mod database;
mod fleet;
mod growth;
mod history;
mod ledger;
mod meter;
mod overload;
mod prices;
mod proxy;
mod release;
mod rounds;
mod stub;
mod trials;

use std::path::Path;

use rounds::{Bench, row};

fn throughput(bench: &Bench) {
    for callers in [1, 64, 1024] {
        let trials =
            ["ours", "peer", "ours-on-reqwest"].map(|sdk| format!("rate {sdk} journal {callers}"));
        let [ours, peer, on_reqwest] = bench.rounds(trials);
        row(&format!("calls/s, journals on, {callers} callers, over the peer"), &ours, &peer);
        row("  with reqwest in place of hyper's client", &on_reqwest, &peer);
    }
}

fn unjournaled(bench: &Bench) {
    let contenders = ["ours", "peer", "floor", "ours-on-reqwest"];
    let [ours, peer, floor, on_reqwest] =
        bench.rounds(contenders.map(|sdk| format!("rate {sdk} none 64")));
    row("calls/s, journals off, 64 callers, over the peer", &ours, &peer);
    row("  over the floor", &ours, &floor);
    row("  with reqwest in place of hyper's client, over the peer", &on_reqwest, &peer);
}

fn embedded(bench: &Bench) {
    let [ours, peer] = bench.rounds(["rate embedded none 1", "rate peer none 1"]);
    row("calls/s, embedded, 1 caller, over the peer with no journal", &ours, &peer);
}

fn lateness(bench: &Bench) {
    let [ours, peer, unjournaled, floor, idle] = bench.rounds([
        "lateness ours journal",
        "lateness peer journal",
        "lateness ours none",
        "lateness floor none",
        "lateness idle",
    ]);
    row("p99 lateness of a 1 ms ticker in µs, over the peer", &ours, &peer);
    row("  over ours with no journal", &ours, &unjournaled);
    row("  over the floor", &ours, &floor);
    row("  over an idle runtime", &ours, &idle);
}

fn memory(bench: &Bench) {
    let [ours, peer] = bench.rounds(["held ours 10000", "held peer 10000"]);
    row("bytes a held reservation, 10,000 held, over the peer", &ours, &peer);
}

fn backlog(bench: &Bench) {
    let [during, quiet, connections] =
        bench.rounds(["backlog latency 10000", "backlog latency 0", "backlog connections 10000"]);
    row("µs a live call, 10,000 records of other budgets pending, over none", &during, &quiet);
    println!("  most connections: {}", connections.iter().copied().fold(0.0, f64::max));
}

fn growth(bench: &Bench) {
    for (label, trial, small) in [
        ("calls in flight, µs", "flight time", 2_000),
        ("calls in flight, bytes", "flight memory", 2_000),
        ("pending records, µs", "backlog time", 2_000),
        ("pending records, bytes", "backlog memory", 2_000),
        ("budget scopes, µs", "scopes time", 20_000),
        ("budget scopes, bytes", "scopes memory", 20_000),
        ("embedded calls, bytes", "calls memory", 100_000),
    ] {
        let [large, base] = bench.rounds([small * 10, small].map(|size| format!("{trial} {size}")));
        row(&format!("{label}, {} over {small}", small * 10), &large, &base);
    }
}

fn wildcards(bench: &Bench) {
    for store in ["memory", "sqlite"] {
        let [many, few] =
            bench.rounds([100_000, 1_000].map(|scopes| format!("wildcard {store} {scopes}")));
        row(&format!("ns a call, {store} ledger, 100,000 scopes over 1,000"), &many, &few);
    }
}

type Section = (&'static str, fn(&Bench));

const SECTIONS: [Section; 23] = [
    ("throughput", throughput),
    ("unjournaled", unjournaled),
    ("embedded", embedded),
    ("lateness", lateness),
    ("memory", memory),
    ("backlog", backlog),
    ("overload", overload::report),
    ("growth", growth),
    ("wildcards", wildcards),
    ("file", ledger::file),
    ("reads", ledger::reads),
    ("budgets", ledger::budgets),
    ("history", history::report),
    ("release", accounts::calls),
    ("accounts", accounts::growth),
    ("postgres", database::report),
    ("locked", fleet::locked),
    ("turns", fleet::turns),
    ("snapshot", fleet::snapshot),
    ("meter", meter::report),
    ("prices", prices::report),
    ("proxy", proxy::report),
    ("build", build_cost::report),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match words[..] {
        ["stub"] => stub::serve(),
        ["trial", url, dir, ref trial @ ..] => {
            println!("{}", trials::run(url, Path::new(dir), trial));
        }
        ["database-trial", url, dir, who, callers, users] => {
            println!(
                "{}",
                database::trial(url, dir, who, callers.parse().unwrap(), users.parse().unwrap())
            );
        }
        _ => {
            let names = SECTIONS.map(|section| section.0);
            assert!(words.iter().all(|word| names.contains(word)), "the sections are {names:?}");
            let bench = Bench::start();
            println!("{:<62} {:>7} {:<15} medians", "measure", "ratio", "(range)");
            for (_, section) in SECTIONS.iter().filter(|s| words.is_empty() || words.contains(&s.0))
            {
                section(&bench);
            }
        }
    }
}
