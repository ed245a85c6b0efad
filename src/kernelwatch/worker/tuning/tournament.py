"""Finds the fastest candidate, surely enough that a second search would give the same time."""

import math
import statistics
from collections.abc import Callable, Sequence

# A rival must win by this much, which is half of the tightest default threshold.
_MARGIN = 0.005
# Each stage keeps those within this factor of the best, and times them this often, in turn.
_STAGES = (math.inf, 2), (1.5, 2), (1.06, 4), (1.03, 8)


def tournament(
    candidates: Sequence[str], seconds_of: Callable[[str], float], incumbent: str | None
) -> tuple[str, dict[str, float]]:
    """Returns the winner, and the times of all that can run, relative to the winner's.

    The incumbent was the choice before the kernel or its candidates changed, and wins a tie.
    """
    samples: dict[str, list[float]] = {each: [] for each in candidates}
    # A disturbance only adds time, so a candidate stays in for as long as its best time is close.
    times, running = dict.fromkeys(candidates, 0.0), list(candidates)
    for factor, rounds in _STAGES:
        best = min(times[each] for each in running)
        close = (e for e in running if e == incumbent or times[e] / factor <= best)
        running = [each for each in close if times[each] < math.inf]
        if len(running) < 2:
            break
        for number in range(rounds):
            for each in running[::-1] if number % 2 else running:
                samples[each].append(seconds_of(each))
        times |= {each: min(samples[each]) for each in running}
    times |= {each: statistics.median(values) for each, values in samples.items() if values}
    # If none can run, the first will say why.
    winner = min(running or candidates, key=times.__getitem__)
    if incumbent in running and times[incumbent] <= times[winner] * (1 + _MARGIN):
        winner = incumbent
    usable = (each for each in sorted(times, key=times.__getitem__) if times[each] < math.inf)
    return winner, {each: round(times[each] / (times[winner] or 1), 4) for each in usable}
