"""Sets each save beside BASE, the best save so far and the GPU's limit."""

import statistics
from collections.abc import Sequence

from kernelwatch.compare.pair import REGRESSIONS, Comparison
from kernelwatch.gate.outcome import Outcome
from kernelwatch.gate.report import values_of
from kernelwatch.model.units import counted, finite, format_value
from kernelwatch.report import findings as words
from kernelwatch.report.table import table

_ROWS = 10
_WIDEST = 10  # the ratio of an interval's ends, beyond which it tells nothing
_HEADERS = "Verdict", "Change", "BASE", "This save", "Best so far", "Limit", "Case"


class Standings:
    def __init__(self) -> None:
        self._best: dict[object, tuple[float, str]] = {}  # its cost, and its cell

    def add(self, save: int, outcome: Outcome) -> None:
        """BASE is the best until a save is faster, and is right in every selected case."""
        if outcome.broken_suite or outcome.doubt or any(map(_is_wrong, outcome.own)):
            return
        for each in _own_values(outcome.comparisons):
            if each.verdict and each.status == "faster" and not each.quarantined:
                cell = f"{values_of(each)[1]} ({words.change_of(each)}, save {save})"
                # Each is relative to BASE as it was measured then, so a drift cancels.
                if (cost := each.verdict.cost.ratio) < self._best_of(each)[0]:
                    self._best[_key(each)] = cost, cell

    def as_text(self, outcome: Outcome, verbose: bool) -> str:
        every = _own_values(outcome.comparisons)
        shown = every if verbose else every[:_ROWS]
        lines = [table(map(self._cells, shown), _HEADERS)] if shown else []
        if more := len(every) - len(shown):
            lines.append(f"And {counted(more, 'more case')}, which --verbose lists.")
        return "\n".join(lines)

    def _cells(self, each: Comparison) -> list[str]:
        before, after = values_of(each)
        times = ["", before, ""] if _is_wrong(each) else [words.change_of(each), before, after]
        best = self._best_of(each)[1]
        return [words.status_of(each), *times, best, _limit(each), each.series.name]

    def _best_of(self, each: Comparison) -> tuple[float, str]:
        return self._best.get(_key(each), (1, "BASE"))


def estimate(comparisons: Sequence[Comparison]) -> str | None:
    """Describes the case that is wrong or, if none is, that has moved the most."""
    judged = [each for each in _own_values(comparisons) if each.verdict or _is_wrong(each)]
    if not judged:
        return None
    first, name = judged[0], judged[0].series.name
    if len(judged) > 1:
        name += f", of {len(judged)} cases"
    if _is_wrong(first) or first.verdict is None:
        return f"So far: {first.status}  {name}"
    is_vague = first.verdict.change.high > _WIDEST * first.verdict.change.low
    change = f"{words.change_of(first)} ({'rough' if is_vague else words.interval_of(first)})"
    return f"So far: {change}  {' -> '.join(values_of(first))}  {name}"


def _own_values(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Each selected case comes once: the wrong ones first, then those that moved the most."""

    def order_of(each: Comparison) -> tuple[bool, float]:
        ratio = each.verdict.change.ratio if each.verdict else 1
        return not _is_wrong(each), min(ratio, 1 / ratio) if ratio else 0

    own = (c for c in comparisons if c.series.can_regress and c.status != "skipped")
    return sorted((c for c in own if c.series.metric == "value"), key=order_of)


def _is_wrong(each: Comparison) -> bool:
    return each.newly_flaky or (each.status in REGRESSIONS and each.status != "slower")


def _key(each: Comparison) -> object:
    """An edited benchmark starts afresh."""
    return each.series.key, each.before.record and each.before.record.version


def _limit(each: Comparison) -> str:
    records = filter(None, (each.after.record, each.before.record))
    times = [time for record in records for time in record.values.get("limit_time", ())]
    if not times:
        return ""
    least, value = statistics.median(times), None if _is_wrong(each) else finite(each.after.value)
    return format_value(least, "seconds") + (f" ({least / value:.0%} reached)" if value else "")
