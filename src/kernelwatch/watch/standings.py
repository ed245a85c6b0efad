"""Sets each save beside BASE, the best save so far and the GPU's limit."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.compare.findings import worst_first
from kernelwatch.compare.pair import REGRESSIONS, Comparison
from kernelwatch.gate.outcome import Outcome
from kernelwatch.model.units import counted, finite, format_change, format_value
from kernelwatch.report import findings as words
from kernelwatch.report.table import table

_ROWS = 10
_HEADERS = "Verdict", "Change", "BASE", "This save", "Best so far", "Limit", "Case"


@dataclass(frozen=True)
class _Best:
    save: int
    value: float | None
    ratio: float  # to BASE as it was measured then, so that a drift of the machine cancels
    cost: float


class Standings:
    def __init__(self) -> None:
        self._best: dict[object, _Best] = {}

    def add(self, save: int, outcome: Outcome) -> None:
        """BASE is the best until a save is faster, and is right in every selected case."""
        if outcome.broken_suite or outcome.doubt or any(map(_is_wrong, outcome.own)):
            return
        for each in _own_values(outcome.comparisons):
            best, verdict = self._best.get(_key(each)), each.verdict
            is_gain = each.status == "faster" and not each.quarantined
            if verdict and is_gain and (best is None or verdict.cost.ratio < best.cost):
                ratios = verdict.change.ratio, verdict.cost.ratio
                self._best[_key(each)] = _Best(save, each.after.value, *ratios)

    def as_text(self, outcome: Outcome, verbose: bool) -> str:
        every = _own_values(outcome.comparisons)
        shown = every if verbose else every[:_ROWS]
        lines = [table(map(self._cells, shown), _HEADERS)] if shown else []
        if more := len(every) - len(shown):
            lines.append(f"And {counted(more, 'more case')}, which --verbose lists.")
        return "\n".join(lines)

    def as_json(self, outcome: Outcome) -> list[dict[str, Any]]:
        return [
            {
                "benchmark": each.series.benchmark.name,
                "params": each.series.case.params,
                "best": (best := self._best.get(_key(each)))
                and {"save": best.save, "value": finite(best.value), "ratio": finite(best.ratio)},
                "limit": _limit(each),
            }
            for each in _own_values(outcome.comparisons)
        ]

    def _cells(self, each: Comparison) -> list[str]:
        unit, limit = each.series.benchmark.unit, _limit(each)
        value = None if _is_wrong(each) else each.after.value
        best = "BASE"
        if found := self._best.get(_key(each)):
            change = format_change(found.ratio)
            best = f"{format_value(found.value, unit)} ({change}, save {found.save})"
        share = f" ({limit / value:.0%} reached)" if limit and value else ""
        return [
            words.status_of(each),
            "" if value is None else words.change_of(each),
            format_value(each.before.value, unit),
            "" if value is None else format_value(value, unit),
            best,
            format_value(limit, "seconds") + share if limit else "",
            each.series.name,
        ]


def estimate(comparisons: Sequence[Comparison]) -> str | None:
    """Describes the case that is wrong or, if none is, that has moved the most."""
    judged = [each for each in _own_values(comparisons) if each.verdict or _is_wrong(each)]
    if not judged:
        return None
    first, name = judged[0], judged[0].series.name
    if len(judged) > 1:
        name += f", of {len(judged)} cases"
    if _is_wrong(first):
        return f"So far: {first.status}  {name}"
    values = (
        format_value(p.value, first.series.benchmark.unit) for p in (first.before, first.after)
    )
    change = f"{words.change_of(first)} ({words.interval_of(first)})"
    return f"So far: {change}  {' -> '.join(values)}  {name}"


def _own_values(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Each selected case comes once: the wrong ones first, then those that moved the most."""

    def order_of(each: Comparison) -> tuple[bool, float]:
        ratio = each.verdict.change.ratio if each.verdict else 1
        return not _is_wrong(each), min(ratio, 1 / ratio) if ratio else 0

    own = (c for c in comparisons if c.series.can_regress and c.status != "skipped")
    return sorted(worst_first(c for c in own if c.series.metric == "value"), key=order_of)


def _is_wrong(each: Comparison) -> bool:
    return each.newly_flaky or (each.status in REGRESSIONS and each.status != "slower")


def _key(each: Comparison) -> object:
    """An edited benchmark starts afresh."""
    return each.series.key, each.before.record and each.before.record.version


def _limit(each: Comparison) -> float | None:
    records = filter(None, (each.after.record, each.before.record))
    times = [time for record in records for time in record.values.get("limit_time", ())]
    return statistics.median(times) if times else None
