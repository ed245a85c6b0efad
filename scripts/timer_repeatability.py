"""Runs `asv run` on HEAD several times and reports how much each case varies between runs."""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict

from stored_run import PROJECT, last_run, median
from tabulate import tabulate

CASES = r"Tokens.time_forward\('(cuda|triton)', \w+, (128|1024|16384)\)"


def variation(values: list[float]) -> float:
    return 100 * statistics.stdev(values) / statistics.mean(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10, choices=range(2, 101), metavar="N")
    times = defaultdict(list)
    for runs in range(1, parser.parse_args().runs + 1):
        command = [sys.executable, "-m", "asv", "run", "HEAD", "--bench", CASES]
        subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.DEVNULL)
        for record in last_run():
            times[record.params].append(median(record) * 1e6)
        if runs > 1:
            # After every run, so that one cut short still leaves a figure.
            so_far = [variation(values) for values in times.values()]
            middle, largest = statistics.median(so_far), max(so_far)
            print(f"{runs} runs: median {middle:.3f}%, largest {largest:.3f}%", flush=True)
    rows = [[*params, statistics.median(v), variation(v)] for params, v in times.items()]
    print(tabulate(rows, ["provider", "residual", "tokens", "us", "variation %"], floatfmt=".3f"))


if __name__ == "__main__":
    main()
