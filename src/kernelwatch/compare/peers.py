"""Peers run the same code at every commit, so a move that they share is the machine's."""

import math
import statistics
from collections.abc import Callable, Iterable

from kernelwatch.model.case import Series
from kernelwatch.model.units import format_change

# New hardware does not scale all kernels alike: ours may move this much further than the peers.
_LEEWAY = 1.2


def shared_move(
    series: Series,
    ratio: float,
    slack: float,
    peers: Iterable[Series],
    move_of: Callable[[Series], float | None],
) -> float | None:
    """Returns how the closest peers moved, if that accounts for `ratio` to within `slack`."""
    if not 0 < ratio < math.inf:
        return None
    for group in _closest_first(series, peers):
        if moves := [math.log(m) for peer in group if (m := move_of(peer)) and 0 < m < math.inf]:
            ours, theirs = math.log(ratio), statistics.median(moves)
            along = theirs if ours > 0 else -theirs
            alike = 0 < abs(ours) <= min(2 * along, _LEEWAY * along + slack)
            return math.exp(theirs) if alike else None
    return None


def peers_cause(ratio: float) -> str:
    return f"the peers moved too, by {format_change(ratio)}: perhaps the machine, not the code"


def _closest_first(series: Series, peers: Iterable[Series]) -> list[list[Series]]:
    if series.case.is_peer:
        return [[series]]
    kind = series.benchmark.unit, series.metric
    same_metric = [peer for peer in peers if (peer.benchmark.unit, peer.metric) == kind]
    same_benchmark = [peer for peer in same_metric if peer.benchmark == series.benchmark]
    same_shape = [peer for peer in same_benchmark if peer.case.shape == series.case.shape]
    return [same_shape, same_benchmark, same_metric]
