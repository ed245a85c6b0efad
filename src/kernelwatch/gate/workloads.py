"""What a change costs each recorded workload. Its cases decide the exit code, not their sum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.compare.launches import matched
from kernelwatch.compare.pair import Comparison
from kernelwatch.gate.pairing import Pairing
from kernelwatch.gate.rules import Rules
from kernelwatch.model.case import Series, case_name
from kernelwatch.model.units import counted, listed
from kernelwatch.model.workload import sum_of
from kernelwatch.report.progress import Progress
from kernelwatch.runner.rules import FixedRounds

_PROCESSES_FOR_AN_INTERVAL = 4


@dataclass(frozen=True)
class Workload:
    series: Series
    comparison: Comparison | None = None
    why_not: str | None = None

    @property
    def shares(self) -> list[tuple[str, float]]:
        """Lists how far each case moves the sum, as a fraction of it, with the furthest first."""
        if self.comparison is None:
            return []
        old, new = self.comparison.before, self.comparison.after
        assert old.record and new.record and old.value
        moves = matched(old.record.launches or (), new.record.launches or ())
        found = [(each.launch.name, each.growth / old.value) for each in moves]
        return sorted(found, key=lambda each: -abs(each[1]))


def workloads(
    sums: Sequence[Series],
    comparisons: Sequence[Comparison],
    pairing: Pairing,
    rules: Rules,
    progress: Progress,
) -> Iterator[Workload]:
    """Passes over those of which no case was chosen."""
    by_key = {each.series.key: each for each in comparisons}
    for series in (each for each in sums if not by_key.keys().isdisjoint(each.benchmark.parts)):
        parts = series.benchmark.parts
        obstacles = [(why, case_name(*key)) for key in parts if (why := _obstacle(by_key.get(key)))]
        if obstacles:
            why_not = listed(f"{name} {why}" for why, name in obstacles)
            yield Workload(series, why_not=why_not)
            continue
        cases = [by_key[key].series.case for key in parts]
        samples = pairing.samples(cases)
        counts = [record.processes for case in cases for record in samples.records(case) if record]
        if max(counts) > 1:
            # Some case may have moved. The others then need processes too, for their noise counts.
            if missing := sum(max(_PROCESSES_FOR_AN_INTERVAL - count, 0) for count in counts):
                progress.expect(missing, f"Summing {counted(len(cases), 'recorded case')}")
            pairing.measure(cases, FixedRounds(last=_PROCESSES_FOR_AN_INTERVAL))
        sides = zip(*map(samples.records, cases), strict=True)
        old, new = (sum_of(series.benchmark, dict(zip(parts, s, strict=True))) for s in sides)
        reason = new.reason or old.reason
        yield Workload(series, None if reason else rules.compare(series, old, new), reason)


def _obstacle(part: Comparison | None) -> str | None:
    if part is None:
        return "was not chosen"
    if part.verdict is None or part.differences:
        return f"is {'wrong' if part.differences else part.status}"
    return "ran in another version" if part.own_suites else None
