"""Removes the offsets between GPUs of one model that take turns in a series."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

import numpy as np

from kernelwatch.history.steps.noise import Floats

# How far two cards of one model are believed to differ without being told so again and again.
LARGEST_GPU_OFFSET = 0.05
_FEWEST_TURNS, _TURNS_FOR_ANY_DIFFERENCE = 2, 4


def remove_gpu_offsets(
    values: Floats, gpu_ids: Sequence[Hashable], code_changed: Callable[[int, int], bool]
) -> tuple[Floats, list[Hashable]]:
    """Returns the values as the usual card would have given them, and the card each stands for.

    A card's offset is the typical jump to it from a card whose offset is known.
    """
    measured = np.flatnonzero(values > 0).tolist()
    counts = Counter(gpu_ids[index] for index in measured)
    if len(counts) < 2:
        return values, list(gpu_ids)
    turns: defaultdict[Hashable, list[tuple[Hashable, float]]] = defaultdict(list)
    for before, after in pairwise(measured):
        if gpu_ids[before] != gpu_ids[after] and not code_changed(before, after):
            jump = float(np.log(values[after] / values[before]))
            turns[gpu_ids[after]].append((gpu_ids[before], jump))
            turns[gpu_ids[before]].append((gpu_ids[after], -jump))

    offsets: dict[Hashable, float] = {}
    stands_for: dict[Hashable, Hashable] = {}
    # A fleet that replaced another has a usual card of its own.
    for usual, _ in counts.most_common():
        if usual in offsets:
            continue
        fleet = {usual: 0.0}
        waiting = [gpu for gpu, _ in turns[usual]]
        while waiting:
            if (gpu := waiting.pop()) in fleet or gpu in offsets:
                continue
            jumps = [fleet[other] + jump for other, jump in turns[gpu] if other in fleet]
            if (offset := _typical(jumps)) is not None:
                fleet[gpu] = offset
                waiting += dict.fromkeys(other for other, _ in turns[gpu])
        offsets |= fleet
        stands_for |= dict.fromkeys(fleet, usual)
    scales = np.exp([offsets.get(gpu, 0.0) for gpu in gpu_ids])
    return values / scales, [stands_for.get(gpu, gpu) for gpu in gpu_ids]


def _typical(jumps: list[float]) -> float | None:
    if len(jumps) < _FEWEST_TURNS:
        return None
    jumps = sorted(jumps)
    middle = jumps[(len(jumps) - 1) // 2], jumps[len(jumps) // 2]
    if len(jumps) >= _TURNS_FOR_ANY_DIFFERENCE:
        return sum(middle) / 2
    # One of so few turns may hold a real step, and two may hold a slowdown and its fix.
    smaller = min(middle, key=abs)
    return smaller if abs(smaller) < LARGEST_GPU_OFFSET else None
