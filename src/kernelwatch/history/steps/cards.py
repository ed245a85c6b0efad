"""Removes the offsets between GPUs of one model that take turns in a series."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

import numpy as np

from kernelwatch.history.steps.noise import Floats

# How far two cards of one model are believed to differ without being told so again and again.
LARGEST_DIFFERENCE = 0.05
_FEWEST_TURNS, _TURNS_FOR_ANY_DIFFERENCE = 2, 4


def on_one_card(
    values: Floats, cards: Sequence[Hashable], code_changed: Callable[[int, int], bool]
) -> tuple[Floats, list[Hashable]]:
    """Returns the values as the usual card would have given them, and the card each stands for.

    A card's offset is the typical jump to it from a card whose offset is known.
    """
    measured = np.flatnonzero(values > 0).tolist()
    counts = Counter(cards[index] for index in measured)
    if len(counts) < 2:
        return values, list(cards)
    turns: defaultdict[Hashable, list[tuple[Hashable, float]]] = defaultdict(list)
    for before, after in pairwise(measured):
        if cards[before] != cards[after] and not code_changed(before, after):
            jump = float(np.log(values[after] / values[before]))
            turns[cards[after]].append((cards[before], jump))
            turns[cards[before]].append((cards[after], -jump))

    offsets: dict[Hashable, float] = {}
    stands_for: dict[Hashable, Hashable] = {}
    # A fleet that replaced another has a usual card of its own.
    for usual, _ in counts.most_common():
        if usual in offsets:
            continue
        fleet = {usual: 0.0}
        waiting = [card for card, _ in turns[usual]]
        while waiting:
            if (card := waiting.pop()) in fleet or card in offsets:
                continue
            jumps = [fleet[other] + jump for other, jump in turns[card] if other in fleet]
            if (offset := _typical(jumps)) is not None:
                fleet[card] = offset
                waiting += dict.fromkeys(other for other, _ in turns[card])
        offsets |= fleet
        stands_for |= dict.fromkeys(fleet, usual)
    scales = np.exp([offsets.get(card, 0.0) for card in cards])
    return values / scales, [stands_for.get(card, card) for card in cards]


def _typical(jumps: list[float]) -> float | None:
    if len(jumps) < _FEWEST_TURNS:
        return None
    jumps = sorted(jumps)
    middle = jumps[(len(jumps) - 1) // 2], jumps[len(jumps) // 2]
    if len(jumps) >= _TURNS_FOR_ANY_DIFFERENCE:
        return sum(middle) / 2
    # One of so few turns may hold a real step, and two may hold a slowdown and its fix.
    smaller = min(middle, key=abs)
    return smaller if abs(smaller) < LARGEST_DIFFERENCE else None
