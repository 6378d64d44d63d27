"""Runs `cycles run` on a terminal, types Ctrl-C, and prints the screen: terminal.py CYCLES."""

import os
import pty
import signal
import sys
import urllib.request


def program():
    """Counts interrupts until a termination comes, which is passed on after any second interrupt."""
    signal.signal(signal.SIGINT, lambda *_: None)
    signals = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    key = {"authorization": os.environ["OPENAI_API_KEY"]}
    urllib.request.urlopen(urllib.request.Request(url, b'{"model":"unpriced"}', key)).read()
    print("has the terminal:", os.tcgetpgrp(0) == os.getpgrp(), flush=True)
    interrupts = 0
    while signal.sigtimedwait(signals, 60).si_signo == signal.SIGINT:
        interrupts += 1
        print("interrupted", flush=True)
    print("interrupts:", interrupts)
    sys.exit(3)


def user(cycles):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(cycles, [cycles, "run", "--", sys.executable, __file__])
    screen = b""

    def read_through(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(terminal, 4096)

    try:
        read_through(b"has the terminal: ")
        os.write(terminal, b"\x03")
        read_through(b"interrupted")
        os.kill(pid, signal.SIGTERM)
        read_through(b"no limit stopped anything")
    finally:
        print(screen.decode())
    print("status:", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if len(sys.argv) > 1:
    user(sys.argv[1])
else:
    program()
