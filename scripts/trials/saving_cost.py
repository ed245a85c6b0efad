"""Bytes written and CPU time of one round of `asv run`, for a suite and for ten times its cases.

Exits 1 if either grows more than twelvefold. What a run of a single case costs, such as starting
asv, is taken off both, since it would flatter the ratio.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

MOST_GROWTH = 12
REPEATS = 5
LAYOUTS = {
    "one benchmark": "def track_it(n): return n\ntrack_it.params = list(range({count}))",
    "ten cases a benchmark": "for i in range({count} // 10 or 1):\n"
    "    def track_it(n): return n\n"
    "    track_it.params, track_it.__name__ = list(range(min(10, {count}))), f'track_{{i}}'\n"
    "    globals()[track_it.__name__] = track_it\n"
    "del track_it",
}
# Workers are other processes, so this counts only asv's own, which does the saving.
MEASURED_RUN = """
import atexit, runpy, sys, time
def report():
    counters = dict(line.split(": ") for line in open("/proc/self/io"))
    print(counters["wchar"], time.process_time(), file=sys.stderr)
atexit.register(report)
runpy.run_module("asv", run_name="__main__")
"""


def cost(layout: str, count: int) -> tuple[float, float]:
    """Returns the bytes, with the log and the requests to workers, and the least of a few times."""
    conf = {
        "version": 1,
        "project": "toy",
        "repo": ".",
        "branches": ["main"],
        "plugins": [".kernelwatch.plugin"],
        "environment_type": "kernelwatch",
        "kernelwatch": {"rounds": 1, "preload": []},
    }
    files = {
        "asv.conf.json": json.dumps(conf),
        "toy.py": "",
        "benchmarks/__init__.py": "",
        "benchmarks/cases.py": layout.format(count=count),
        # Importing torch would only make the trial slow.
        "sitecustomize.py": "import sys; sys.modules['torch'] = None",
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "benchmarks").mkdir()
        for name, text in files.items():
            Path(folder, name).write_text(text)
        git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org"]
        for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Suite"]):
            subprocess.run([*git, *step], check=True)
        paths = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        runs = []
        for repeat in range(REPEATS):
            command = [sys.executable, "-c", MEASURED_RUN, "run", "--machine", str(repeat)]
            environ = {**os.environ, "PYTHONPATH": paths}
            done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, check=True)
            runs.append(tuple(map(float, done.stderr.split()[-2:])))
    return min(written for written, _ in runs), min(seconds for _, seconds in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="of the smaller suite")
    count = parser.parse_args().cases
    rows, growths = [], []
    for name, layout in LAYOUTS.items():
        fixed, small, large = (cost(layout, n) for n in (1, count, 10 * count))
        for at, (unit, size) in enumerate((("MB written", 1e6), ("CPU seconds", 1))):
            few, many = ((each[at] - fixed[at]) / size for each in (small, large))
            growths.append(many / few)
            rows.append([name, unit, few, many, growths[-1]])
    headers = ["Layout", "Cost", f"{count} cases", f"{10 * count} cases", "Growth"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".2f"))
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
