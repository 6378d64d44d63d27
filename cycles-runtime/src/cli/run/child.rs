//! Runs a program as `env` would: on our terminal, with our signals, and with its status as ours.

use std::ffi::OsString;
use std::fmt;
use std::io;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

pub(super) use self::platform::exit_like;
use crate::text::printable;

/// The program could not be run.
pub(super) struct Failure {
    program: OsString,
    cause: io::Error,
}

impl Failure {
    /// Returns the exit code that a shell would use.
    pub(super) fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", printable(&self.program.to_string_lossy()), self.cause)
    }
}

pub(super) fn run(mut command: Command) -> Result<ExitStatus, Failure> {
    let program = command.get_program().to_owned();
    platform::run(&mut command).map_err(|cause| Failure { program, cause })
}

/// Resolves at the next Ctrl-C or request to terminate.
pub(super) async fn interrupted() {
    let has_come = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        drop(signal_hook::flag::register(signal, Arc::clone(&has_come)));
    }
    while !has_come.load(Ordering::SeqCst) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[cfg(unix)]
mod platform {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
    use signal_hook::consts::{
        SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
    };
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithOrigin;
    use signal_hook::low_level::emulate_default_handler;
    use signal_hook::low_level::siginfo::Origin;

    use super::{Command, ExitCode, ExitStatus, io};

    /// Enough for the proxy's maximum connections. Some systems allow no more than 10,240.
    const OPEN_FILES: [u64; 2] = [1 << 16, 10_240];

    /// Each open stream uses two file descriptors, and the usual limit is 1,024 or less.
    fn allow_more_open_files() {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        for wanted in OPEN_FILES.map(|wanted| wanted.min(maximum.unwrap_or(u64::MAX))) {
            let raised = Rlimit { current: Some(wanted), maximum };
            if current.is_none_or(|now| now >= wanted)
                || setrlimit(Resource::Nofile, raised).is_ok()
            {
                return;
            }
        }
    }

    /// Whether a signal must be forwarded. The program is in our process group, so it already gets
    /// keyboard signals and those that it sends to the group. A hang-up may go only to the session
    /// leader.
    fn is_for_us_alone(origin: &Origin, child: Pid) -> bool {
        match origin.process {
            _ if origin.signal == SIGCHLD => false,
            Some(sender) => sender.pid != child.as_raw_pid(),
            None => !matches!(origin.signal, SIGINT | SIGQUIT),
        }
    }

    pub(super) fn run(command: &mut Command) -> io::Result<ExitStatus> {
        let mut signals =
            SignalsInfo::<WithOrigin>::new([SIGCHLD, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2])?;
        let mut child = command.spawn()?;
        // `nohup` and a shell's `&` ignore these, which the program inherits only if we have no handler yet.
        for signal in [SIGINT, SIGHUP, SIGQUIT] {
            signals.add_signal(signal)?;
        }
        allow_more_open_files();
        let pid = Pid::from_child(&child);
        loop {
            // Until the child has been reaped, no other process can reuse its id.
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let passed_on = signals.wait().filter(|origin| is_for_us_alone(origin, pid));
            for signal in passed_on.filter_map(|origin| Signal::from_named_raw(origin.signal)) {
                kill_process(pid, signal).unwrap_or_default();
            }
        }
    }

    /// If a signal killed the program, raises it here too, since only then does a shell stop its
    /// script.
    pub(in crate::cli::run) fn exit_like(status: ExitStatus) -> ExitCode {
        if let Some(signal) = status.signal() {
            // A core file of ours would have keys and prompts in it.
            if setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).is_ok() {
                emulate_default_handler(signal).unwrap_or_default();
            }
        }
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
    }
}

#[cfg(not(unix))]
mod platform {
    use super::{Arc, Command, ExitCode, ExitStatus, SIGINT, io};

    pub(super) fn run(command: &mut Command) -> io::Result<ExitStatus> {
        // The console sends Ctrl-C to the program too, and this process must survive it.
        signal_hook::flag::register(SIGINT, Arc::default())?;
        command.status()
    }

    /// An `ExitCode` has only eight bits.
    pub(in crate::cli::run) fn exit_like(status: ExitStatus) -> ExitCode {
        std::process::exit(status.code().unwrap_or(1))
    }
}
