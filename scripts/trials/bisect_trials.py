"""Times `kernelwatch bisect` on a slowdown of 3% among 64 commits, each of which edits the package.

code       the culprit changes the kernel's machine code
argument   the culprit changes only an argument, so all commits have one signature

It needs a GPU. With --pretend it runs on the tests' made-up GPU, and counts the processes.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from gate_trials import WALK, WALKS
from scratch_clone import PROJECT, Clone

COMMITS = 64
# The project's folder, its environment variables, the case, and all commits from GOOD on.
Prepared = tuple[Path, Mapping[str, str] | None, str, list[str]]


def on_the_gpu(folder: Path, trial: str, culprit: int) -> Prepared:
    walk = "src/llm_kernels/_walk.py"
    clone = Clone(folder, {"benchmarks/walk.py": WALKS, walk: WALK})
    old, new = {"code": ("range(turns", "range(31 + turns"), "argument": ("= 1000", "= 1031")}[
        trial
    ]
    commits = [clone.base]
    for number in range(1, COMMITS + 1):
        edits = [(walk, "\nTURNS", f"\n# Edit {number}\nTURNS")]
        clone.base = clone.branch(
            f"Edit {number}", *edits, *[(walk, old, new)] * (number == culprit)
        )
        commits.append(clone.base)
    return folder, None, "walk.Walk.time_walk('argument')", commits


def on_the_pretend_gpu(folder: Path, trial: str, culprit: int) -> Prepared:
    sys.path.insert(0, str(PROJECT))
    from tests.kernelwatch.signed_project import SECOND, SignedProject

    project = SignedProject(folder)
    # The case's other launch takes 1 μs.
    slow = {"second": ("flip", "conflicted" if trial == "code" else "plain", 1.033e-5)}
    commits = [project.git("rev-parse", "HEAD")]
    for number in range(1, COMMITS + 1):
        commits.append(project.change(f"Edit {number}", slow if number >= culprit else None))
    return folder, project.environ, SECOND, commits


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def try_once(prepare: Callable[[Path, str, int], Prepared], trial: str, culprit: int) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folder, environ, case, commits = prepare(Path(scratch, "clone"), trial, culprit)
        report, log = Path(scratch, "bisect.json"), folder / "notes/processes"
        command = [sys.executable, "-m", "kernelwatch", "bisect", commits[0], commits[-1]]
        command += ["--bench", case, "--json", str(report)]
        started, cpu = time.monotonic(), cpu_seconds()
        done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
        seconds, cpu = time.monotonic() - started, cpu_seconds() - cpu
        is_right = json.loads(report.read_text())["culprit"] == commits[culprit]
        print(done.stderr + done.stdout)
        print(f"{trial}: {'found' if is_right else 'MISSED'} in {seconds:.0f} s, {cpu:.0f} CPU s")
        if log.exists():
            processes = Counter(line.split()[0] for line in log.read_text().splitlines())
            print(f"{trial}: processes", dict(processes), flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--pretend", action="store_true", help="run without a GPU")
    parser.add_argument(
        "--culprit", type=int, default=41, choices=range(1, COMMITS + 1), metavar="N"
    )
    args = parser.parse_args()
    prepare = on_the_pretend_gpu if args.pretend else on_the_gpu
    outcomes = [try_once(prepare, trial, args.culprit) for trial in ("code", "argument")]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
