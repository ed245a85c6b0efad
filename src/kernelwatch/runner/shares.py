"""Divides cases among the processes that work side by side."""

from collections.abc import Iterable

from kernelwatch.model.case import Case, by_world_size
from kernelwatch.model.grouping import grouped

# A timed case takes about as many more turns on the GPU than one that reports its own number.
_WEIGHT_OF_TIMED = 4


def shares_of(cases: Iterable[Case], count: int) -> list[list[Case]]:
    """Returns up to `count` runs of neighbours, of about equal work.

    All processes wait while one imports a library or computes a reference. Neighbours need the
    same ones, and so do the cases of one peer, so that only one process has to.
    """
    ordered = by_world_size(sorted(cases, key=_peer_of))
    total, before = sum(map(_weight, ordered)), 0
    places = {}
    for case in ordered:
        places[case] = before * count // total
        before += _weight(case)
    return list(grouped(ordered, places.__getitem__).values())


def _peer_of(case: Case) -> str:
    return (case.provider or "peer") if case.is_peer else ""


def _weight(case: Case) -> int:
    return _WEIGHT_OF_TIMED if case.benchmark.is_timed else 1
