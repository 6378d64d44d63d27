//! What the attribute adds to a build, beside `#[tracing::instrument]`, and the count of crates.

#![expect(clippy::cast_precision_loss, reason = "the figures are far below 2^52")]

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::rounds::{Bench, row};

const FUNCTIONS: usize = 200;
const CYCLES: &str = r#"#[cycles_runtime::cycles(estimate = prompt.len() * 2, actual = |n| *n, unit = "tokens", agent = user)]"#;
const INSTRUMENT: &str = "#[tracing::instrument]";
const VARIANTS: [(&str, &str); 3] = [("plain", ""), ("cycles", CYCLES), ("instrument", INSTRUMENT)];

/// Every variant uses each attribute once, so that only the cost of the 200 differs.
fn program(attribute: &str) -> String {
    let (mut functions, mut calls) = (String::new(), String::new());
    for (n, attribute) in [CYCLES, INSTRUMENT].into_iter().chain([attribute; FUNCTIONS]).enumerate()
    {
        writeln!(
            functions,
            "{attribute}\nasync fn f{n}(user: &str, prompt: &str) -> Result<usize, cycles_runtime::Error> {{
                tokio::task::yield_now().await;
                Ok(std::hint::black_box(user.len() + prompt.len() + {n}))
            }}"
        )
        .unwrap();
        writeln!(calls, "drop(runtime.block_on(Box::pin(f{n}(&text, &text)) as std::pin::Pin<Box<dyn Future<Output = _>>>));").unwrap();
    }
    format!(
        "{functions}\nfn main() {{
            let text: String = std::env::args().collect();
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            {calls}
        }}"
    )
}

pub fn cargo(dir: &Path, arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(dir).env("CARGO_INCREMENTAL", "0").env("CARGO_TARGET_DIR", target());
    let output = command.args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Kept between runs, since the dependencies take a while.
pub fn target() -> std::path::PathBuf {
    std::env::current_exe().unwrap().with_file_name("build-cost")
}

pub fn package(dir: &Path, dependencies: &str) {
    fs::create_dir_all(dir.join("src/bin")).unwrap();
    fs::write(dir.join("src/lib.rs"), "").unwrap();
    let manifest =
        "[package]\nname = 'probe'\nedition = '2024'\n[workspace]\n[profile.release]\nstrip = true";
    fs::write(dir.join("Cargo.toml"), format!("{manifest}\n[dependencies]\n{dependencies}"))
        .unwrap();
}

fn crates(dir: &Path, dependency: &str) -> Vec<f64> {
    package(dir, dependency);
    let tree = cargo(dir, "tree --edges normal,build --prefix none");
    let crates: BTreeSet<&str> =
        tree.lines().skip(1).map(|line| line.trim_end_matches(" (*)")).collect();
    vec![crates.len() as f64]
}

pub fn report(bench: &Bench) {
    let (dir, runtime) =
        (bench.dir.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../cycles-runtime"));
    let ours = crates(&dir.join("ours"), &format!("cycles-runtime.path = '{runtime}'"));
    row(
        "crates in a default build, over the peer",
        &ours,
        &crates(&dir.join("peer"), "runcycles = '=0.3.2'"),
    );

    let dir = dir.join("functions");
    package(
        &dir,
        &format!(
            "cycles-runtime = {{ path = '{runtime}', default-features = false }}\ntokio = '1'\ntracing = '0.1'"
        ),
    );
    let write = |(name, attribute): (&str, &str)| {
        fs::write(dir.join(format!("src/bin/{name}.rs")), program(attribute)).unwrap();
    };
    let added = |label: &str, [plain, ours, other]: [Vec<f64>; 3]| {
        let less_plain = |figures: Vec<f64>| {
            figures.iter().zip(&plain).map(|(with, without)| with - without).collect::<Vec<_>>()
        };
        row(
            &format!("{label} that {FUNCTIONS} functions add, over instrument"),
            &less_plain(ours),
            &less_plain(other),
        );
    };
    cargo(&dir, "check");
    let check = |&variant: &(&str, &str)| {
        write(variant);
        let began = Instant::now();
        cargo(&dir, &format!("check --bin {}", variant.0));
        began.elapsed().as_secs_f64() * 1e3
    };
    added("ms of `cargo check`", bench.compare(&VARIANTS, check));
    cargo(&dir, "build --release");
    added(
        "bytes of binary",
        VARIANTS.map(|(name, _)| {
            vec![target().join("release").join(name).metadata().unwrap().len() as f64]
        }),
    );
}
