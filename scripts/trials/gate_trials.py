"""Tries the gate on a GPU, in a scratch clone of HEAD, with real commits to the CUDA RMSNorm.

identical   the same kernels under two hashes: verdicts and wall time
slowdowns   small delays in the kernel, sized with CUPTI, and how many the gate catches
causes      a spill, an extra launch and an extra allocation, and the cause that is named
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tabulate import tabulate

PROJECT = Path(__file__).resolve().parents[2]
KERNEL, TILING, EAGER = (
    f"src/llm_kernels/rmsnorm/{n}" for n in ("rmsnorm.cu", "_cuda.py", "_eager.py")
)
SWEEP = [(residual, tokens) for residual in (False, True) for tokens in range(128, 1025, 128)]
COMPUTE_BOUND = """
import torch

class Matmul:
    flops = 2 * 4096 * 4096 * 8192

    def setup(self):
        self.a = torch.randn(4096, 8192, dtype=torch.bfloat16, device="cuda")
        self.b = torch.randn(8192, 4096, dtype=torch.bfloat16, device="cuda")

    def time_product(self):
        return self.a @ self.b
"""
SIZING = """
import json, sys
import cupti_durations
from benchmarks.rmsnorm import Tokens

def seconds(case):
    def make():
        instance = Tokens()
        instance.setup("cuda", *case)
        return instance
    return cupti_durations.kernel_seconds(make, Tokens.time_forward)

