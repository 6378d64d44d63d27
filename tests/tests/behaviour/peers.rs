//! Against the official SDKs, unmodified. `.ci/run` installs them and sets these variables.

use std::process::Command;

use cycles_runtime::testing::Fault;
use cycles_runtime::testing::Operation::{Commit, Event, Extend};
use cycles_tests::{Inspect, Served, files_under, secs};

use crate::process::{Running, finish, pointed_at, served_worker};

fn peer(variable: &str, served: &Served) -> Command {
    let mut command =
        Command::new(std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")));
    command.env_clear().env("HOME", served.dir.path()).env("USERPROFILE", served.dir.path());
    pointed_at(served, command)
}

fn python(job: &str, served: &Served) -> Command {
    let mut command = peer("CYCLES_PEER_PYTHON", served);
    command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/peer/peer.py"), job]);
    command
}

fn rust(job: &str, served: &Served) -> Command {
    let mut command = peer("CYCLES_PEER_RUST", served);
    command.arg(job);
    command
}

type Sdk = fn(&str, &Served) -> Command;

/// One SDK is killed with its commit in flight, and another settles what it left.
async fn hand_over(writer: Sdk, reader: Sdk) {
    for (expired, has_tenant) in [(false, true), (true, true), (false, false)] {
        let served = Served::new(100);
        let configured = |mut command: Command| {
            command.env(
                "CYCLES_BASE_URL",
                format!("{}{}", served.server.url(), if expired { "/" } else { "" }),
            );
            if !has_tenant {
                command.env_remove("CYCLES_TENANT");
            }
            command
        };
        served.kit.script(Commit, Fault::hang());
        let killed = Running::start(&mut configured(writer("spend-for-test", &served)));
        served.kit.wait_for(Commit, 1).await;
        drop(killed);
        assert_eq!(served.records().len(), 1);
        if expired {
            served.kit.advance(secs(200));
        }

        finish(&mut configured(reader("flush", &served)));
        let commits = served.kit.sent(Commit);
        assert_eq!((commits.len(), &commits[0].body), (2, &commits[1].body));
        assert_eq!(
            (served.kit.spent_and_held().await, served.kit.sent(Event).len()),
            ((7, 0), usize::from(expired))
        );
        assert!(
            files_under(served.dir.path()).iter().all(|file| file.extension().unwrap() == "wal")
        );
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_PEER_PYTHON, a Python with runcycles 0.5.3"]
async fn records_pass_to_and_from_the_python_sdk() {
    hand_over(python, served_worker).await;
    hand_over(served_worker, python).await;
}

#[tokio::test]
#[ignore = "needs CYCLES_PEER_RUST, the `peer` program of tests/peer"]
async fn records_pass_to_and_from_the_rust_sdk() {
    hand_over(rust, served_worker).await;
    hand_over(served_worker, rust).await;
}

#[tokio::test]
#[ignore = "needs CYCLES_PEER_PYTHON, a Python with runcycles 0.5.3"]
async fn the_python_sdks_decorator_and_client_run_against_the_loopback_ledger() {
    let served = Served::new(100);
    finish(&mut python("tour", &served));
    assert_eq!((served.kit.charges(), served.kit.released().len()), (vec![7, 7, 3, 2], 2));
    assert_eq!((served.kit.spent_and_held().await, served.kit.sent(Extend).len()), ((19, 0), 1));
}
