"""What a reviewer reads, and what a terminal shows while the gate runs."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import pytest

SUITE = """
import os, time, toy

class Cases:
    params = list(range(30))

    def track_cost(self, case):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return toy.COST if case < 2 else 1
"""


@pytest.fixture
def project(start):
    project = start(SUITE, "COST = 1")
    project.write({"src/toy/__init__.py": "COST = 2"})
    return project


def gate(project, *options, stderr=subprocess.PIPE, **environ):
    command = [sys.executable, "-m", "kernelwatch", "gate", "HEAD", *options]
    return subprocess.Popen(
        command,
        cwd=project.root,
        env=project.environ | environ,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def test_the_verdict_comes_first_and_unchanged_cases_only_on_request(project):
    output = project.gate("HEAD", "--markdown", "notes/comment.md", expect=1)["output"]
    lines = [line for line in output.splitlines() if not line.startswith("[")]
    assert lines[0] == "Failed: 1 regression" and len(lines) <= 11
    assert lines[2] == "b.Cases.track_cost(0): worse +100.0%, the most of 2 cases"
    assert lines[-1].endswith("Cases: 2 slower, 28 same")
    assert "track_cost(29)" in project.gate("HEAD", "--verbose", expect=1)["output"]
    shown, folded = (project.root / "notes/comment.md").read_text().split("<details>")
    assert "track_cost(29)" in folded and "track_cost(29)" not in shown and "28 same" in shown


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_gate_prints_what_it_knows(project, stop):
    with gate(project, "--json", "notes/gate.json", PAUSE="0.02") as process:
        next(line for line in process.stderr if "Round 2" in line)
        process.send_signal(stop)
        output, errors = process.communicate()
    assert process.returncode == 130 and output.startswith("Interrupted")
    assert "b.Cases.track_cost(0): undecided +100.0%" in output and "Traceback" not in errors
    assert json.loads((project.root / "notes/gate.json").read_text())["exit_code"] == 130


def test_a_terminal_gets_a_bar_with_the_time_left(project):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with gate(project, stderr=theirs, PAUSE="0.005") as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        assert process.stdout.readline() == "Failed: 1 regression\n"
    os.close(ours)
    assert b"Round 2: 30 cases" in shown and b"%|" in shown and b"about 00:0" in shown
