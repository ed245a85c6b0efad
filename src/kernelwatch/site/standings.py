"""How each provider stands against the best peer and the hardware limit, at the latest commit."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kernelwatch.model.case import Case
from kernelwatch.model.record import Params, Record
from kernelwatch.store.families import Family, label

_TIME_UNITS = ("seconds", "s", "ms", "us", "μs", "ns")


def measures_speed(family: Family) -> bool:
    own = family.benchmarks[0]
    return own.unit in _TIME_UNITS or (own.higher_is_better and own.unit.endswith("/s"))


def standings(family: Family) -> list[dict[str, Any]]:
    """A row per provider of ours. A benchmark of peers alone, a yardstick, lists those."""
    latest, own = family.measured[-1], family.benchmarks[0]
    costs = {
        track.series.case: float(track.values[latest]) ** (-1 if own.higher_is_better else 1)
        for track in family.own_tracks
        if track.values[latest] > 0
    }
    shares = {
        track.series.case: float(track.values[latest])
        for track in family.tracks
        if track.series.metric == "limit_share" and track.values[latest] > 0
    }
    best_peers: dict[Params, Case] = {}
    for peer in sorted((case for case in costs if case.is_peer), key=costs.__getitem__):
        best_peers.setdefault(peer.shape, peer)

    ours = [case for case in costs if not case.is_peer]
    cases = defaultdict(list)
    for case in ours or costs:
        cases[family.provider(case.params)].append(case)
    rows = []
    for provider, members in cases.items():
        rivals = {case: best_peers[case.shape] for case in members if case.shape in best_peers}
        speedups = [costs[peer] / costs[case] for case, peer in rivals.items() if ours]
        reached = [shares[case] for case in members if case in shares]
        rows.append(
            {
                "provider": provider,
                "isPeer": not ours,
                "cases": len(members),
                "speedup": _speedup(speedups) if speedups else None,
                "bestPeers": sorted(
                    {str(family.provider(peer.params)) for peer in rivals.values()}
                ),
                "share": _share(reached) if reached else None,
            }
        )
    return rows


def absent_providers(family: Family, records: Sequence[Record]) -> list[dict[str, Any]]:
    """The listed providers that the latest run skipped throughout, and the reason it gave."""
    position, own = family.provider_axis, family.benchmarks[0]
    if position is None or position >= len(own.params):
        return []
    latest = family.measured[-1]
    present = {
        track.series.case.params[position] for track in family.own_tracks if track.present[latest]
    }
    reasons = {
        record.params[position]: record.reason
        for record in records
        if record.benchmark == family.source and len(record.params) > position
    }
    return [
        {"provider": label(value), "isPeer": value in own.peers, "reason": reasons.get(value)}
        for value in own.params[position]
        if value not in present
    ]


def _speedup(ratios: list[float]) -> dict[str, float]:
    return {
        "mean": statistics.geometric_mean(ratios),
        "least": min(ratios),
        "most": max(ratios),
        "ahead": sum(ratio > 1 for ratio in ratios),
        "compared": len(ratios),
    }


def _share(percentages: list[float]) -> dict[str, float]:
    return {"median": statistics.median(percentages), "most": max(percentages)}
