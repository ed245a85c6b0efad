"""One series at two commits: a verdict if both measured it, otherwise what became of it."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from kernelwatch.judge.verdicts import CASE_ALPHA, Kind, Verdict, default_threshold, judge
from kernelwatch.model.metrics import higher_is_better, is_rate, process_values
from kernelwatch.store.evidence import CaseKey, Record

Status = Kind | Literal["failing", "missing", "new", "fixed", "broken", "skipped"]
REGRESSIONS: tuple[Status, ...] = ("failing", "missing", "slower")


@dataclass(frozen=True)
class Series:
    """An entry of benchmarks.json at one parameter combination."""

    name: str
    params: tuple[str, ...]
    source: str  # the method that is measured for it
    metric: str = "value"
    unit: str | None = None
    higher_is_better: bool = False
    threshold: float | None = None
    provider: str | None = None
    is_peer: bool = False
    shape: tuple[str, ...] = ()  # the parameters but for the provider

    @classmethod
    def of(cls, entry: Mapping[str, Any], params: tuple[str, ...]) -> "Series":
        named = dict(zip(entry.get("param_names", ()), params, strict=False))
        provider = named.pop("provider", None)
        return cls(
            name=entry["name"],
            params=params,
            source=entry.get("derived_from", entry["name"]),
            metric=entry.get("metric", "value"),
            unit=entry.get("unit"),
            higher_is_better=higher_is_better(entry),
            threshold=entry.get("threshold"),
            provider=provider,
            is_peer=provider in entry.get("peers", ()),
            shape=tuple(named.values()),
        )

    @property
    def case(self) -> CaseKey:
        return self.source, self.params

    @property
    def restates_time(self) -> bool:
        return is_rate(self.metric)


@dataclass(frozen=True)
class Comparison:
    series: Series
    status: Status
    before: Record | None = None
    after: Record | None = None
    verdict: Verdict | None = None
    accepted: bool = False

    @property
    def is_regression(self) -> bool:
        return self.status in REGRESSIONS and not self.accepted and not self.series.is_peer

    @property
    def blocks(self) -> bool:
        is_open = self.verdict is not None and self.verdict.blocks
        return is_open and not self.accepted and not self.series.is_peer

    @property
    def values(self) -> tuple[float | None, float | None]:
        """The medians before and after: None if failed, NaN if not measured."""
        return _median(self.before, self.series.metric), _median(self.after, self.series.metric)


def compare(
    series: Series, before: Record | None, after: Record | None, alpha: float = CASE_ALPHA
) -> Comparison:
    old, new = (record.status if record else "skipped" for record in (before, after))
    if before is None or after is None or (old, new) != ("ok", "ok"):
        return Comparison(series, _UNCOMPARED[old, new], before, after)
    values = process_values(before, series.metric), process_values(after, series.metric)
    if not all(values):
        return Comparison(series, "skipped", before, after)
    threshold = series.threshold or max(
        default_threshold(r, series.metric) for r in (before, after)
    )
    verdict = judge(*values, threshold, series.higher_is_better, alpha)
    return Comparison(series, verdict.kind, before, after, verdict)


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


def _median(record: Record | None, metric: str) -> float | None:
    if record is not None and record.status == "failed":
        return None
    values = process_values(record, metric) if record else []
    return statistics.median(values) if values else math.nan
