//! Real clients, from `tests/clients`. Each asks until it is refused, and prints what it got.

use std::path::{Path, PathBuf};

use cycles_runtime::usd;

use super::stub::{PRICES, Stub};
use super::{Ended, cycles_run, home};
use crate::CYCLES;

const BUDGET: &str = "tenant = 'acme'\n[[budget]]\nscope = 'tenant:acme'\nlimit = '$9'\n";

fn from_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/clients").join(name)
}

/// With $0.05 replies, a limit of $0.15 admits three.
#[track_caller]
fn assert_stopped_at_the_limit(ended: &Ended, stub: &Stub, case: &str) {
    let printed = format!("{case}:\n{}{}", ended.stdout, ended.stderr);
    let refusal = ended.stdout.strip_prefix("hello\nhello\nhello\nrefused: ").expect(&printed);
    assert!(refusal.contains("the run is at its ceiling, run.max_cost = $0.15"), "{printed}");
    assert!(ended.status.success(), "{printed}");
    assert_eq!(stub.billed(), usd!("$0.15"), "{printed}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a Python with the providers' SDKs, in CYCLES_CLIENTS_PYTHON"]
async fn the_official_python_sdks_stop_at_the_limit_and_are_charged_what_is_billed() {
    let (python, script) = (from_variable("CYCLES_CLIENTS_PYTHON"), script("sdks.py"));
    for sdk in ["openai", "anthropic", "google"] {
        for form in ["plain", "streamed"] {
            let stub = Stub::start().await;
            let home = home(&stub, Some(PRICES));
            let program = [&python, script.to_str().unwrap(), sdk, form];
            let ended = Ended::of(cycles_run(&home, &["--limit", "$0.15"], &program));
            assert_stopped_at_the_limit(&ended, &stub, &format!("{sdk} {form}"));
            assert!(stub.paths().iter().all(|path| path.starts_with(&format!("/{sdk}/"))));
            // One refusal shows that the SDK did not try again.
            ended
                .assert_told(&["spent $0.15 of $0.15 in 3 requests", "a limit stopped 1 request:"]);
            assert!(!ended.stderr.contains("estimated"), "{}", ended.stderr);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the program of tests/clients, in CYCLES_CLIENTS_RUST"]
async fn genai_and_ollama_rs_stop_at_the_limit_and_are_charged_what_is_billed() {
    let config = format!("{BUDGET}{PRICES}");
    for client in ["genai-openai", "genai-anthropic", "genai-gemini", "ollama-rs"] {
        for form in ["plain", "streamed"] {
            let stub = Stub::start().await;
            let home = home(&stub, Some(&config));
            let mut command = home.command(from_variable("CYCLES_CLIENTS_RUST"));
            command.args([client, form, &stub.url]);
            let ended = Ended::of(command);
            assert_stopped_at_the_limit(&ended, &stub, &format!("{client} {form}"));
            assert!(
                ended.stdout.ends_with("returned: RunCeiling\ncharged: $0.15\n"),
                "{}",
                ended.stdout
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the program of tests/clients, in CYCLES_CLIENTS_RUST"]
async fn a_program_with_a_meter_of_its_own_is_never_charged_twice_on_one_ledger() {
    let stub = Stub::start().await;
    let home = home(&stub, Some(&format!("ledger.path = 'ledger.db'\n{BUDGET}{PRICES}")));
    let program =
        [&from_variable("CYCLES_CLIENTS_RUST"), "ollama-rs", "plain", "{anthropic_base_url}/"];
    let refused = Ended::of(cycles_run(&home, &[], &program));
    assert!(
        refused.stdout.contains("would be charged twice"),
        "{}{}",
        refused.stdout,
        refused.stderr
    );

    let advised = Ended::of(cycles_run(&home, &["--config", "/dev/null"], &program));
    assert_stopped_at_the_limit(&advised, &stub, "as the refusal advises");
    assert_eq!(home.json("report --json")[0]["amount"], stub.billed().microcents());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a Python, in CYCLES_CLIENTS_PYTHON"]
async fn on_a_terminal_the_program_has_it_and_gets_one_interrupt_for_ctrl_c() {
    let stub = Stub::start().await;
    let home = home(&stub, None);
    let mut command = home.command(from_variable("CYCLES_CLIENTS_PYTHON"));
    command.arg(script("terminal.py")).arg(CYCLES);
    let ended = Ended::of(command);
    let mut rest = &*ended.stdout;
    for part in ["has the terminal: True", "interrupts: 1", "warning: ", "spent ", "status: 3"] {
        let found = rest.split_once(part);
        rest = found.unwrap_or_else(|| panic!("{part} in {}{}", ended.stdout, ended.stderr)).1;
    }
}
