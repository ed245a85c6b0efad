"""Divides cases among the processes that work side by side."""

import math
from collections.abc import Iterable

from kernelwatch.model.case import Case, by_world_size
from kernelwatch.model.grouping import grouped

# A timed case takes several turns on the GPU, and one that reports its own number takes one.
_WEIGHT_OF_TIMED = 4


def shares_of(cases: Iterable[Case], most: int, worth_a_process: int = 1) -> list[list[Case]]:
    """Returns up to `most` runs of neighbours, of about equal work.

    All processes wait while one imports a library or computes a reference. Neighbours need the
    same ones, and so do the cases of one peer, so that only one process has to. A process pays
    for its CUDA context and imports, which takes `worth_a_process` cases to repay.
    """
    ordered = by_world_size(sorted(cases, key=_peer_of))
    sizes = {case: worth_a_process if case.benchmark.own_process else 1 for case in ordered}
    weights = {c: sizes[c] * (_WEIGHT_OF_TIMED if c.benchmark.is_timed else 1) for c in ordered}
    count = min(most, math.ceil(sum(sizes.values()) / worth_a_process))
    total, before, places = sum(weights.values()), 0, {}
    for case in ordered:
        places[case] = before * count // total
        before += weights[case]
    return list(grouped(ordered, places.__getitem__).values())


def _peer_of(case: Case) -> str:
    return (case.provider or "peer") if case.is_peer else ""
