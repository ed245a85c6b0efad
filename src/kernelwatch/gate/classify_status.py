"""Corrects a comparison's status by what its two records alone do not tell."""

from dataclasses import replace

from kernelwatch.compare.pair import Comparison, Status
from kernelwatch.gate.pairing import BASE, HEAD, LABELS, Pairing
from kernelwatch.model.case import Case
from kernelwatch.model.record import NOW_AND_THEN, WRONG_OUTPUT, Point, Record

_RARELY_WRONG = f"{WRONG_OUTPUT}: {NOW_AND_THEN}"
_OF_A_NEW_CASE: dict[str, Status] = {"ok": "new", "failed": "failing", "skipped": "skipped"}


def classify_status(comparison: Comparison, pairing: Pairing) -> Comparison:
    case, before, after = comparison.series.case, comparison.before.record, comparison.after.record
    if case.is_peer or before is None or after is None:
        return comparison
    at_base = pairing.own[BASE].suite
    may_be_new = at_base.lacks(case) or (at_base.failure and after.status == "failed")
    if before.status == "failed" and may_be_new:
        # It never ran at BASE, so its failure there excuses nothing.
        comparison = replace(comparison, status=_OF_A_NEW_CASE[after.status], before=Point())
    elif comparison.status == "failing" and _benchmark_is_at_fault(comparison, after, pairing):
        comparison = replace(comparison, status="missing")
    elif comparison.status == "failing" and (rare := _rarely_wrong(case, pairing)):
        return comparison.flaky(rare, is_new=True)
    elif comparison.verdict:
        comparison = _with_suites(comparison, after, pairing)
    if (head := pairing.tally(HEAD, case)).is_flaky and comparison.series.metric == "value":
        failures, is_new = head.failures, pairing.is_newly_flaky(case)
        share = f"{len(failures)} of {len(failures) + head.processes} processes"
        there = "but never at BASE" if is_new else "and at BASE too"
        comparison = comparison.flaky(f"failed in {share}, {there}: {failures[-1].reason}", is_new)
    return comparison


def _rarely_wrong(case: Case, pairing: Pairing) -> str | None:
    """A process that meets the rare result at its first look cannot know that it is rare."""
    reasons = (str(each.reason) for each in pairing.tally(HEAD, case).failures)
    return next((each for each in reasons if each.startswith(_RARELY_WRONG)), None)


def _benchmark_is_at_fault(comparison: Comparison, after: Record, pairing: Pairing) -> bool:
    """If an edited benchmark fails alike on BASE's code, the edit has as good as removed it."""
    case, samples = comparison.series.case, pairing.runner.samples
    tried = samples.record(pairing.shared[BASE], case)
    is_alike = tried is not None and tried.reason == after.reason
    return is_alike and samples.tally(pairing.own[BASE], case).is_ok and not after.is_wrong


def _with_suites(comparison: Comparison, after: Record, pairing: Pairing) -> Comparison:
    series, builds = comparison.series, pairing.builds_of(comparison.series.case)
    old, new = (build.suite.own_series(series).benchmark.unit for build in builds)
    if old != new:
        reason = f"its unit changed from {old} to {new}"
        record = Record(*series.case.key, after.version, status="skipped", reason=reason)
        return replace(comparison, status="missing", verdict=None, after=series.point(record))
    own = tuple(LABELS[side] for side in (BASE, HEAD) if builds[side] is not pairing.shared[side])
    return replace(comparison, own_suites=own)
