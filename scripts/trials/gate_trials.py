"""Tries the gate on a GPU, in a scratch clone of HEAD, with real commits to the CUDA RMSNorm.

comment     a change to a comment, many times over: verdicts and wall time
slowdowns   small delays in the kernel, sized with CUPTI, and how many the gate catches
same-code   slowdowns that leave the machine code as it is: an argument and a table
host-work   more Python before a launch, and an edit that adds no work, many times over
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from scratch_clone import COMMENT, KERNEL, Clone, before_launch, print_findings
from tabulate import tabulate

SWEEP = [(residual, tokens) for residual in (False, True) for tokens in range(128, 1025, 128)]
WALK = """
import triton
import triton.language as tl

TURNS = 1000
LENGTHS = [1000] * 8

@triton.jit(do_not_specialize=["turns"])
def walk(x, lengths, turns):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    value = tl.load(x + at)
    for _ in range(turns + tl.load(lengths + tl.program_id(0) % 8)):
        value = tl.sqrt(value + 1.0)
    tl.store(x + at, value)
"""
WALKS = """
import torch
from llm_kernels import _walk

class Walk:
    params = ["argument", "table"]

    def setup(self, length_from):
        self.x = torch.ones(2**14, device="cuda")
        self.turns = _walk.TURNS * (length_from == "argument")
        self.lengths = torch.tensor(_walk.LENGTHS, device="cuda") * (length_from == "table")

    def time_walk(self, length_from):
        _walk.walk[(128,)](self.x, self.lengths, self.turns)
"""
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


def cupti_seconds(clone: Clone) -> list[float]:
    """Of the checked-out kernel, over the sweep. One process can be several percent off."""
    paths = os.pathsep.join(str(clone.folder / name) for name in ("src", "scripts/figures"))
    processes = []
    for _ in range(3):
        done, _ = clone.python("-c", SIZING, json.dumps(SWEEP), PYTHONPATH=paths)
        if done.returncode:
            sys.exit(done.stderr)
        processes.append(json.loads(done.stdout.splitlines()[-1]))
    return [statistics.median(each) for each in zip(*processes, strict=True)]


def time_verdicts(report: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    own = [case for case in report["cases"] if not case["peer"]]
    return {
        tuple(case["params"]): case for case in own if case["benchmark"].endswith("time_forward")
    }


def comment(clone: Clone, runs: int) -> None:
    bench = r"Tokens.time_forward\('cuda', \w+, (128|512|1024|16384)\)|Matmul.time_product"
    head = clone.branch("Add a comment", COMMENT)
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
            f"median {seconds:.1f} s; rounds:",
            *(report["rounds"] for report in reports),
            flush=True,
        )


def slowdowns(clone: Clone, delays: list[int]) -> None:
    clone.branch("Change nothing")
    before, rows = cupti_seconds(clone), []
    anchor = "  float sum = 0.0f;\n\n#if HELD > 0"
    for cycles in delays:
        wait = f"  for (const unsigned t = clock(); unsigned(clock()) - t < {cycles};) {{}}\n"
        head = clone.branch(f"Wait {cycles} cycles", (KERNEL, anchor, wait + anchor))
        after = cupti_seconds(clone)
        report = clone.gate(head, r"Tokens.time_forward\('cuda', \w+, (\d{3}|1024)\)")
        print(f"{cycles} cycles: {report['summary']}; {report['seconds']:.1f} s")
        verdicts = time_verdicts(report)
        for (residual, tokens), old, new in zip(SWEEP, before, after, strict=True):
            case = verdicts["'cuda'", str(residual), str(tokens)]
            changes = 100 * (new / old - 1), 100 * (case["ratio"] - 1)
            rows.append([cycles, residual, tokens, *changes, case["verdict"]])
            print(*rows[-1], flush=True)
    rows.sort(key=lambda row: row[3])
    print(
        tabulate(
            rows, ["cycles", "residual", "tokens", "CUPTI %", "gate %", "verdict"], floatfmt=".2f"
        )
    )
    for low, high in ((1.5, float("inf")), (1.0, 1.5), (-float("inf"), 1.0)):
        caught = [row[-1] == "slower" for row in rows if low <= row[3] < high]
        print(f"slowed by {low}% to {high}%: {sum(caught)} of {len(caught)} called slower")


def same_code(clone: Clone) -> None:
    walk = "src/llm_kernels/_walk.py"
    edits = (walk, "TURNS = 1000", "TURNS = 1020"), (walk, "[1000] * 8", "[1020] * 8")
    print_cases(clone.gate(clone.branch("Do more work", *edits), "Walk"))


def host_work(clone: Clone, runs: int) -> None:
    """The case is alone, since a failed gate lets host times go."""
    statements = "sum(range(300))", "pass"
    heads = {each: clone.branch(f"Add {each}", before_launch(each)) for each in statements}
    for statement, head in [*heads.items()] * runs:
        report = clone.gate(head, r"Tokens.time_forward\('cuda', False, 1024\)")
        own = [case for case in report["cases"] if not case["peer"]]
        (case,) = (each for each in own if each["benchmark"].endswith("host_time"))
        (evidence,) = (each["evidence"] for each in own if each["evidence"])
        times = [1e6 * each for each in evidence["before"]["values"]["host_time"]]
        print(
            f"{statement}: exit {report['exit_code']}, {case['verdict']} at {case['ratio']:.3f};",
            f"{report['rounds']} rounds, {report['seconds']:.1f} s;",
            f"BASE's processes took {min(times):.1f} to {max(times):.1f} µs",
            flush=True,
        )


def print_cases(report: dict[str, Any]) -> None:
    print_findings(report)
    rows = []
    for case in (case for case in report["cases"] if not case["peer"]):
        if evidence := case["evidence"]:
            signatures = {str(side.get("signature")) for side in evidence.values()}
            print(case["benchmark"], *case["params"], "has the signatures", *signatures)
        facts = (case[name] for name in ("before", "ratio", "verdict"))
        rows.append([case["benchmark"], *case["params"][-1:], *facts])
    print(tabulate(rows, ["series", "case", "before", "ratio", "verdict"], floatfmt=".4g"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=["comment", "slowdowns", "same-code", "host-work"])
    parser.add_argument("--runs", type=int, default=20, help="of comment and host-work")
    parser.add_argument("--cycles", type=int, nargs="+", default=[100, 400], help="the delays")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = {"benchmarks/matmul.py": COMPUTE_BOUND, "benchmarks/walk.py": WALKS}
        clone = Clone(Path(scratch, "clone"), files | {"src/llm_kernels/_walk.py": WALK})
        if args.trial == "comment":
            comment(clone, args.runs)
        elif args.trial == "slowdowns":
            slowdowns(clone, args.cycles)
        elif args.trial == "same-code":
            same_code(clone)
        else:
            host_work(clone, args.runs)


if __name__ == "__main__":
    main()
