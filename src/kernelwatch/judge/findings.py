"""Groups what changed into findings: one per slowdown, however many shapes and metrics it moves."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from kernelwatch.judge.causes import NO_CAUSE, causes, peers_cause
from kernelwatch.judge.pair import Comparison, Status

_WORST_FIRST: tuple[Status, ...] = (
    "failing", "missing", "slower", "undecided", "broken",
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
    def rank(comparison: Comparison) -> tuple[bool, int, bool, float]:
        size = 0.0
        if verdict := comparison.verdict:
            cost = verdict.cost.high if comparison.status == "undecided" else verdict.cost.ratio
            size = (abs(math.log(cost)) if cost > 0 else math.inf) / math.log1p(verdict.threshold)
        order = _WORST_FIRST.index(comparison.status)
        return comparison.accepted, order, comparison.series.metric != "value", -size

    return sorted(comparisons, key=rank)


def findings(comparisons: Sequence[Comparison], statuses: Iterable[Status]) -> list[Finding]:
    """Peers and rates are left out: the first are controls, and the second restate a time."""
    wanted = set(statuses)
    own = [c for c in comparisons if not c.series.is_peer and not c.series.restates_time]
    groups: list[tuple[set[Hashable], list[Comparison]]] = []
    for comparison in (each for each in own if each.status in wanted):
        marks = {(comparison.status, comparison.accepted, mark) for mark in _marks(comparison)}
        joined: tuple[set[Hashable], list[Comparison]] = (set(marks), [comparison])
        for group in [group for group in groups if not marks.isdisjoint(group[0])]:
            groups.remove(group)
            joined[0].update(group[0])
            joined[1].extend(group[1])
        groups.append(joined)

    ordered = {members[0].series: members for members in (worst_first(m) for _, m in groups)}
    leaders = worst_first(members[0] for members in ordered.values())
    return [
        Finding(tuple(ordered[leader.series]), tuple(_explain(leader, comparisons)))
        for leader in leaders
    ]


def _marks(comparison: Comparison) -> list[Hashable]:
    """Comparisons that share a mark belong to one finding."""
    series = comparison.series
    if comparison.verdict is None:
        return [(series.provider, series.source.rpartition(".")[0], _reason(comparison))]
    marks: list[Hashable] = [(series.source, series.provider)]
    if comparison.after and comparison.after.launches:
        marks.append(frozenset(launch.name for launch in comparison.after.launches))
    return marks


def _reason(comparison: Comparison) -> str:
    """Without its details, which may hold numbers that differ between shapes."""
    return ((comparison.after and comparison.after.reason) or "").partition(":")[0]


def _explain(comparison: Comparison, everything: Sequence[Comparison]) -> list[str]:
    before, after, verdict = comparison.before, comparison.after, comparison.verdict
    if before is None or after is None or verdict is None:
        reasons = [record.reason for record in (after, before) if record and record.reason]
        return reasons[:1] or (["removed from the benchmarks"] if after is None else [])
    found = causes(before, after)
    if moved := peers_cause(verdict.cost.ratio, _peer_costs(comparison, everything)):
        found.append(moved)
    return found or [NO_CAUSE]


def _peer_costs(comparison: Comparison, everything: Sequence[Comparison]) -> list[float]:
    """From the closest peers there are: of this shape, this benchmark, or any like it."""
    series = comparison.series

    def timed_alike(other: Comparison) -> bool:
        kinds = {(c.after.method, c.after.bound) for c in (comparison, other) if c.after}
        return len(kinds) == 1 and other.series.metric == series.metric

    peers = [
        (c.series, c.verdict)
        for c in everything
        if c.series.is_peer and c.verdict and timed_alike(c)
    ]
    same_benchmark = [(peer, verdict) for peer, verdict in peers if peer.name == series.name]
    same_shape = [(peer, verdict) for peer, verdict in same_benchmark if peer.shape == series.shape]
    return [verdict.cost.ratio for _, verdict in same_shape or same_benchmark or peers]
