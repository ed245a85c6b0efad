"""A scratch clone of HEAD, in which the GPU trials make real commits and run real commands."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[2]
# The `src` folder of another release, whose tracker then runs the commands.
RELEASE = {"PYTHONPATH": path} if (path := os.environ.get("TRIAL_RELEASE")) else {}
KERNEL, TILING, EAGER, TRITON = (
    f"src/llm_kernels/rmsnorm/{n}" for n in ("rmsnorm.cu", "_cuda.py", "_eager.py", "_triton.py")
)
Edit = tuple[str, str, str]  # a file, a text in it, and what replaces that

REGISTER_CAP = TILING, "32 if held <= 2 else 64", "32"
COMMENT = TILING, "    resident = 1\n", "    # No cap.\n    resident = 1\n"
_LAUNCH = "            launch(y, x, x, weight,"


def before_launch(statement: str) -> Edit:
    return EAGER, _LAUNCH, f"            {statement}\n{_LAUNCH}"


class Clone:
    def __init__(self, folder: Path, files: Mapping[str, str]) -> None:
        """Its base commit, on main, adds these files."""
        self.folder = folder
        subprocess.run(["git", "clone", "--quiet", PROJECT, folder], check=True)
        self.git("checkout", "--quiet", "-B", "main")
        for name, text in files.items():
            (folder / name).write_text(text)
        self.base = self._commit("Prepare the trial", [])

    def branch(self, message: str, *edits: Edit) -> str:
        """Makes a commit on the base, and leaves it checked out."""
        self.git("checkout", "--quiet", "--detach", self.base)
        return self._commit(message, edits)

    def gate(self, head: str, bench: str = "") -> dict[str, Any]:
        report = self.folder.with_name("gate.json")
        done, seconds = self.python(
            "-m", "kernelwatch", "gate", self.base, head, "-b", bench, "--json", str(report)
        )
        return {
            **json.loads(report.read_text()),
            "seconds": seconds,
            "log": done.stderr + done.stdout,
        }

    def python(
        self, *arguments: str, **environ: str
    ) -> tuple[subprocess.CompletedProcess[str], float]:
        started = time.monotonic()
        command, log = [sys.executable, *arguments], []
        streams = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        options = {
            "cwd": self.folder,
            "env": os.environ | {"PYTHONUNBUFFERED": "1"} | RELEASE | environ,
            "text": True,
            **streams,
        }
        with subprocess.Popen(command, **options) as process, ThreadPoolExecutor() as pool:
            # A trial that is cut short should still show where its time went.
            pool.submit(lambda: [log.append(_shown(line, started)) for line in process.stderr])
            output = "".join(_shown(line, started) for line in process.stdout)
        done = subprocess.CompletedProcess(command, process.returncode, output, "".join(log))
        return done, time.monotonic() - started

    def _commit(self, message: str, edits: Iterable[Edit]) -> str:
        for name, old, new in edits:
            text = (self.folder / name).read_text()
            if old not in text:
                sys.exit(f"{name} no longer has {old!r}: update this script")
            (self.folder / name).write_text(text.replace(old, new, 1))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=Trial", "-c", "user.email=trial@example.com", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()


def _shown(line: str, started: float) -> str:
    if re.search(r"Round \d|machine code of \d|Not preloading", line):
        print(f"    {time.monotonic() - started:5.1f} s  {line.strip()}", flush=True)
    return line


def print_findings(report: dict[str, Any]) -> None:
    print(f"exit {report['exit_code']}, {report['summary']}; {report['seconds']:.1f} s")
    for finding in report["findings"]:
        worst = report["cases"][finding["cases"][0]]
        facts = (worst[name] for name in ("benchmark", "params", "ratio", "interval"))
        print("   ", finding["verdict"], *facts, finding["causes"], flush=True)
