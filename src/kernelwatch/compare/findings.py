"""Groups what changed into findings: one per slowdown, however many shapes and metrics it moves."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from kernelwatch.compare.causes import NO_CAUSE, causes
from kernelwatch.compare.pair import Comparison, Status
from kernelwatch.compare.peers import peers_cause, shared_move

_DIFFERENCES_SHOWN = 4
_WORST_FIRST: tuple[Status, ...] = (
    "failing", "differs", "missing", "slower", "flaky", "undecided", "broken",
    "faster", "fixed", "new", "same", "skipped",
)  # fmt: skip


@dataclass(frozen=True)
class Finding:
    comparisons: tuple[Comparison, ...]  # worst first, all of one status
    causes: tuple[str, ...]

    @property
    def worst(self) -> Comparison:
        return self.comparisons[0]

    @property
    def case_count(self) -> int:
        return len({each.series.case for each in self.comparisons})


def worst_first(comparisons: Iterable[Comparison]) -> list[Comparison]:
    def order_of(comparison: Comparison) -> tuple[bool, bool, int, bool, float]:
        size = 0.0
        if verdict := comparison.verdict:
            cost = verdict.cost.high if comparison.status == "undecided" else verdict.cost.ratio
            size = (abs(math.log(cost)) if cost > 0 else math.inf) / math.log1p(verdict.threshold)
        order = _WORST_FIRST.index(comparison.status)
        is_derived = comparison.series.metric != "value"
        return not comparison.is_regression, bool(comparison.excuse), order, is_derived, -size

    return sorted(comparisons, key=order_of)


def findings(
    comparisons: Sequence[Comparison], statuses: Iterable[Status] = _WORST_FIRST
) -> list[Finding]:
    """Peers and rates are left out: the first are controls, and the second restate a time."""
    wanted = set(statuses)
    own = [c for c in comparisons if c.series.can_regress]
    groups: list[tuple[set[Hashable], list[Comparison]]] = []
    for comparison in (each for each in own if each.status in wanted):
        keys = {
            (comparison.status, comparison.excuse, comparison.is_regression, key)
            for key in _group_keys(comparison)
        }
        joined: tuple[set[Hashable], list[Comparison]] = (set(keys), [comparison])
        for group in [group for group in groups if not keys.isdisjoint(group[0])]:
            groups.remove(group)
            joined[0].update(group[0])
            joined[1][:0] = group[1]
        groups.append(joined)

    ordered = {members[0].series: members for members in (worst_first(m) for _, m in groups)}
    leaders = worst_first(members[0] for members in ordered.values())
    return [
        Finding(tuple(ordered[leader.series]), tuple(_explain(leader, comparisons)))
        for leader in leaders
    ]


def _group_keys(comparison: Comparison) -> list[Hashable]:
    """Comparisons that share a key belong to one finding."""
    case, after = comparison.series.case, comparison.after.record
    if comparison.verdict is None:
        reason = after.failure_kind if after else ""
        return [(case.provider, case.benchmark.name.rpartition(".")[0], reason)]
    keys: list[Hashable] = [(case.benchmark, case.provider)]
    if after and after.launches:
        keys.append(frozenset(launch.name for launch in after.launches))
    return keys


def _explain(comparison: Comparison, everything: Sequence[Comparison]) -> list[str]:
    before, after, verdict = comparison.before.record, comparison.after.record, comparison.verdict
    flakiness = [comparison.flakiness] if comparison.flakiness else []
    if comparison.status == "flaky":
        return flakiness
    if comparison.differences:
        return list(comparison.differences[:_DIFFERENCES_SHOWN])
    if verdict is None:
        return [record.reason for record in (after, before) if record and record.reason][:1]
    if before is None or after is None:
        return []
    found = causes(before, after)
    moves = {
        other.series: other.verdict.change.ratio
        for other in everything
        if other.series.case.is_peer and other.verdict and (record := other.after.record)
        if (record.method, record.bound) == (after.method, after.bound)
    }
    ratio = verdict.change.ratio
    if moved := shared_move(comparison.series, ratio, verdict.threshold, moves, moves.get):
        found.append(peers_cause(moved))
    return (found or [NO_CAUSE]) + flakiness
