"""A history's tracks by number and by case, completed with the metrics that its evidence holds.

A run with `--bench` stores only the series that it names, yet its evidence has the others.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.metrics import METRICS, SCRIPT, derived_name, process_values
from kernelwatch.model.record import Record
from kernelwatch.site.packing import Numbers
from kernelwatch.store.history import History, Track

FAILED = math.inf
_RESULTS_AT_ONCE = 128


@dataclass(eq=False)
class NumberedCase:
    number: int
    case: Case
    tracks: dict[str, int] = field(default_factory=dict)  # by metric, the case's own first


class Tracks:
    """Pages know a track by its position in `all`. The stored ones come first."""

    def __init__(self, history: History) -> None:
        self.all = [track for track in history.tracks if track.present.any()]
        self.stored = tuple(self.all)
        self.from_evidence: defaultdict[int, list[int]] = defaultdict(list)  # by result
        self.cases: dict[Case, NumberedCase] = {}
        listed = history.open(history.results[0]).benchmarks.values()
        self._listed = {(each.derived_from, each.metric): each for each in listed}
        self._metrics: dict[object, list[str]] = {}
        for number, track in sorted(
            enumerate(self.all), key=lambda each: each[1].series.metric != "value"
        ):
            case = track.series.case
            numbered = self.cases.setdefault(case, NumberedCase(len(self.cases), case))
            numbered.tracks[track.series.metric] = number

    def number(self, series: Series) -> int:
        return self.cases[series.case].tracks[series.metric]

    def complete(
        self, case: NumberedCase, index: int, record: Record, stored: Sequence[float]
    ) -> None:
        """`stored` has the value of each stored track in the result at `index`."""
        for metric in self._metrics_of(record):
            number = case.tracks.get(metric, len(stored))
            is_absent = number >= len(stored) or math.isnan(stored[number])
            # Only the list of benchmarks knows a script's unit.
            is_known = metric != SCRIPT or (case.case.benchmark.name, metric) in self._listed
            if is_absent and is_known and (values := process_values(record, metric)):
                number = self._writable(case, metric)
                self.all[number].values[index] = statistics.median(values)
                self.from_evidence[index].append(number)

    def share_failures(self) -> None:
        """A case that failed has none of its metrics."""
        for case in self.cases.values():
            own, *others = case.tracks.values()
            for number in others:
                track = self.all[number]
                if (lacking := self.all[own].failed & ~track.present).any():
                    self.all[number] = replace(track, failed=track.failed | lacking)
                    for index in np.flatnonzero(lacking).tolist():
                        self.from_evidence[index].append(number)

    def _metrics_of(self, record: Record) -> list[str]:
        if record.method is None:
            return []
        work = record.bytes_moved, record.flops, record.tokens_per_step
        key = *record.values, *map(bool, work)
        if key not in self._metrics:
            self._metrics[key] = [each for each in METRICS if process_values(record, each)]
        return self._metrics[key]

    def _writable(self, case: NumberedCase, metric: str) -> int:
        """The judge keeps the stored track as it is."""
        if metric not in case.tracks:
            own = self.all[next(iter(case.tracks.values()))]
            nothing = np.full(len(own.values), np.nan)
            case.tracks[metric] = len(self.all)
            source = case.case.benchmark
            benchmark = self._listed.get((source.name, metric)) or _derived(source, metric)
            series = Series(case.case, benchmark)
            self.all.append(Track(series, nothing, np.zeros(len(nothing), bool), own.versions))
        number = case.tracks[metric]
        if number < len(self.stored) and (track := self.all[number]) is self.stored[number]:
            self.all[number] = replace(track, values=track.values.copy())
        return number


def _derived(source: Benchmark, metric: str) -> Benchmark:
    return replace(
        source,
        name=derived_name(source.name, metric),
        derived_from=source.name,
        metric=metric,
        unit=METRICS[metric].unit,
        higher_is_better=METRICS[metric].is_rate,
    )


def cells(track: Track, part: slice = slice(None)) -> Numbers:
    return np.where(track.failed[part], FAILED, track.values[part])


def by_result(tracks: Sequence[Track]) -> Iterator[Numbers]:
    """Yields the cell of every track, for each result."""
    for start in range(0, len(tracks[0].values), _RESULTS_AT_ONCE):
        part = slice(start, start + _RESULTS_AT_ONCE)
        yield from np.stack([cells(track, part) for track in tracks], axis=1)
