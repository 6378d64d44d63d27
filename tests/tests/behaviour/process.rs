//! Starts the worker program as a real child process.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use cycles_tests::Served;

/// It sees none of this process's variables, and `home` is its home and its folder.
pub(crate) fn worker(job: &str, home: &Path) -> Command {
    let mut command = at_home(env!("CARGO_BIN_EXE_worker"), home);
    command.arg(job);
    command
}

/// The program of `tests/old-replica`, built against release 06194be.
pub(crate) fn old_replica(home: &Path) -> Command {
    at_home(&std::env::var("CYCLES_OLD_REPLICA").expect("CYCLES_OLD_REPLICA is not set"), home)
}

fn at_home(program: &str, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).env("USERPROFILE", home).current_dir(home);
    command
}

pub(crate) fn pointed_at(served: &Served, mut command: Command) -> Command {
    command
        .env("CYCLES_BASE_URL", served.server.url())
        .env("CYCLES_API_KEY", "first-secret-key")
        .env("CYCLES_TENANT", "test")
        .env("CYCLES_JOURNAL_DIR", served.dir.path());
    command
}

pub(crate) fn served_worker(job: &str, served: &Served) -> Command {
    pointed_at(served, worker(job, served.dir.path()))
}

/// Runs it to a successful end, and gives what it printed.
pub(crate) fn finish(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Dropping it is `kill -9`.
pub(crate) struct Running {
    child: Child,
    pub(crate) lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub(crate) fn line(&mut self) -> String {
        self.lines.next().expect("the worker ended").unwrap()
    }

    /// Sends it a line.
    pub(crate) fn tell(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    /// Sends it an order, and gives its answer.
    pub(crate) fn ask(&mut self, order: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").unwrap();
        self.line()
    }

    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub(crate) fn succeeded(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}
