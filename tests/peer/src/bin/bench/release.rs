//! Builds one program against today's runtime and against a release's, to run them side by side.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::build_cost::{cargo, package, target};
use crate::rounds::Bench;

pub struct Probe {
    pub name: &'static str,
    pub source: &'static str,
    /// Those of the runtime that it needs.
    pub features: &'static [&'static str],
    /// Lines of its manifest.
    pub dependencies: &'static str,
}

impl Probe {
    pub fn build_today(&self, bench: &Bench) -> PathBuf {
        self.build(bench, "today", &repository())
    }

    /// Gives today's program, and that of the commit `release`.
    pub fn build_beside(&self, bench: &Bench, release: &str) -> [PathBuf; 2] {
        let released = target().with_file_name(release);
        unpack(&repository(), release, &released);
        [self.build_today(bench), self.build(bench, release, &released)]
    }

    fn build(&self, bench: &Bench, version: &str, tree: &Path) -> PathBuf {
        let name = format!("{}-{version}", self.name);
        let dir = &bench.dir.path().join(&name);
        let dependencies = format!(
            "cycles-runtime = {{ path = '{}', default-features = false, features = {:?} }}
             tokio = {{ version = '1', features = ['macros', 'rt-multi-thread'] }}
             {}",
            tree.join("cycles-runtime").display(),
            self.features,
            self.dependencies
        );
        package(dir, &dependencies);
        fs::write(dir.join(format!("src/bin/{name}.rs")), self.source).unwrap();
        cargo(dir, &format!("build --release --bin {name}"));
        target().join("release").join(name)
    }
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn unpack(repository: &Path, commit: &str, into: &Path) {
    fs::create_dir_all(into).unwrap();
    let mut git = Command::new("git")
        .current_dir(repository)
        .args(["archive", commit])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let archive = git.stdout.take().unwrap();
    let unpacked = Command::new("tar").arg("x").current_dir(into).stdin(archive).status();
    assert!(git.wait().unwrap().success() && unpacked.unwrap().success());
}

/// Runs a probe, and gives the figure that it prints.
pub fn figure_of(probe: &mut Command) -> f64 {
    let output = probe.stderr(Stdio::inherit()).output().unwrap();
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap()
}
