"""How often the gate catches a slowdown in a case whose machine code is unchanged. Needs no GPU.

The gate's real procedure judges one case, whose processes are drawn from a normal distribution.
"""

import random
import statistics
from collections.abc import Iterable

from tabulate import tabulate

from kernelwatch.compare.pair import Comparison, compare
from kernelwatch.config.settings import Settings
from kernelwatch.gate.rounds import Rounds
from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.record import CaseKey, Record, TimerName
from kernelwatch.report.progress import Progress

GATES = 1000
SERIES = Series.of("b.time_it", (), {"b.time_it": Benchmark("b.time_it", "seconds")})
# The timer, its threshold, and standard deviations between processes that an H100 has shown.
CLOCKS: list[tuple[TimerName, float, float]] = [
    ("graph", 0.01, 0.001),
    ("graph", 0.01, 0.003),
    ("host", 0.1, 0.03),
    ("host", 0.1, 0.05),
]
THRESHOLDS = [0, 1.5, 2, 3]


class DrawnSide:
    def __init__(self, timer: TimerName, mean: float, noise: float, chance: random.Random) -> None:
        self.records: dict[CaseKey, Record] = {}
        self._timer, self._draw = timer, lambda: mean * chance.gauss(1, noise)

    def measure(self, cases: Iterable[Case]) -> None:
        for key in (case.key for case in cases):
            new = Record(*key, values={"value": [self._draw()]}, method=self._timer, signature="a")
            self.records[key] = self.records[key].joined(new) if key in self.records else new


class Silence(Progress):
    def expect(self, measurements: int, stage: str) -> None:
        pass


def judged(series: Series, before: Record | None, after: Record | None) -> Comparison:
    return compare(series, series.point(before), series.point(after), Settings())


def gate(timer: TimerName, slowdown: float, noise: float, chance: random.Random) -> tuple[str, int]:
    base, head = (DrawnSide(timer, mean, noise, chance) for mean in (1, 1 + slowdown))
    rounds = Rounds(base, head, [SERIES], judged, Settings().gate_rounds, Silence())
    rounds.first()
    return rounds.finish()[0].status, rounds.count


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
