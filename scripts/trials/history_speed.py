"""Time and peak memory of `kernelwatch changes` on a large results folder with its repository.

Stock asv reads the same folder and runs its own detector beside it. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from kernelwatch.model.record import GpuState, Launch, Record, System
from kernelwatch.store.evidence import evidence_path

TARGET_SECONDS = 15
TARGET_MEGABYTES = 500
STEPS_PER_SERIES = 2
PROCESSES = 5
START = 1_600_000_000
VERSION = "0" * 64
COLUMNS = ["result", "params", "version", "started_at", "duration"]
COLUMNS += [f"stats_{name}" for name in ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")]

STOCK_ASV = """
from collections import defaultdict
from asv.results import iter_results
from asv.step_detect import detect_regressions, detect_steps

series = defaultdict(list)
for result in iter_results("results"):
    for name in result.get_all_result_keys():
        series[name].append((result.date, result.get_result_value(name, [])[0]))
for points in series.values():
    detect_regressions(detect_steps([value for _, value in sorted(points)]), 0.01)
"""


def make_repository(folder: Path, count: int) -> list[str]:
    stream = "".join(
        f"commit refs/heads/main\ncommitter A <a@example.org> {START + 3600 * index} +0000\n"
        f"data <<END\nChange {index}\nEND\n"
        for index in range(count)
    )
    git = ["git", "-C", str(folder)]
    subprocess.run([*git, "init", "--quiet", "--initial-branch=main"], check=True)
    subprocess.run([*git, "fast-import", "--quiet"], input=stream, text=True, check=True)
    return subprocess.check_output([*git, "rev-list", "--reverse", "main"], text=True).split()


def make_results(folder: Path, commits: list[str], count: int, seed: int) -> None:
    """A benchmark per series, the slowest layout to read: 1% noise, outliers and 10% steps."""
    rng = np.random.default_rng(seed)
    shape = len(commits), count
    values = 1e-5 * rng.normal(1, 0.01, shape)
    values *= np.where(rng.random(shape) < 0.02, rng.uniform(1.1, 1.5, shape), 1)
    for _ in range(STEPS_PER_SERIES):
        stepped = np.arange(len(commits))[:, None] >= rng.integers(len(commits), size=count)
        values *= np.where(stepped, 1.1, 1)

    names = [f"suite.Kernel{index}.time_call" for index in range(count)]
    machine = folder / "machine"
    machine.mkdir(parents=True)
    (machine / "machine.json").write_text(json.dumps({"machine": "machine", "version": 1}))
    index = {name: {"name": name, "unit": "seconds", "version": VERSION} for name in names}
    (folder / "benchmarks.json").write_text(json.dumps({**index, "version": 2}))

    for position, (commit, row) in enumerate(zip(commits, values.tolist(), strict=True)):
        date = 1000 * (START + 3600 * position)
        cells = ([[v], [], VERSION, date, 1.5, *[[round(v, 9)]] * 4, [1], [5]] for v in row)
        result = {
            "commit_hash": commit,
            "env_name": "py3",
            "date": date,
            "params": {"machine": "machine"},
            "python": "3",
            "requirements": {},
            "result_columns": COLUMNS,
            "results": dict(zip(names, cells, strict=True)),
            "version": 2,
        }
        path = machine / f"{commit[:8]}-py3.json"
        path.write_text(json.dumps(result))
        records = (make_record(name, value, rng) for name, value in zip(names, row, strict=True))
        evidence_path(path).write_text("".join(f"{record.to_json()}\n" for record in records))


def make_record(name: str, value: float, rng: np.random.Generator) -> Record:
    """As long and varied as a real one."""
    spread = rng.normal(1, 0.01, (3, PROCESSES))
    times = value * spread / np.median(spread, axis=1, keepdims=True)
    return Record(
        name,
        version=VERSION,
        values=dict(zip(("value", "host_time", "limit_time"), times.tolist(), strict=True)),
        method="graph",
        gpu_states=(GpuState(1980, (), 0),) * PROCESSES,
        launches=(Launch("kernel", (1024, 1, 1), (256, 1, 1), 32),),
        system=System("cpu", "gpu", "uuid", "driver", {"torch": "2.11", "triton": "3.6"}),
    )


def measure(arguments: list[str], folder: Path) -> tuple[float, float, str]:
    """Wall seconds, peak resident megabytes and output of a fresh interpreter."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        return seconds, usage.ru_maxrss * unit / 1e6, output.read()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=300)
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    command = ["-m", "kernelwatch", "changes", "--results", "results"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        commits = make_repository(folder, args.commits)
        make_results(folder / "results", commits, args.series, args.seed)
        text, listing = measure(command, folder), measure([*command, "--json"], folder)
        stock = measure(["-c", STOCK_ASV], folder)

    rows = [
        ["kernelwatch changes", *text[:2]],
        ["kernelwatch changes --json", *listing[:2]],
        ["asv's reader and detector", *stock[:2]],
        ["target", TARGET_SECONDS, TARGET_MEGABYTES],
    ]
    print(tabulate(rows, ["", "Seconds", "MB"], tablefmt="github", floatfmt=("", ".1f", ".0f")))
    confirmed = sum(change["status"] == "confirmed" for change in json.loads(listing[2]))
    print(f"\n{confirmed} steps confirmed; {STEPS_PER_SERIES * args.series} planted")
    met = all(run[0] < TARGET_SECONDS and run[1] < TARGET_MEGABYTES for run in (text, listing))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
