"""Sets the times that the last `asv run` of HEAD reported beside CUPTI's kernel durations."""

import argparse
import sys

import cupti_durations
from stored_run import PROJECT, last_run, median, params_of
from tabulate import tabulate

from kernelwatch.model.record import Record

sys.path.insert(0, str(PROJECT))
from benchmarks.rmsnorm import Tokens

PROVIDERS, TOKENS = ("triton", "cuda", "vllm", "F.rms_norm"), (128, 512, 1024, 16384)
SHORTEST_SECONDS = 8e-6


def cupti_seconds(record: Record, eager: bool) -> float:
    def make() -> Tokens:
        instance = Tokens()
        instance.setup(*params_of(record))
        return instance

    return cupti_durations.kernel_seconds(make, Tokens.time_forward, eager)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eager", action="store_true", help="CUPTI watches launches, not a graph")
    eager = parser.parse_args().eager
    rows = []
    for record in last_run():
        if not record.benchmark.startswith("rmsnorm.Tokens."):
            continue
        provider, _, size = params_of(record)
        if provider in PROVIDERS and size in TOKENS and median(record) >= SHORTEST_SECONDS:
            reported, yardstick = median(record), cupti_seconds(record, eager)
            rows.append(
                [*record.params, reported * 1e6, yardstick * 1e6, 100 * (reported / yardstick - 1)]
            )
    headers = ["provider", "residual", "tokens", "reported us", "CUPTI us", "difference %"]
    print(tabulate(rows, headers, floatfmt=".2f"))
    differences = [row[-1] for row in rows]
    print(f"{len(rows)} cases: {min(differences):+.2f}% to {max(differences):+.2f}%")


if __name__ == "__main__":
    main()
