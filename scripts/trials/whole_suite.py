"""Times the gate and catch-up on a GPU, over the default suite. Warm the compile caches first.

registers   the gate on a register cap in the CUDA RMSNorm
comment     the gate on a comment in the same file
docs        the gate on a change to the README
catch-up    catch-up on a commit that changes the Triton RMSNorm, after one round of its parent.
            Then some of that commit's cases are timed again, together and each on its own.

To run the same commands with another release, name its `src` folder in TRIAL_RELEASE.
"""

import argparse
import contextlib
import re
import tempfile
from collections import Counter
from pathlib import Path

from scratch_clone import COMMENT, REGISTER_CAP, RELEASE, TRITON, Clone
from tabulate import tabulate

from kernelwatch.model.case import Case, all_series, cases_of
from kernelwatch.model.record import Record
from kernelwatch.project.discovery import discover
from kernelwatch.project.environments import Environments
from kernelwatch.project.project import open_project
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner
from kernelwatch.store.evidence import Evidence

GATES = {
    "registers": REGISTER_CAP,
    "comment": COMMENT,
    "docs": ("README.md", "kernelwatch", "Kernelwatch"),
}
# With so many warps, the kernel is the most sensitive that we know of to where its tensors lie.
MORE_WARPS = TRITON, "min(max(warps, 4), 32)", "32"
A_FEW = r"Tokens.time_forward\('(triton|cuda|vllm)', \w+, (128|512|1024)\)"


def catch_up(clone: Clone) -> tuple[str, dict[object, Record]]:
    """Returns the commit, and its records."""
    # A history of two commits, so that there is no backlog.
    clone.git("checkout", "--quiet", "--detach", clone.base)
    clone.base = clone.git("commit-tree", "-m", "The parent", "HEAD^{tree}")
    head = clone.branch("Use more warps", MORE_WARPS)
    clone.git("checkout", "--quiet", "-B", "main")
    done, seconds = clone.python("-m", "asv", "run", clone.base, "--attribute", "rounds=1")
    print(*re.findall(r"Round .*|The machine code .*|Failed.*", done.stdout), sep="\n")
    print(f"one round of the parent: exit {done.returncode}, {seconds:.1f} s", flush=True)

    done, seconds = clone.python("-m", "kernelwatch", "catch-up")
    print(*re.findall(r"Round .*|The machine code .*|Failed.*", done.stdout), sep="\n")
    (path,) = clone.folder.glob(f".asv/results/*/{head[:8]}-*.evidence.jsonl")
    records = [r for r in Evidence(path.read_bytes(), path, print).records if r.status == "ok"]
    processes = sorted(Counter(record.processes for record in records).items())
    print(f"catch-up: exit {done.returncode}, {seconds:.1f} s; (processes, cases): {processes}")
    timed = [r for r in records if r.method and r.launches]
    with_times = sum(all(launch.seconds for launch in r.launches or ()) for r in timed)
    signed = sum(record.signature is not None for record in records)
    print(
        f"{signed} of {len(records)} cases signed, {with_times} of {len(timed)} with launch times"
    )
    print(f"evidence: {path.stat().st_size:,} bytes", flush=True)
    return head, {record.key: record for record in records}


def independence(clone: Clone, commit: str, in_suite: dict[object, Record]) -> None:
    """The first process of each, since catch-up's later rounds hold only some of the suite."""
    with contextlib.chdir(clone.folder), open_project(None, None, print) as project:
        environment = Environments(project, "trial").get()
        suite = cases_of(all_series(discover(project, [environment], [commit])))
        cases = [c for c in suite if re.search(A_FEW, c.name) and c.key in in_suite]
        build = project.build(commit, environment)

        def one_process(cases: list[Case]) -> dict[object, Record | None]:
            samples = Runner(project.host).measure([build], cases, FixedRounds(last=1))
            return {case.key: samples.record(build, case) for case in cases}

        together = one_process(cases)
        alone = {case.key: one_process([case])[case.key] for case in cases}
    rows = []
    for case in cases:
        each = (records[case.key] for records in (alone, together, in_suite))
        times = [1e6 * record.values["value"][0] for record in each]
        rows.append([*case.params, *times, 100 * (max(times) / min(times) - 1)])
    headers = ["provider", "residual", "tokens", "alone", "together", "in the suite", "spread %"]
    print(tabulate(rows, headers, floatfmt=".3f"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trials", nargs="+", choices=[*GATES, "catch-up"])
    args = parser.parse_args()
    for trial in args.trials:
        with tempfile.TemporaryDirectory() as scratch:
            clone = Clone(Path(scratch, "clone"), {})
            if trial == "catch-up":
                measured = catch_up(clone)
                if not RELEASE:
                    independence(clone, *measured)
                continue
            report = clone.gate(clone.branch(trial, GATES[trial]))
            print(report["log"])
            print(f"{trial}: exit {report['exit_code']}, {report['seconds']:.1f} s\n", flush=True)


if __name__ == "__main__":
    main()
