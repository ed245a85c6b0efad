"""Runs `asv run` on HEAD several times and reports how much each case varies between runs."""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict

from stored_run import PROJECT, last_run, median
from tabulate import tabulate

CASES = r"Tokens.time_forward\('(cuda|triton)', \w+, (128|1024|16384)\)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    times = defaultdict(list)
    for run in range(parser.parse_args().runs):
        command = [sys.executable, "-m", "asv", "run", "HEAD", "--bench", CASES]
        subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.DEVNULL)
        for record in last_run():
            times[record.params].append(median(record) * 1e6)
        print(f"run {run + 1} done", flush=True)
    rows = [
        [
            *params,
            statistics.median(values),
            100 * statistics.stdev(values) / statistics.mean(values),
        ]
        for params, values in times.items()
    ]
    print(tabulate(rows, ["provider", "residual", "tokens", "us", "variation %"], floatfmt=".3f"))
    variations = [row[-1] for row in rows]
    print(f"median {statistics.median(variations):.3f}%, largest {max(variations):.3f}%")


if __name__ == "__main__":
    main()
