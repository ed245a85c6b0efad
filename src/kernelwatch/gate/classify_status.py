"""Adds to a comparison what its two records alone do not tell."""

from dataclasses import replace

from kernelwatch.compare.pair import Comparison, Status
from kernelwatch.gate.sides import Sides
from kernelwatch.model.messages import Failure
from kernelwatch.model.record import Point, Record

_OF_A_NEW_CASE: dict[str, Status] = {"ok": "new", "failed": "failing", "skipped": "skipped"}


def with_circumstances(comparison: Comparison, sides: Sides) -> Comparison:
    case, before, after = comparison.series.case, comparison.before.record, comparison.after.record
    if case.is_peer or before is None or after is None:
        return comparison
    at_base = sides.base.own.suite
    may_be_new = at_base.lacks(case) or (at_base.failure and after.status == "failed")
    if before.status == "failed" and may_be_new:
        # It never ran at BASE, so its failure there excuses nothing.
        comparison = replace(comparison, status=_OF_A_NEW_CASE[after.status], before=Point())
    elif comparison.status == "failing" and _benchmark_is_at_fault(comparison, after, sides):
        comparison = replace(comparison, status="missing")
    elif comparison.verdict:
        comparison = _with_suites(comparison, sides)
    if sides.head.is_flaky(case) and comparison.series.metric == "value":
        attempts, is_new = sides.head.attempts(case), sides.is_newly_flaky(case)
        failures = attempts.failures[case]
        share = f"{len(failures)} of {len(failures) + attempts.successes[case]} processes"
        there = "but never at BASE" if is_new else "and at BASE too"
        comparison = comparison.flaky(f"failed in {share}, {there}: {failures[-1].reason}", is_new)
    return comparison


def _benchmark_is_at_fault(comparison: Comparison, after: Record, sides: Sides) -> bool:
    """If an edited benchmark fails alike on BASE's code, the edit has as good as removed it."""
    case = comparison.series.case
    tried = sides.base.shared.records.get(case.key)
    is_alike = tried is not None and tried.reason == after.reason
    return is_alike and sides.base.own.is_ok(case) and not after.is_wrong


def _with_suites(comparison: Comparison, sides: Sides) -> Comparison:
    series, labelled = comparison.series, {"BASE": sides.base, "HEAD": sides.head}
    used = {label: side.attempts(series.case) for label, side in labelled.items()}
    old, new = (attempts.suite.own_series(series).benchmark.unit for attempts in used.values())
    if old != new:
        record = Failure(f"its unit changed from {old} to {new}", absent=True).record(series.case)
        return replace(comparison, status="missing", verdict=None, after=series.point(record))
    own = tuple(label for label, side in labelled.items() if used[label] is not side.shared)
    return replace(comparison, own_suites=own)
