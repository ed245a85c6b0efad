"""How often the gate catches a slowdown in a case whose machine code is unchanged. Needs no GPU.

The gate's real procedure judges cases whose processes are drawn from a normal distribution.
"""

import argparse
import random
import statistics
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tabulate import tabulate

from kernelwatch.gate.outcome import Outcome

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.kernelwatch.runner.simulated import simulated_gate

# The timer, the metric, its threshold, and deviations between processes that GPU hosts have shown.
# The last number is how much a neighbour can slow a process, beyond that.
CLOCKS = [
    ("graph", "value", 0.01, 0.001, 0),
    ("graph", "value", 0.01, 0.003, 0),
    ("graph", "host_time", 0.1, 0.03, 0),
    ("graph", "host_time", 0.1, 0.05, 0),
    ("graph", "host_time", 0.1, 0.05, 1),
    ("steps", "value", 0.1, 0.05, 0),
    ("steps", "value", 0.1, 0.1, 0),
    ("steps", "value", 0.1, 0.2, 0),
]
THRESHOLDS = [0, 1.5, 2, 3]
CHANCE = random.Random(0)


def gate(
    noise: float, slowdown: Callable[[Any], float], busy: float = 0, **options: Any
) -> dict[str, Any]:
    def process(factor: float) -> float | dict[str, float]:
        seconds = factor * CHANCE.gauss(1, noise)
        if options["metric"] != "host_time":
            return seconds
        pace = CHANCE.uniform(1, 1 + busy)
        return {"value": 1.0, "host_time": seconds * pace, "host_pace": pace}

    comparisons, processes = simulated_gate(
        lambda *_: process(1),
        lambda case, _: process(1 + slowdown(case)),
        signatures="aa",
        **options,
    )
    return {
        "exit": Outcome("base", "head", comparisons).conclusion[0],
        "last": comparisons[-1].status,
        "faster": any(each.status == "faster" for each in comparisons),
        "rounds": len(processes) / 2,
        "samples": sum(len(cases) for _, cases in processes) / 2,
    }


def share(gates: Iterable[dict[str, Any]], key: str, value: object) -> str:
    return f"{statistics.mean(each[key] == value for each in gates):.1%}"


def mean(gates: Iterable[dict[str, Any]], key: str) -> float:
    return round(statistics.fmean(each[key] for each in gates), 2)


def one_case(count: int) -> None:
    rows = []
    for timer, metric, threshold, noise, busy in CLOCKS:
        options = {"cases": 1, "method": timer, "metric": metric, "busy": busy}
        by_size = [
            [gate(noise, lambda _, by=size * threshold: by, **options) for _ in range(count)]
            for size in THRESHOLDS
        ]
        caught = [share(each, "last", "slower") for each in by_size]
        rounds, missed = mean(by_size[0], "rounds"), share(by_size[1], "last", "same")
        rows.append([timer, metric, f"{noise:.1%}", f"{busy:.0%}", rounds, *caught, missed])
    slower = (f"slower at {size}" for size in THRESHOLDS)
    clock = "timer", "metric", "noise", "neighbours"
    print(tabulate(rows, [*clock, "rounds at 0", *slower, "same at 1.5"]))


def suite(count: int) -> None:
    """The host times of 24 benchmarks with ten cases each, of which none, one or ten slow down."""
    options = {"cases": 10, "benchmarks": 24, "metric": "host_time"}
    slowed = [[], [("b.time_it", ("0",))], [("b.time_it", (str(each),)) for each in range(10)]]
    rows = []
    for noise in (0.03, 0.05):
        none, *others = (
            [gate(noise, lambda key, at=keys: 0.15 * (key in at), **options) for _ in range(count)]
            for keys in slowed
        )
        wrong = share(none, "exit", 1), share(none, "exit", 2), share(none, "faster", True)
        caught = (share(each, "exit", 1) for each in others)
        rows.append([f"{noise:.0%}", mean(none, "rounds"), mean(none, "samples"), *wrong, *caught])
    unchanged = "rounds", "samples a side", "exit 1", "exit 2", "any faster"
    print(tabulate(rows, ["noise", *unchanged, "one case caught", "ten caught"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", type=int, default=500, help="for each figure of one case")
    parser.add_argument("--suites", type=int, default=15, help="gates for each figure of a suite")
    args = parser.parse_args()
    one_case(args.gates)
    suite(args.suites)
