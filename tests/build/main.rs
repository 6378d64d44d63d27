//! Writes the tests that come from other sources. The crates of both editions run it.

mod advice;
mod grammar;

use std::path::{Path, PathBuf};

/// Each is written for an `async fn`, and runs for a plain one too.
const SOURCES: [(&str, &str); 6] = [
    ("arguments", include_str!("../tests/behaviour/shapes/arguments.rs")),
    ("integrations", include_str!("../tests/behaviour/shapes/integrations.rs")),
    ("methods", include_str!("../tests/behaviour/shapes/methods.rs")),
    ("preserved", include_str!("../tests/behaviour/shapes/preserved.rs")),
    ("returns", include_str!("../tests/behaviour/shapes/returns.rs")),
    ("endings", include_str!("../tests/behaviour/outcomes/endings.rs")),
];

/// Applied in order. No line moves, so a failure's line is that of its source.
const TO_PLAIN: [(&str, &str); 8] = [
    ("//!", "//"),
    ("#[tokio::test]", "#[test]"),
    ("tokio::task::yield_now", "std::thread::yield_now"),
    ("async fn", "fn"),
    ("async {", "{"),
    (".await", ""),
    ("settlement(", "settlement(|| "),
    ("kit.scope(", "kit.scope_blocking(|| "),
];

fn plain(source: &str) -> String {
    let source = TO_PLAIN.iter().fold(source.to_owned(), |text, (from, to)| text.replace(from, to));
    // The second argument of `charging` becomes a closure.
    let mut parts: Vec<String> = source.split("charging(&[").map(str::to_owned).collect();
    for call in &mut parts[1..] {
        *call = call.replacen("], ", "], || ", 1);
    }
    parts.join("charging(&[")
}

fn write(name: impl AsRef<Path>, text: String) {
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::write(folder.join(name), text).expect("the build folder can be written");
}

fn main() {
    println!("cargo::rerun-if-changed=Cargo.toml");
    for (name, source) in SOURCES {
        write(format!("plain_{name}.rs"), plain(source));
    }
    // The other edition's crate is one directory further down, and has no use for these.
    if let Ok(fail) = Path::new("../ui-tests/fail").canonicalize() {
        println!("cargo::rerun-if-changed={}", fail.display());
        write("advice.rs", advice::followed(&fail));
    }
    write("twins.rs", grammar::twins(300));
}
