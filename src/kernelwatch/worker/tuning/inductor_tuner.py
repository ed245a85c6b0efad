"""Answers the tuners of the kernels that `torch.compile` generates."""

import copy
import functools
import math
import re
from collections.abc import Callable
from typing import Any

from kernelwatch.model.hashes import short_hash
from kernelwatch.worker.import_hooks import wrap
from kernelwatch.worker.libraries import installed
from kernelwatch.worker.tuning.choices import Choices, Search
from kernelwatch.worker.tuning.stopwatch import Stopwatch
from kernelwatch.worker.tuning.tournament import tournament
from kernelwatch.worker.tuning.triton_tuner import name_of

_MODULE = "torch._inductor.runtime.triton_heuristics"
_Original = Callable[..., Any]


def install(choices: Choices) -> None:
    wrap(_MODULE, "CachingAutotuner.benchmark_all_configs", _compare, choices)
    wrap(_MODULE, "CachingAutotuner.coordinate_descent_tuning", _descend, choices)


def _compare(
    choices: Choices, original: _Original, tuner: Any, *arguments: Any, **keywords: Any
) -> dict[Any, float]:
    launchers = {name_of(each.config): each for each in tuner.launchers}

    def search(incumbent: str | None) -> tuple[str, dict[str, float]]:
        stopwatch = Stopwatch.of(arguments, keywords)

        def by_its_own_timer(name: str) -> float:
            return float(tuner.bench(launchers[name], *arguments, **keywords))

        # It also rules out a candidate that spills too much.
        can_run = functools.cache(lambda name: by_its_own_timer(name) < math.inf)

        def seconds_of(name: str) -> float:
            if stopwatch is None or not can_run(name):
                return by_its_own_timer(name)
            device = tuner.get_device_interface()
            stream = device.get_raw_stream(device.current_device())
            launch = functools.partial(launchers[name], stream=stream)
            copies = stopwatch.copies
            return stopwatch.seconds([functools.partial(launch, *a, **k) for a, k in copies])

        return tournament(list(launchers), seconds_of, incumbent)

    winner = _choose(choices, tuner, arguments, sorted(launchers), search)
    tuner.reset_to_zero_args(*arguments, **keywords)
    return {launcher: 1.0 if name == winner else 2.0 for name, launcher in launchers.items()}


def _descend(
    choices: Choices, original: _Original, tuner: Any, start: Any, *arguments: Any, **keywords: Any
) -> Any:
    """The path of a descent cannot be repeated, so it is walked once and its end is kept."""
    walk = tuner.coordesc_tuner.autotune

    def autotune(time_of: _Original, config: Any, *rest: Any) -> Any:
        def search(incumbent: str | None) -> tuple[str, dict[str, float]]:
            ends = name_of(walk(time_of, config, *rest)), incumbent
            usable = {n: c for n in ends if n and (c := _config_named(n, config)) is not None}
            return tournament(list(usable), lambda name: time_of(usable[name]), incumbent)

        return _config_named(_choose(choices, tuner, arguments, name_of(config), search), config)

    tuner.coordesc_tuner.autotune = autotune
    try:
        return original(tuner, start, *arguments, **keywords)
    finally:
        del tuner.coordesc_tuner.autotune


def _config_named(name: str, like: Any) -> Any:
    """A descent changes only whole numbers. Returns None if the name is of other settings."""
    config = copy.deepcopy(like)
    for setting, number in re.findall(r"(\w+)=(\d+)(?:,|$)", name):
        (config.kwargs if setting in config.kwargs else vars(config))[setting] = int(number)
    return config if name_of(config) == name else None


def _choose(choices: Choices, tuner: Any, arguments: Any, variant: object, search: Search) -> str:
    # Inductor's own cache would spare later processes this call, and them the evidence.
    tuner.save_cache_hook = None
    numbered = tuner.inductor_meta.get("kernel_name") or tuner.fn.__name__
    # The number is only the kernel's place in its graph.
    name, code = re.sub(r"_\d+$", "", numbered), tuner.fn.src.partition("(")[2]
    types = [str(each.dtype) for each in arguments if hasattr(each, "dtype")]
    use = name, str(tuner.size_hints), types, isinstance(variant, str)
    versions = [installed().versions.get(each) for each in ("torch", "triton")]
    return choices.choose(name, short_hash(code), use, (variant, versions), search)
