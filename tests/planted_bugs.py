#!/usr/bin/env python3
"""Plants one bug at a time in a copy of settlement's core, and fails unless the simulation finds each."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SEEDS = "0..200"
# Each bug has a name, a file of the core, a snippet that occurs once in that file, and its faulty replacement.
BUGS = [
    (
        "an event gets a new key on a retry",
        "attempt.rs",
        "Ok(request) => self.request(job, request, State::Sending(write)),",
        """Ok(Request::Event(body)) if job.backoff.failures > 0 => {
            let mut event = Arc::unwrap_or_clone(body.typed().unwrap());
            event.idempotency_key = self.random.unique("", 0);
            let request = Request::Event(crate::authority::Body::Typed(event.into()));
            self.request(job, request, State::Sending(write));
        }
        Ok(request) => self.request(job, request, State::Sending(write)),""",
    ),
    (
        "a record is removed before its answer",
        "attempt.rs",
        "self.effects.push(Effect::Send(",
        """if let Some((journal, record)) = job.journal_entry() {
            self.effects.push(Effect::Journal(journal, JournalOp::Remove(record.id.clone())));
        }
        self.effects.push(Effect::Send(""",
    ),
    (
        "a commit with no answer falls back to an event",
        "rules.rs",
        "_ if error.is_ambiguous() || error.is_locked() => Verdict::Retry,",
        """_ if error.is_ambiguous() && mode == RecordMode::Commit => Verdict::Expired,
        _ if error.is_ambiguous() || error.is_locked() => Verdict::Retry,""",
    ),
    (
        "an expired commit counts as charged",
        "rules.rs",
        "RecordMode::Commit => Verdict::Expired,",
        "RecordMode::Commit => Verdict::AlreadyCharged,",
    ),
    (
        "a call in the background returns before its write",
        "attempt.rs",
        "job.call_awaits = CallAwaits::Write;",
        "self.let_call_return(&mut job);",
    ),
    (
        "a ledger file's failed commit is not journaled",
        "attempt.rs",
        "Write::IfLate(_)) => self.write(job, AfterWrite::HandleFailure(error)),",
        "Write::IfLate(_)) => self.handle_failure(job, error),",
    ),
    (
        "a database's failed commit does not wait for its write",
        "attempt.rs",
        "self.enter(job, State::Writing(AfterWrite::HandleFailure(error)));",
        "self.handle_failure(job, error);",
    ),
    (
        "unjournaled spend is dropped from a long queue",
        "queue.rs",
        "job.is_only_copy() || self.len() < limit",
        "job.journaled == Journaled::Yes && self.len() < limit",
    ),
    (
        "a record that is given up is never scanned again",
        "queue.rs",
        "self.effects.push(Effect::Journal(journal, op));",
        "drop(op);",
    ),
    (
        "the spend in the journal is not counted at the start",
        "replay.rs",
        "self.uncovered.note(&record, &*journal.authority, None);",
        "",
    ),
    (
        "a hold's expiry by the authority's clock is missed",
        "probe.rs",
        "expires_ms.saturating_sub(left_ms)",
        "expires_ms.min(left_ms)",
    ),
    (
        "a scan stops after its first page",
        "replay.rs",
        "rest.filter(|_| !is_stopped)",
        "rest.filter(|_| false)",
    ),
]


def simulate(workspace):
    """Returns the seeds that fail, and the message of the first failed check."""
    command = "cargo test -p cycles-runtime --no-default-features --lib spend_is_charged -- --nocapture"
    environment = os.environ | {"SIM_SEEDS": SEEDS, "RUST_BACKTRACE": "0"}
    ran = subprocess.run(
        command.split(), cwd=workspace, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if "test result:" not in ran.stdout:
        sys.exit(ran.stdout)
    check = re.search(r"panicked at .*\n(.*)", ran.stdout)
    return re.findall(r"^seed (\d+) failed", ran.stdout, re.MULTILINE), check and check[1]


with tempfile.TemporaryDirectory() as scratch:
    copy = Path(scratch, "workspace")
    shutil.copytree(Path(__file__).resolve().parents[1], copy, ignore=shutil.ignore_patterns("target", ".git"))
    if simulate(copy)[0]:
        sys.exit("the simulation fails with no bug planted")
    missed = []
    for name, file, right, wrong in BUGS:
        path = copy / "cycles-runtime/src/settlement/core" / file
        source = path.read_text()
        if source.count(right) != 1:
            sys.exit(f"{file} does not contain exactly one match for this bug: {name}")
        path.write_text(source.replace(right, wrong))
        seeds, check = simulate(copy)
        path.write_text(source)
        if seeds:
            print(f"{name}: found by {len(seeds)} seeds, first {seeds[0]}: {check}", flush=True)
        else:
            missed.append(name)
    sys.exit(f"not found: {missed}" if missed else None)
