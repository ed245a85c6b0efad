"""How each provider stands against the best peer and the hardware limit, at the latest commit."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kernelwatch.store.evidence import Record
from kernelwatch.store.methods import Method, Params, label

_TIME_UNITS = ("seconds", "s", "ms", "us", "μs", "ns")


def measures_speed(method: Method) -> bool:
    own = method.benchmarks[0]
    return own.unit in _TIME_UNITS or (own.higher_is_better and own.unit.endswith("/s"))


def standings(method: Method) -> list[dict[str, Any]]:
    """A row per provider of ours. A benchmark of peers alone, a yardstick, lists those."""
    latest, own = method.measured[-1], method.benchmarks[0]
    tracks = [track for track in method.own_tracks if track.values[latest] > 0]
    costs = {
        t.params: float(t.values[latest]) ** (-1 if own.higher_is_better else 1) for t in tracks
    }
    shares = {
        track.params: float(track.values[latest])
        for track in method.tracks
        if track.metric == "limit_share" and track.values[latest] > 0
    }
    best_peers: dict[Params, Params] = {}
    for params in sorted((t.params for t in tracks if t.is_peer), key=costs.__getitem__):
        best_peers.setdefault(method.shape(params), params)

    ours = [track.params for track in tracks if not track.is_peer]
    cases = defaultdict(list)
    for params in ours or costs:
        cases[method.provider(params)].append(params)
    rows = []
    for provider, members in cases.items():
        rivals = {p: best_peers[method.shape(p)] for p in members if method.shape(p) in best_peers}
        speedups = [costs[peer] / costs[params] for params, peer in rivals.items() if ours]
        reached = [shares[params] for params in members if params in shares]
        rows.append(
            {
                "provider": provider,
                "isPeer": not ours,
                "cases": len(members),
                "speedup": _speedup(speedups) if speedups else None,
                "bestPeers": sorted({str(method.provider(peer)) for peer in rivals.values()}),
                "share": _share(reached) if reached else None,
            }
        )
    return rows


def absent_providers(method: Method, records: Sequence[Record]) -> list[dict[str, Any]]:
    """The listed providers that the latest run skipped throughout, and the reason it gave."""
    position, own = method.provider_axis, method.benchmarks[0]
    if position is None or position >= len(own.params):
        return []
    latest = method.measured[-1]
    present = {track.params[position] for track in method.own_tracks if track.present[latest]}
    reasons = {
        record.params[position]: record.reason
        for record in records
        if record.benchmark == own.method and len(record.params) > position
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
