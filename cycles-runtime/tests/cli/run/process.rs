//! The program's input, output, signals and status.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process};

use super::stub::Stub;
use super::{Ended, Running, cycles_run, home};
use crate::CYCLES;

#[tokio::test(flavor = "multi_thread")]
async fn its_input_output_and_status_are_the_programs() {
    let home = home(&Stub::start().await, None);
    let program = ["sh", "-c", "cat; echo to stderr >&2; exit 42"];
    let mut running = Running::start(&mut cycles_run(&home, &[], &program));
    running.child.stdin.as_mut().unwrap().write_all(b"typed").unwrap();
    let ended = running.end();
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(42), "typed"));
    assert!(ended.stderr.starts_with("to stderr\ncycles: "), "{}", ended.stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_that_cannot_be_run_gives_the_status_of_a_shell() {
    let home = home(&Stub::start().await, Some(""));
    for (program, status) in [("no-such-program", 127), ("./cycles.toml", 126)] {
        let ended = Ended::of(cycles_run(&home, &[], &[program]));
        assert!(ended.stderr.starts_with(&format!("cycles: cannot run {program}: ")));
        assert_eq!((ended.status.code(), ended.stderr.lines().count()), (Some(status), 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_that_ends_the_program_ends_us_after_the_summary_and_with_no_core_file() {
    let home = home(&Stub::start().await, None);
    for (name, signal) in [("TERM", Signal::TERM), ("KILL", Signal::KILL), ("ABRT", Signal::ABORT)]
    {
        let script = format!("ulimit -c 0; kill -{name} $$");
        let ended = Ended::of(cycles_run(&home, &[], &["sh", "-c", &script]));
        ended.assert_told(&["no model request"]);
        assert_eq!(
            (ended.status.signal(), ended.status.core_dumped()),
            (Some(signal.as_raw()), false)
        );
    }
}

/// Waits until `cycles` has its last handler, which it sets once the program has started.
#[cfg(target_os = "linux")]
fn wait_for_handlers(running: &Running) {
    let is_caught = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", running.child.id())).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught.trim(), 16).unwrap() & (1 << (Signal::QUIT.as_raw() - 1)) != 0
    };
    let pause = || std::thread::sleep(std::time::Duration::from_millis(2));
    assert!(
        (0..30_000).any(|_| is_caught() || {
            pause();
            false
        }),
        "it set no handler"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_signal_that_is_sent_to_us_reaches_the_program() {
    let home = home(&Stub::start().await, None);
    // The test may itself run with some of them ignored, which a shell then cannot trap.
    let script = "for s in TERM INT HUP USR1; do trap \"echo $s\" $s; done; echo ready; \
                  for i in $(seq 6000); do [ -e end ] && exit 7; sleep 0.01; done";
    let program = ["env", "--default-signal", "sh", "-c", script];
    let mut running = Running::start(&mut cycles_run(&home, &[], &program));
    assert_eq!(running.line(), "ready");
    wait_for_handlers(&running);
    for (name, signal) in
        [("TERM", Signal::TERM), ("INT", Signal::INT), ("HUP", Signal::HUP), ("USR1", Signal::USR1)]
    {
        kill_process(Pid::from_child(&running.child), signal).unwrap();
        assert_eq!(running.line(), name);
    }
    std::fs::write(home.dir.path().join("end"), "").unwrap();
    assert_eq!(running.end().status.code(), Some(7));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_program_inherits_an_ignored_signal_and_the_limit_on_open_files() {
    let home = home(&Stub::start().await, None);
    let mut command = home.command("sh");
    let script =
        r#"trap '' HUP; ulimit -Sn 200; exec "$0" run -- sh -c 'kill -HUP $$; ulimit -Sn'"#;
    command.args(["-c", script, CYCLES]);
    assert_eq!(Ended::of(command).stdout, "200\n");
}
