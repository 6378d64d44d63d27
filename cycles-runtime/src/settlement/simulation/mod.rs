//! A deterministic simulation of several clients that settle spend under random faults.
//!
//! Each client has the real settlement core and the real lease rules, and the authority is the real
//! ledger. The clocks, the network, the disks and the code that performs effects are simulated. A
//! seed decides everything, so a failure can be replayed.
//!
//! `SIM_SEEDS` is one seed or a range such as `0..200`, and `SIM_TRACE=1` prints every step.

mod calls;
mod disk;
mod journals;
mod leases;
mod network;
mod oracle;
mod process;
mod regressions;
mod rng;
mod scenario;
mod trace;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use self::trace::Counts;
use self::world::World;

const QUICK_SEEDS: Range<u64> = 0..200;

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIM_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| -> u64 {
        text.trim().parse().expect("SIM_SEEDS is one seed, or a range such as 0..200")
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn replay_command(seed: u64) -> String {
    format!(
        "SIM_SEEDS={seed} SIM_TRACE=1 cargo test -p cycles-runtime --all-features --lib simulation -- --nocapture"
    )
}

#[test]
fn spend_is_charged_exactly_once_under_random_faults() {
    let (seeds, prints_steps) = (chosen_seeds(), std::env::var_os("SIM_TRACE").is_some());
    assert!(!seeds.is_empty(), "SIM_SEEDS has no seed in it");
    let (mut counts, mut failed) = (Counts::new(), Vec::new());
    // The test harness may have printed the test's name on the current line.
    println!();
    for seed in seeds.clone() {
        let Ok(trace) = catch_unwind(|| World::new(seed, prints_steps).run()) else {
            println!("seed {seed} failed; replay it with\n{}", replay_command(seed));
            failed.push(seed);
            continue;
        };
        println!("seed {seed} trace {}", trace.hash());
        for (name, count) in trace.counts {
            *counts.entry(name).or_default() += count;
        }
    }
    println!("{counts:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if seeds.start == 0 && seeds.end >= QUICK_SEEDS.end {
        let missed: Vec<_> =
            trace::EXPECTED.iter().filter(|it| !counts.contains_key(**it)).collect();
        assert!(missed.is_empty(), "no seed got as far as {missed:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_trace_and_another_seed_another() {
    let hashes = || [0, 1, 2, 3, 4, 5, 6, 7].map(|seed| World::new(seed, false).run().hash());
    let first = hashes();
    assert_eq!(first, hashes());
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]), "{first:?}");
}
