"""The rules that judge a change. It cannot loosen them for itself: there BASE's still hold."""

import math
from collections import defaultdict
from dataclasses import replace

from kernelwatch.compare.pair import Comparison, compare
from kernelwatch.compare.thresholds import threshold_for
from kernelwatch.gate.setups import Setups
from kernelwatch.gate.suites import Suites
from kernelwatch.model.case import Case, Series
from kernelwatch.model.record import Record
from kernelwatch.model.units import listed


class Rules:
    def __init__(self, setups: Setups, suites: Suites) -> None:
        self._setups, self._suites = setups, suites
        self._edits: defaultdict[str, dict[str, None]] = defaultdict(dict)  # with their benchmarks

    def strict(self, series: Series) -> Series:
        """Without a change of sides or of direction that would excuse it."""
        suites = self._suites.base, self._suites.head
        if not all(series in suite.series for suite in suites):
            return series
        was, now = (suite.own_series(series) for suite in suites)
        if now.case.is_peer and not was.case.is_peer:
            self._note(f"makes {now.case.provider} a peer in {{}}", series.case.benchmark.name)
            series = replace(
                series, case=Case(replace(series.case.benchmark, peers=()), series.case.params)
            )
        old, new = was.benchmark, now.benchmark
        same_number = old.version == new.version or old.code == new.code
        if same_number and old.higher_is_better != new.higher_is_better:
            self._note("changes which way is better for {}", new.name)
            turned = replace(series.benchmark, higher_is_better=old.higher_is_better)
            series = replace(series, benchmark=turned)
        return series

    def compare(self, series: Series, before: Record | None, after: Record | None) -> Comparison:
        points = series.point(before), series.point(after)
        most = self._most_threshold(series, before or after)
        comparison = compare(series, *points, self._setups.checkout.settings, most_threshold=most)
        return replace(comparison, quarantined=self._is_quarantined(series))

    def edits(self) -> list[str]:
        return [
            f"HEAD {edit.replace('{}', listed(names))}. BASE's setting judges this change."
            for edit, names in self._edits.items()
        ]

    def _most_threshold(self, series: Series, record: Record | None) -> float:
        setups, suites = self._setups, self._suites
        if suites.base.lacks(series.case):
            return math.inf
        was = threshold_for(suites.base.own_series(series), record, setups.base.settings)
        now = threshold_for(suites.head.own_series(series), record, setups.head.settings)
        if now <= was:
            return math.inf
        sizes = f"from {100 * was:g}% to {100 * now:g}%"
        self._note(f"raises the threshold of {{}} {sizes}", series.benchmark.name)
        return was

    def _is_quarantined(self, series: Series) -> bool:
        setups, suites = self._setups, self._suites
        was = setups.base.settings.quarantined.matches(suites.base.own_series(series))
        now = setups.head.settings.quarantined.matches(suites.head.own_series(series))
        if now and not was:
            self._note("adds {} to the quarantine", series.case.benchmark.name)
            return False
        return setups.checkout.settings.quarantined.matches(series)

    def _note(self, edit: str, benchmark: str) -> None:
        self._edits[edit][benchmark] = None
