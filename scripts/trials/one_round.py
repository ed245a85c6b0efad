"""How often the gate catches a slowdown in a case whose machine code is unchanged. Needs no GPU.

The gate's real procedure judges one case, whose processes are drawn from a normal distribution.
"""

import random
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

from kernelwatch.model.record import TimerName

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.kernelwatch.runner.simulated import simulated_gate

GATES = 1000
# The timer, its threshold, and standard deviations between processes that an H100 has shown.
CLOCKS: list[tuple[TimerName, float, float]] = [
    ("graph", 0.01, 0.001),
    ("graph", 0.01, 0.003),
    ("steps", 0.1, 0.03),
    ("steps", 0.1, 0.05),
]
THRESHOLDS = [0, 1.5, 2, 3]


def gate(timer: TimerName, slowdown: float, noise: float, chance: random.Random) -> tuple[str, int]:
    def drawn(mean: float) -> Callable[..., float]:
        return lambda *_: mean * chance.gauss(1, noise)

    (comparison,), processes = simulated_gate(
        drawn(1), drawn(1 + slowdown), cases=1, signatures="aa", method=timer
    )
    return comparison.status, len(processes) // 2


def main() -> None:
    chance, rows = random.Random(0), []
    for timer, threshold, noise in CLOCKS:
        outcomes = [
            [gate(timer, size * threshold, noise, chance) for _ in range(GATES)]
            for size in THRESHOLDS
        ]
        caught = [statistics.mean(status == "slower" for status, _ in each) for each in outcomes]
        rounds = statistics.mean(count for _, count in outcomes[0])
        rows.append([timer, f"{noise:.1%}", f"{rounds:.2f}", *(f"{each:.1%}" for each in caught)])
    called_slower = (f"slower at {size} thresholds" for size in THRESHOLDS)
    print(tabulate(rows, ["timer", "noise", "rounds if unchanged", *called_slower]))


if __name__ == "__main__":
    main()
