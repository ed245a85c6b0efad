"""The rules that judge a change. It cannot loosen them for itself: there BASE's still hold."""

import math
from collections import defaultdict
from dataclasses import replace

from kernelwatch.compare.pair import Comparison, compare
from kernelwatch.compare.thresholds import threshold_for
from kernelwatch.model.case import Case, Series
from kernelwatch.model.record import Record
from kernelwatch.model.units import listed
from kernelwatch.project.pair import Pair


class Rules:
    def __init__(self, pair: Pair, has_quarantine: bool) -> None:
        self._pair, self._has_quarantine = pair, has_quarantine
        self._edits: defaultdict[str, dict[str, None]] = defaultdict(dict)  # with their benchmarks

    def strict(self, series: Series) -> Series:
        """Undoes a change of peers or of direction that would excuse the series."""
        suites = self._pair.base.suite, self._pair.head.suite
        if not all(series in suite.series for suite in suites):
            return series
        was, now = (suite.own_series(series) for suite in suites)
        if now.case.is_peer and not was.case.is_peer:
            self._note(
                f"makes {now.case.provider or 'a case'} a peer in {{}}", series.case.benchmark.name
            )
            without_peers = replace(series.case.benchmark, peers=(), peer_cases=frozenset())
            series = replace(series, case=Case(without_peers, series.case.params))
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
        comparison = compare(series, *points, self._pair.checkout.settings, most_threshold=most)
        is_quarantined = self._has_quarantine and self._is_quarantined(series)
        return replace(comparison, quarantined=is_quarantined)

    def edits(self) -> list[str]:
        return [
            f"HEAD {edit.replace('{}', listed(names))}. BASE's setting judges this change."
            for edit, names in self._edits.items()
        ]

    def _most_threshold(self, series: Series, record: Record | None) -> float:
        base, head = self._pair.base, self._pair.head
        if base.suite.lacks(series.case):
            return math.inf
        was, now = (
            threshold_for(each.suite.own_series(series), record, each.settings)
            for each in (base, head)
        )
        if now <= was:
            return math.inf
        sizes = f"from {100 * was:g}% to {100 * now:g}%"
        self._note(f"raises the threshold of {{}} {sizes}", series.benchmark.name)
        return was

    def _is_quarantined(self, series: Series) -> bool:
        was, now = (
            each.settings.quarantined.matches(each.suite.own_series(series))
            for each in (self._pair.base, self._pair.head)
        )
        if now and not was:
            self._note("adds {} to the quarantine", series.case.benchmark.name)
            return False
        return self._pair.checkout.settings.quarantined.matches(series)

    def _note(self, edit: str, benchmark: str) -> None:
        self._edits[edit][benchmark] = None
