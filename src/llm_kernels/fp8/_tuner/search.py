"""Finds the fastest configurations of one shape, and chooses among near-ties across shapes."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from llm_kernels.fp8._configs import Config
from llm_kernels.fp8._problems import Gpu
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner import candidates
from llm_kernels.fp8._tuner.trials import Rejected

NEAR_TIE = 1.005
_REFINED_TILES = 3
_FINALISTS = 5
_FINAL_ROUNDS = 3


class Result(NamedTuple):
    finalists: dict[Config, float]  # seconds, from rounds in which they took turns
    screened: dict[Config, float]  # seconds, from one measurement
    rejected: dict[Config, str]


def search(key: Key, gpu: Gpu, measure: Callable[[Config], float]) -> Result:
    """Times every tile, turns one knob at a time on the best few, then times the best again."""
    screened: dict[Config, float] = {}
    rejected: dict[Config, str] = {}

    def attempt(config: Config) -> float:
        try:
            return measure(config)
        except Rejected as error:
            rejected[config] = str(error)
            return float("inf")

    def ranked(configs: Iterable[Config]) -> list[Config]:
        configs = candidates.usable(configs, key, gpu)
        screened.update({each: attempt(each) for each in configs if each not in screened})
        return sorted((each for each in configs if each not in rejected), key=screened.__getitem__)

    tiles = candidates.tiles(key, gpu)
    for best in ranked(tiles)[:_REFINED_TILES]:
        for knob in candidates.knobs(key):
            best = ranked([best, *knob(best)])[0]

    # The least of many noisy times flatters its owner, and the clock drifts while the GPU warms.
    finalists = dict.fromkeys([*ranked(screened)[:_FINALISTS], *ranked(tiles[:1])])
    rounds = [{each: attempt(each) for each in finalists} for _ in range(_FINAL_ROUNDS)]
    times = {each: statistics.median(turn[each] for turn in rounds) for each in finalists}
    return Result(
        {each: time for each, time in times.items() if each not in rejected},
        {each: time for each, time in screened.items() if each not in rejected},
        rejected,
    )


def choose(results: Mapping[Key, Result]) -> dict[Key, Config]:
    """Few distinct configurations: the one that nearly wins most shapes takes them, and so on."""
    waiting = {}
    for key, result in results.items():
        limit = NEAR_TIE * min(result.finalists.values())
        waiting[key] = {each: t / limit for each, t in result.finalists.items() if t <= limit}
    chosen: dict[Key, Config] = {}
    while waiting:
        wins = Counter(config for ties in waiting.values() for config in ties)
        loss = {each: sum(ties.get(each, 0) for ties in waiting.values()) for each in wins}
        winner = min(wins, key=lambda each: (-wins[each], loss[each], repr(each)))
        chosen |= {key: winner for key, ties in waiting.items() if winner in ties}
        waiting = {key: ties for key, ties in waiting.items() if key not in chosen}
    return chosen
