"""Compares one series at two commits: by a verdict if both measured it, or else by its status.

site/static/judge.js does the same in the browser, and a test holds the two together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kernelwatch.compare.agreement import (
    ON_THE_DEVICE,
    ON_THE_HOST,
    agree,
    difference_of,
    is_host_timed,
    ran_the_same_code,
    ratio_of_medians,
)
from kernelwatch.compare.launches import launches_differ
from kernelwatch.compare.thresholds import threshold_for
from kernelwatch.compare.timer_revisions import may_be_the_timers
from kernelwatch.compare.verdicts import BLOCKING_MULTIPLE, CASE_ALPHA, Kind, Verdict, judge
from kernelwatch.model.case import Series
from kernelwatch.model.metrics import HOST_TIMED, process_values
from kernelwatch.model.record import Point, Record
from kernelwatch.model.settings import Settings

Status = (
    Kind | Literal["failing", "differs", "missing", "new", "fixed", "broken", "skipped", "flaky"]
)
REGRESSIONS: tuple[Status, ...] = ("failing", "differs", "missing", "slower")

_UNCOMPARED: dict[tuple[str, str], Status] = {
    ("ok", "failed"): "failing",
    ("ok", "skipped"): "missing",
    ("skipped", "ok"): "new",
    ("skipped", "failed"): "failing",
    ("skipped", "skipped"): "skipped",
    ("failed", "ok"): "fixed",
    ("failed", "failed"): "broken",
    ("failed", "skipped"): "broken",
}


@dataclass(frozen=True)
class Comparison:
    series: Series
    status: Status
    before: Point
    after: Point
    verdict: Verdict | None = None
    differences: tuple[str, ...] = ()  # of the outputs
    # The rest is known only to the gate.
    accepted: bool = False
    quarantined: bool = False
    own_suites: tuple[str, ...] = ()  # the sides that ran their own commit's benchmark
    flakiness: str | None = None
    newly_flaky: bool = False

    @property
    def excuse(self) -> str | None:
        return "quarantined" if self.quarantined else "accepted" if self.accepted else None

    @property
    def is_regression(self) -> bool:
        if self.quarantined or self.series.case.is_peer:
            return False
        return self.newly_flaky or (self.status in REGRESSIONS and not self.accepted)

    @property
    def blocks(self) -> bool:
        is_open = self.verdict is not None and self.verdict.blocks
        return is_open and not self.excuse and not self.series.case.is_peer

    def flaky(self, description: str, is_new: bool) -> "Comparison":
        """A flaky case is still judged by its processes that did not fail."""
        status = self.status if self.status == "slower" and not is_new else "flaky"
        return replace(self, status=status, flakiness=description, newly_flaky=is_new)

    def overruled(self, kind: Kind) -> "Comparison":
        return replace(self, status=kind, verdict=self.verdict and replace(self.verdict, kind=kind))


def compare(
    series: Series,
    before: Point,
    after: Point,
    settings: Settings,
    alpha: float = CASE_ALPHA,
    most_threshold: float = math.inf,
    sources_differ: bool | None = None,
) -> Comparison:
    if (before.status, after.status) != ("ok", "ok"):
        lacks_metric = any(
            each.status == "skipped" and each.record and each.record.status == "ok"
            for each in (before, after)
        )
        status = "skipped" if lacks_metric else _UNCOMPARED[before.status, after.status]
        return Comparison(series, status, before, after)

    threshold = max(threshold_for(series, each.record, settings) for each in (before, after))
    threshold = min(threshold, most_threshold)
    judged = series.judged_by
    old, new = (
        process_values(p.record, judged.metric) if p.record else [] for p in (before, after)
    )
    if _shows_its_processes(before.record, old) and _shows_its_processes(after.record, new):
        verdict = judge(old, new, threshold, judged.benchmark.higher_is_better, alpha)
        if ran_the_same_code(before.record, after.record):
            verdict = _by_agreement(verdict, old, new, is_host_timed(series, after.record))
        if min(len(old), len(new)) == 1:
            verdict = _of_a_lone_process(verdict)
        if judged != series and series.benchmark.higher_is_better:
            verdict = replace(verdict, change=verdict.change.inverse(), higher_is_better=True)
    else:
        verdict = _without_processes(series, before, after, max(threshold, HOST_TIMED))
    ratio = after.value / before.value if before.value and after.value else math.inf
    if verdict.kind != "same" and may_be_the_timers(series, before.record, after.record, ratio):
        verdict = replace(verdict, kind="undecided")
    if verdict.kind in ("slower", "faster") and nothing_changed(sources_differ, before, after):
        verdict = replace(verdict, kind="undecided")
    return Comparison(series, verdict.kind, before, after, verdict)


def nothing_changed(sources_differ: bool | None, before: Point, after: Point) -> bool:
    if sources_differ is not False:
        return False
    old, new = (each.record.origin if each.record else None for each in (before, after))
    is_nothing = difference_of(sources_differ, old, new).is_nothing
    return is_nothing and not launches_differ(before.record, after.record)


def _shows_its_processes(record: Record | None, values: Sequence[float]) -> bool:
    """A signed result may have stopped after one, since it agreed with another."""
    return len(values) > 1 or bool(values and record and record.signature and not record.quick)


def _by_agreement(
    verdict: Verdict, old: Sequence[float], new: Sequence[float], on_the_host: bool
) -> Verdict:
    """On the host's clock a real slowdown often agrees by chance, so that earns no "same"."""
    limits = ON_THE_HOST if on_the_host else ON_THE_DEVICE
    if verdict.kind == "undecided" and agree(old, new, verdict, limits):
        change = replace(verdict.change, ratio=ratio_of_medians(old, new))
        kind: Kind = "undecided" if on_the_host else "same"
        return replace(verdict, kind=kind, change=change, is_settled=True)
    return verdict


def _of_a_lone_process(verdict: Verdict) -> Verdict:
    """One process gives a wide interval, so a change of several thresholds counts without it."""
    is_far = replace(verdict, threshold=BLOCKING_MULTIPLE * verdict.threshold).is_large
    return replace(verdict, kind=verdict.direction) if is_far else verdict


def _without_processes(series: Series, before: Point, after: Point, threshold: float) -> Verdict:
    """Applies asv's own rule: the change must be large, and any intervals must lie apart."""
    assert before.value is not None and after.value is not None
    verdict = judge([before.value], [after.value], threshold, series.benchmark.higher_is_better)
    if not verdict.is_large:
        return replace(verdict, kind="same")
    old, new = before.interval, after.interval
    overlap = old and new and old[0] <= new[1] and new[0] <= old[1]
    return verdict if overlap else replace(verdict, kind=verdict.direction)
