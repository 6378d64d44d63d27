//! `cycles run`. Every child starts from an empty environment, with all its upstreams on loopback.

mod clients;
mod process;
mod spend;
mod stub;
mod variables;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use serde_json::{Value, json};

use self::stub::{KEY, Stub};
use super::{CYCLES, Home};

/// A folder with `config` for its `cycles.toml`, or with none, where every provider is `stub`.
fn home(stub: &Stub, config: Option<&str>) -> Home {
    let home = Home::new(config.unwrap_or_default());
    if config.is_none() {
        std::fs::remove_file(home.dir.path().join("cycles.toml")).unwrap();
    }
    home.with(&[
        ("PATH", "/usr/bin:/bin"),
        ("OPENAI_BASE_URL", &format!("{}/openai/v1", stub.url)),
        ("ANTHROPIC_BASE_URL", &format!("{}/anthropic", stub.url)),
        ("GOOGLE_GEMINI_BASE_URL", &format!("{}/google", stub.url)),
        ("OPENAI_API_KEY", KEY),
        ("ANTHROPIC_API_KEY", KEY),
        ("GEMINI_API_KEY", KEY),
    ])
}

fn cycles_run(home: &Home, options: &[&str], program: &[&str]) -> Command {
    let mut command = home.command(CYCLES);
    command.arg("run").args(options).arg("--").args(program);
    command
}

struct Ended {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

impl Ended {
    fn of(mut command: Command) -> Self {
        Running::start(&mut command).end()
    }

    #[track_caller]
    fn assert_told(&self, parts: &[&str]) {
        for part in parts {
            assert!(self.stderr.contains(part), "{part:?} is not in:\n{}", self.stderr);
        }
    }
}

struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Runs a program that only lends its URL for OpenAI to the test, and gives that URL.
    fn lending(home: &Home, options: &[&str]) -> (Self, String) {
        let program = ["sh", "-c", "echo $OPENAI_BASE_URL; cat"];
        let mut running = Self::start(&mut cycles_run(home, options, &program));
        let url = running.line();
        (running, url)
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Closes its input, and waits for it.
    fn end(mut self) -> Ended {
        let output = self.child.wait_with_output().unwrap();
        let mut stdout = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        Ended { status: output.status, stdout, stderr: String::from_utf8(output.stderr).unwrap() }
    }
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap()
}

fn question(model: &str) -> Value {
    json!({ "model": model, "max_tokens": 490, "messages": [{ "role": "user", "content": "a secret" }] })
}

async fn post(url: &str, body: &Value) -> reqwest::Response {
    let request = http().post(format!("{url}/chat/completions")).bearer_auth(KEY);
    request.body(body.to_string()).send().await.unwrap()
}

/// Gives the status, once the whole reply has come.
async fn ask(url: &str, model: &str) -> u16 {
    let response = post(url, &question(model)).await;
    let status = response.status().as_u16();
    response.bytes().await.unwrap();
    status
}
