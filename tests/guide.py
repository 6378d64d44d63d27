#!/usr/bin/env python3
"""Follows docs/guide.md in an empty directory, and fails if a step does not do what the page shows.

The project gets this working tree from a local git URL. The guide's ports are replaced by free ones.
It needs cargo, git, curl, and PostgreSQL's programs in CYCLES_POSTGRES_BIN.
"""

import argparse
import contextlib
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PORTS = ["3001", "3002", "4000", "5544"]
NOBODY = 65534
# The longest silence that is no hang. A quiet build prints nothing until it ends.
PATIENCE_SECONDS = 1200
DONE = re.compile(r"<done (\d+)>\n")
FILE_HEADER = re.compile(r"(?://|#) (\S+)( \(add at the end\))?\n")


class Shell:
    """One bash for the whole guide, so that variables and background jobs last."""

    def __init__(self, directory: Path, variables: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            ["bash"], cwd=directory, env=variables, start_new_session=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )

    def read(self, so_far: str) -> str:
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        more = os.read(self.process.stdout.fileno(), 65536) if ready else b""
        if not more:
            sys.exit(f"the step hangs, or the shell has ended, after:\n{so_far}")
        return more.decode(errors="replace")

    def run(self, command: str) -> str:
        """Returns the command's output. For a background job, that is up to its "ready" line."""
        self.process.stdin.write(f'{{ {command}\n}} </dev/null; echo "<done $?>"\n'.encode())
        self.process.stdin.flush()
        output = ""
        while not (done := DONE.search(output)):
            output += self.read(output)
        output = DONE.sub("", output)
        if done[1] != "0":
            sys.exit(f"the step failed with status {done[1]}:\n{output}")
        while " & " in command and not re.search(r"ready\n|^error", output, re.I | re.M):
            output += self.read(output)
        return output

    def directory(self) -> Path:
        return Path(self.run("pwd").strip())

    def end(self) -> None:
        """Also ends the jobs that a failed step has left."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as sockets:
        bound = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in bound]


def code_blocks() -> list[tuple[str, str]]:
    """Returns each block's language and text."""
    ports = dict(zip(PORTS, free_ports(len(PORTS))))
    guide = (ROOT / "docs/guide.md").read_text()
    guide = re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: str(ports[port[0]]), guide)
    return re.findall(r"^```(\w+).*?\n(.*?)^```$", guide, re.S | re.M)


def publish(repository: Path) -> str:
    """Commits a copy of the working tree, and returns its URL."""
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns("target", ".git", "mutants.out*"))
    git = ["git", "-C", repository, "-c", "user.name=guide", "-c", "user.email=guide@example.com"]
    for arguments in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Copy"]:
        subprocess.run(git + arguments, check=True)
    return repository.as_uri()


def add_postgres(bin_dir: Path) -> None:
    """Puts PostgreSQL's programs in `bin_dir`. They refuse to run as root."""
    as_nobody = f"install -d -m 700 -o {NOBODY} pgdata; exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups"
    for name in "initdb", "pg_ctl":
        program = shlex.quote(f"{os.environ['CYCLES_POSTGRES_BIN']}/{name}")
        (bin_dir / name).write_text(f'#!/bin/sh\n{as_nobody if os.getuid() == 0 else "exec"} {program} "$@"\n')
        (bin_dir / name).chmod(0o755)


def variables_for(home: Path) -> dict[str, str]:
    """Keeps what cargo needs to reach its packages, and nothing that configures Cycles or a provider."""
    kept = {name: value for name, value in os.environ.items() if re.match("CARGO_|RUSTUP_|SSL_CERT_", name)}
    defaults = {"CARGO_HOME": str(Path.home() / ".cargo"), "RUSTUP_HOME": str(Path.home() / ".rustup")}
    return defaults | kept | {
        "HOME": str(home),
        "PATH": f"{home}/bin:{os.environ['PATH']}",
        "CARGO_INSTALL_ROOT": str(home),
        "CARGO_PROFILE_DEV_DEBUG": "false",
        "REPO": publish(home / "repository"),
    }


def check_transcript(shell: Shell, transcript: str) -> None:
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M):
        print(f"$ {command}", flush=True)
        output = shell.run(command)
        print(output, end="")
        if not re.fullmatch(".*".join(map(re.escape, shown.split("..."))), output, re.S):
            sys.exit(f"the guide shows instead:\n{shown}")


def write_file(shell: Shell, text: str) -> None:
    header = FILE_HEADER.match(text) or sys.exit(f"this block names no file:\n{text}")
    with open(shell.directory() / header[1], "a" if header[2] else "w") as file:
        file.write(text)


def follow(shell: Shell, is_quick: bool) -> None:
    for language, text in code_blocks():
        if language == "console":
            check_transcript(shell, text)
        elif language != "sh":
            write_file(shell, text)
        else:
            for command in text.splitlines():
                if is_quick and command.startswith("cargo install"):
                    shutil.copy(ROOT / "Cargo.lock", shell.directory())
                    continue
                print(f"$ {command}", flush=True)
                shell.run(command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cycles", type=Path,
        help="use this build of the command in place of `cargo install`, and the versions in Cargo.lock",
    )
    cycles = parser.parse_args().cycles
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        home.chmod(0o755)
        (home / "bin").mkdir()
        add_postgres(home / "bin")
        if cycles:
            (home / "bin/cycles").symlink_to(cycles.resolve())
        shell = Shell(home, variables_for(home))
        try:
            follow(shell, is_quick=cycles is not None)
        finally:
            shell.end()
            for lock_file in home.glob("*/pgdata/postmaster.pid"):
                subprocess.run([home / "bin/pg_ctl", "-D", "pgdata", "stop"], cwd=lock_file.parent.parent)
    print("Every step does what the guide shows.")


if __name__ == "__main__":
    main()
