"""Prints how much each case's device time varies between the stored `asv run`s of HEAD."""

import statistics
import sys
from collections import defaultdict

from stored_run import median, timed_records

from kernelwatch.model.case import case_name


def main() -> None:
    times = defaultdict(list)
    for record in timed_records("graph"):
        times[case_name(record.benchmark, record.params)].append(median(record))
    shares = []
    for name, runs in times.items():
        if len(runs) > 1:
            mean = statistics.mean(runs)
            shares.append(statistics.stdev(runs) / mean)
            print(f"{name}: {len(runs)} runs, {mean * 1e6:.2f} us, varies by {shares[-1]:.3%}")
    if not shares:
        sys.exit("No case was timed twice: repeat `asv run`")
    print(f"{len(shares)} cases: median {statistics.median(shares):.3%}, largest {max(shares):.3%}")


if __name__ == "__main__":
    main()