print(json.dumps([seconds(case) for case in json.loads(sys.argv[1])]))
"""


class Clone:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        subprocess.run(["git", "clone", "--quiet", PROJECT, folder], check=True)
        (folder / "benchmarks" / "matmul.py").write_text(COMPUTE_BOUND)
        self.base = self._commit("Add a compute-bound case")

    def branch(self, message: str, *edits: tuple[str, str, str]) -> str:
        """A commit on the base that replaces text in files. It is left checked out."""
        self._git("checkout", "--quiet", "--detach", self.base)
        for name, old, new in edits:
            text = (self.folder / name).read_text()
            if old not in text:
                sys.exit(f"{name} no longer has {old!r}: update this script")
            (self.folder / name).write_text(text.replace(old, new, 1))
        return self._commit(message)

    def gate(self, head: str, bench: str) -> dict[str, Any]:
        report = self.folder.with_name("gate.json")
        _, seconds = self.python(
            "-m", "kernelwatch", "gate", self.base, head, "-b", bench, "--json", str(report)
        )
        return {**json.loads(report.read_text()), "seconds": seconds}

    def cupti_seconds(self) -> list[float]:
        """Of the checked-out kernel, over the sweep."""
        paths = os.pathsep.join(str(self.folder / name) for name in ("src", "scripts/figures"))
        done, _ = self.python("-c", SIZING, json.dumps(SWEEP), PYTHONPATH=paths)
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(done.stdout.splitlines()[-1])

    def python(
        self, *arguments: str, **environ: str
    ) -> tuple[subprocess.CompletedProcess[str], float]:
        started = time.monotonic()
        options = {"cwd": self.folder, "env": os.environ | environ, "capture_output": True}
        done = subprocess.run([sys.executable, *arguments], text=True, check=False, **options)
        return done, time.monotonic() - started

    def _commit(self, message: str) -> str:
        self._git("add", "--all")
        self._git("commit", "--quiet", "--allow-empty", "--message", message)
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=Trial", "-c", "user.email=trial@example.com", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()


def time_verdicts(report: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    own = [case for case in report["cases"] if not case["peer"]]
    return {
        tuple(case["params"]): case for case in own if case["benchmark"].endswith("time_forward")
    }


def print_findings(report: dict[str, Any]) -> None:
    print(f"exit {report['exit_code']}, {report['summary']}; {report['seconds']:.1f} s")
    for finding in report["findings"]:
        worst = report["cases"][finding["cases"][0]]
        facts = (worst[name] for name in ("benchmark", "params", "ratio", "interval"))
        print("   ", finding["verdict"], *facts, finding["causes"], flush=True)


def identical(clone: Clone, runs: int) -> None:
    shapes = r"(False, \d+|True, (?!1\))\d+)\)"
    bench = rf"Tokens.time_forward\('cuda', {shapes}|Matmul.time_product"
    head = clone.branch("Change nothing")
    with_peers = rf"Tokens.\w*forward\w*\('(cuda|vllm|F.rms_norm)', {shapes}|Matmul"
    # Twice, so that the timed run finds the compile caches as warm as the gates do.
    for options in (["--quick"], []):
        done, run_seconds = clone.python(
            "-m", "asv", "run", f"{head}^!", "-b", with_peers, *options
        )
        done.check_returncode()
    print(f"asv run with peers: {run_seconds:.1f} s", flush=True)

    reports = []
    for _ in range(runs):
        reports.append(clone.gate(head, bench))
        if reports[-1]["exit_code"]:
            print_findings(reports[-1])
        passed = sum(report["exit_code"] == 0 for report in reports)
        verdicts = [
            case["verdict"] for report in reports for case in time_verdicts(report).values()
        ]
        seconds = statistics.median(report["seconds"] for report in reports)
        # Totals after every run, so that a trial cut short still leaves its figures.
        print(
            f"exit 0 in {passed} of {len(reports)} runs;",
            f"{verdicts.count('same')} of {len(verdicts)} memory-bound cases the same;",
            f"median {seconds:.1f} s, {seconds / run_seconds:.2f}x asv run",
            flush=True,
        )


def slowdowns(clone: Clone, delays: list[int]) -> None:
    clone.branch("Change nothing")
    before, rows = clone.cupti_seconds(), []
    anchor = "  float sum = 0.0f;\n\n#if HELD > 0"
    for cycles in delays:
        wait = f"  for (const unsigned t = clock(); unsigned(clock()) - t < {cycles};) {{}}\n"
        head = clone.branch(f"Wait {cycles} cycles", (KERNEL, anchor, wait + anchor))
        after = clone.cupti_seconds()
        report = clone.gate(head, r"Tokens.time_forward\('cuda', \w+, (\d{3}|1024)\)")
        print(f"{cycles} cycles: {report['summary']}; {report['seconds']:.1f} s")
        verdicts = time_verdicts(report)
        for (residual, tokens), old, new in zip(SWEEP, before, after, strict=True):
            case = verdicts["'cuda'", str(residual), str(tokens)]
            changes = 100 * (new / old - 1), 100 * (case["ratio"] - 1)
            rows.append([cycles, residual, tokens, *changes, case["verdict"]])
    rows.sort(key=lambda row: row[3])
    print(
        tabulate(
            rows, ["cycles", "residual", "tokens", "CUPTI %", "gate %", "verdict"], floatfmt=".2f"
        )
    )
    for low, high in ((1.5, float("inf")), (1.0, 1.5), (-float("inf"), 1.0)):
        caught = [row[-1] == "slower" for row in rows if low <= row[3] < high]
        print(f"slowed by {low}% to {high}%: {sum(caught)} of {len(caught)} called slower")


def causes(clone: Clone) -> None:
    launch = "            launch(y, x, x, weight,"
    plants = {
        "spill": (True, (TILING, "32 if held <= 2 else 64", "32")),
        "extra launch": (False, (EAGER, launch, f"            y.zero_()\n{launch}")),
        "extra allocation": (
            False,
            (EAGER, launch, f"            unused = y.new_empty(1024, 128)\n{launch}"),
        ),
    }
    for name, (residual, edit) in plants.items():
        report = clone.gate(
            clone.branch(name, edit), rf"Tokens.time_forward\('cuda', {residual}, (768|1024)\)"
        )
        print(name)
        print_findings(report)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=["identical", "slowdowns", "causes"])
    parser.add_argument("--runs", type=int, default=10, help="of the identical trial")
    parser.add_argument("--cycles", type=int, nargs="+", default=[100, 400], help="the delays")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        clone = Clone(Path(scratch, "clone"))
        if args.trial == "identical":
            identical(clone, args.runs)
        elif args.trial == "slowdowns":
            slowdowns(clone, args.cycles)
        else:
            causes(clone)


if __name__ == "__main__":
    main()
