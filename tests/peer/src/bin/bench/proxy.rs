//! `cycles run` beside LiteLLM's proxy and beside nginx, all in front of the same stub.
//!
//! `tests/peer/proxy.sh` installs them, and runs this with no network but loopback.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::task::JoinSet;

use crate::rounds::{Bench, percentile, row};

const KEY: &str = "sk-made-up-for-the-benchmark";
const TRIAL: Duration = Duration::from_secs(3);
/// Linux counts a process's time in hundredths of a second.
const MICROS_A_TICK: f64 = 10_000.0;
const OPEN_STREAMS: usize = 1_000;

/// A proxy's process, and its base URL.
struct Running {
    process: Child,
    url: String,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn isolated(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", dir).current_dir(dir);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Running {
    fn ours(program: &str, dir: &Path, upstream: &str) -> Self {
        let mut command = isolated(program, dir);
        for variable in ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"] {
            command.env(variable, format!("{upstream}/v1"));
        }
        command.args(["run", "--limit", "$1,000,000", "--", "/bin/sh", "-c"]);
        command.arg("echo $OPENAI_BASE_URL; read end").stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, url }
    }

    /// With one worker, and with no database and so no budget.
    fn litellm(program: &str, dir: &Path, upstream: &str) -> Self {
        let model = json!({ "model": "openai/gpt-4o", "api_base": format!("{upstream}/v1"), "api_key": KEY });
        let config = json!({
            "model_list": [{ "model_name": "gpt-4o", "litellm_params": model }],
            "general_settings": { "master_key": KEY },
        });
        fs::write(dir.join("litellm.yaml"), config.to_string()).unwrap();
        let mut command = isolated(program, dir);
        command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
        let port = free_port();
        command.args(["--config", "litellm.yaml", "--host", "127.0.0.1", "--port"]);
        Self::listening(command.arg(port.to_string()), port)
    }

    /// As one process, which keeps its connections to the stub and writes no log.
    fn nginx(program: &str, dir: &Path, upstream: &str) -> Self {
        let (port, stub) = (free_port(), upstream.trim_start_matches("http://"));
        let temporary_files = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; user root; events {{}}
             http {{
               access_log off; {temporary_files}
               upstream stub {{ server {stub}; keepalive 64; }}
               server {{
                 listen 127.0.0.1:{port};
                 location / {{
                   proxy_pass http://stub; proxy_http_version 1.1; proxy_set_header Connection '';
                 }}
               }}
             }}"
        );
        fs::write(dir.join("nginx.conf"), config).unwrap();
        let mut command = isolated(program, dir);
        Self::listening(command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir), port)
    }

    fn listening(command: &mut Command, port: u16) -> Self {
        let (process, began) = (command.spawn().unwrap(), Instant::now());
        let running = Self { process, url: format!("http://127.0.0.1:{port}/v1") };
        while std::net::TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(began.elapsed() < Duration::from_mins(2), "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        running
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.process.id())).unwrap()
    }

    /// In user and kernel mode, of all its threads.
    fn processor_micros(&self) -> f64 {
        let stat = self.proc_file("stat");
        let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() * MICROS_A_TICK
    }

    fn peak_mebibytes(&self) -> f64 {
        let status = self.proc_file("status");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1_024.0
    }
}

fn post(http: &reqwest::Client, url: &str, stream: bool) -> reqwest::RequestBuilder {
    let messages = json!([{ "role": "user", "content": "Name a river. ".repeat(35) }]);
    let body =
        json!({ "model": "gpt-4o", "stream": stream, "max_tokens": 2_000, "messages": messages });
    let request = http.post(format!("{url}/chat/completions")).bearer_auth(KEY);
    request.header("content-type", "application/json").body(body.to_string())
}

async fn ask(http: &reqwest::Client, url: &str) {
    let reply = post(http, url, false).send().await.unwrap().text().await.unwrap();
    assert!(reply.contains("The Danube."), "{reply}");
}

#[tokio::main(flavor = "current_thread")]
async fn micros_a_request(proxy: &Running, callers: u32) -> f64 {
    let http = reqwest::Client::new();
    ask(&http, &proxy.url).await;
    let (began, before, mut tasks) = (Instant::now(), proxy.processor_micros(), JoinSet::new());
    for _ in 0..callers {
        let (http, url) = (http.clone(), proxy.url.clone());
        tasks.spawn(async move {
            let mut requests = 0_u32;
            while began.elapsed() < TRIAL {
                ask(&http, &url).await;
                requests += 1;
            }
            requests
        });
    }
    let requests: u32 = tasks.join_all().await.iter().sum();
    (proxy.processor_micros() - before) / f64::from(requests)
}

/// Until the program runs, or until its first reply has come.
#[tokio::main(flavor = "current_thread")]
async fn millis_to_start(start: &dyn Fn() -> Running, with_a_reply: bool) -> f64 {
    let (http, began) = (reqwest::Client::new(), Instant::now());
    let proxy = start();
    if with_a_reply {
        ask(&http, &proxy.url).await;
    }
    began.elapsed().as_secs_f64() * 1e3
}

/// Each stream has had its first event.
#[tokio::main(flavor = "current_thread")]
async fn mebibytes_with_open_streams(proxy: &Running) -> f64 {
    let (http, mut streams) = (reqwest::Client::new(), JoinSet::new());
    for _ in 0..OPEN_STREAMS {
        let request = post(&http, &proxy.url, true);
        streams.spawn(async move {
            let mut stream = request.send().await.unwrap().error_for_status().unwrap();
            assert!(stream.chunk().await.unwrap().is_some());
            stream
        });
    }
    let _open = streams.join_all().await;
    proxy.peak_mebibytes()
}

fn figure(label: &str, figures: &[f64]) {
    let [least, median, most] = [0, 50, 100].map(|percent| percentile(figures.to_vec(), percent));
    println!("{label:<62} {median:>7.1} ({least:.1}-{most:.1})");
}

pub fn report(bench: &Bench) {
    let programs = ["CYCLES_BIN", "CYCLES_LITELLM", "CYCLES_NGINX"].map(std::env::var);
    let [Ok(cycles), Ok(litellm), Ok(nginx)] = programs else {
        return println!("the proxy is left out: run tests/peer/proxy.sh");
    };
    let (dir, stub) = (bench.dir.path(), &bench.url);
    let start = || Running::ours(&cycles, dir, stub);
    let [until_running, until_reply] =
        bench.compare(&[false, true], |&it| millis_to_start(&start, it));
    figure("ms until the program runs", &until_running);
    figure("ms until its first reply", &until_reply);

    let with_streams =
        |upstream: &String| mebibytes_with_open_streams(&Running::ours(&cycles, dir, upstream));
    let [memory] = bench.compare(&[format!("{stub}/stalled")], with_streams);
    figure("peak MiB with 1,000 open streams", &memory);

    let proxies =
        [start(), Running::litellm(&litellm, dir, stub), Running::nginx(&nginx, dir, stub)];
    for callers in [1, 16] {
        let [ours, litellm, nginx] = bench.compare(&proxies, |it| micros_a_request(it, callers));
        row(
            &format!("processor µs a request, {callers} at once, LiteLLM over ours"),
            &litellm,
            &ours,
        );
        row("  ours over nginx", &ours, &nginx);
    }
}
