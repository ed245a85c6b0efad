"""Answers `triton.autotune` when it would time its candidates. Other calls are left alone."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kernelwatch.model.hashes import short_hash
from kernelwatch.worker.import_hooks import after_import, wrap
from kernelwatch.worker.libraries import installed
from kernelwatch.worker.suites.description import without_addresses
from kernelwatch.worker.system import usable_cores
from kernelwatch.worker.triton_source import source_of
from kernelwatch.worker.tuning.choices import Choices
from kernelwatch.worker.tuning.stopwatch import Arguments, Stopwatch
from kernelwatch.worker.tuning.tournament import tournament

_MODULE = "triton.runtime.autotuner"
_Original = Callable[..., Any]


def install(choices: Choices) -> None:
    # For each tuner, the candidates of its current tuning and then the name of the winner.
    tunings: dict[Any, Any] = {}

    def prune(original: _Original, tuner: Any, *arguments: Any) -> Any:
        tunings[tuner] = original(tuner, *arguments)
        return tunings[tuner]

    def bench(original: _Original, tuner: Any, *arguments: Any, config: Any, **meta: Any) -> Any:
        if tuner not in tunings:
            # A subclass with a search of its own.
            return original(tuner, *arguments, config=config, **meta)
        if not isinstance(candidates := tunings[tuner], str):
            timed = functools.partial(original, tuner)
            tunings[tuner] = _choose(choices, tuner, candidates, timed, arguments, meta)
            choices.undo.callback(setattr, tuner, "cache", tuner.cache)
            tuner.cache = tuner.cache.copy()
        return [1.0 if name_of(config) == tunings[tuner] else 2.0] * 3

    def without_disk_cache(module: Any) -> None:
        """Triton's stored choices are keyed by the text, so a comment would tune one side anew."""
        module.Autotuner.check_disk_cache = lambda tuner, key, configs, tune: tune()

    wrap(_MODULE, "Autotuner.prune_configs", prune)
    wrap(_MODULE, "Autotuner._bench", bench)
    after_import(_MODULE, without_disk_cache)


def name_of(config: Any) -> str:
    settings = (item for item in config.all_kwargs().items() if item != ("num_ctas", 1))
    return without_addresses(", ".join(f"{name}={value}" for name, value in settings))


def _choose(
    choices: Choices,
    tuner: Any,
    candidates: Sequence[Any],
    timed: _Original,
    arguments: Sequence[Any],
    meta: Mapping[str, Any],
) -> str:
    kernel, given, configs = tuner.fn, {**tuner.nargs, **meta}, {name_of(c): c for c in candidates}
    if choices.is_listing:
        runnable = (
            n for n, c in configs.items() if _launches(tuner, timed, c, [(arguments, meta)])
        )
        return next(runnable, next(iter(configs)))
    heuristics: dict[str, Any] = {}
    while not hasattr(kernel, "parse"):
        heuristics |= getattr(kernel, "values", {})
        kernel = kernel.fn
    source = source_of(kernel)
    rules = {name: _instructions(rule) for name, rule in heuristics.items()}
    code = short_hash(source.code, source.constants, rules)

    def described(names: Sequence[str]) -> list[str]:
        values = (given[name] for name in names if name in given)
        return [without_addresses(str(getattr(each, "dtype", each))) for each in values]

    arrays = [name for name in tuner.arg_names if hasattr(given.get(name), "dtype")]
    constants = [each.name for each in getattr(kernel, "params", ()) if each.is_constexpr]
    case = choices.case
    use = kernel.__name__, described([*tuner.keys, *arrays]), case and case.params
    suite = case and case.benchmark.version, installed().versions.get("triton")

    def search(incumbent: str | None) -> tuple[str, dict[str, float]]:
        _compile_side_by_side(tuner, candidates, arguments, meta)
        # A timer that the kernel's author chose defines what "best" is.
        stopwatch = Stopwatch.of(arguments, meta) if _has_the_usual_timer(tuner) else None

        @functools.cache
        def launches(name: str) -> list[Callable[[], Any]]:
            assert stopwatch is not None
            return _launches(tuner, timed, configs[name], stopwatch.copies)

        def seconds_of(name: str) -> float:
            if stopwatch is None:
                found = timed(*arguments, config=configs[name], **meta)
                return float(found[0] if isinstance(found, Sequence) else found)
            return stopwatch.seconds(launches(name)) if launches(name) else math.inf

        return tournament(list(configs), seconds_of, incumbent)

    variant = sorted(configs), described(constants), suite
    return choices.choose(kernel.__name__, code, use, variant, search)


def _compile_side_by_side(
    tuner: Any, candidates: Sequence[Any], arguments: Sequence[Any], meta: Mapping[str, Any]
) -> None:
    """A candidate that fails here is compiled again at its launch, which says what is wrong."""
    if (mode := getattr(sys.modules["triton"], "AsyncCompileMode", None)) is None:
        return
    with ThreadPoolExecutor(usable_cores()) as pool, mode(pool, ignore_errors=True):
        for config in candidates:
            with contextlib.suppress(Exception):
                tuner.fn.run(*arguments, **{**meta, **config.all_kwargs(), "warmup": True})


def _has_the_usual_timer(tuner: Any) -> bool:
    timer = getattr(tuner, "_do_bench", None)
    return timer is None or str(getattr(timer, "__module__", "")).startswith("triton.")


def _instructions(rule: Any) -> object:
    if (code := getattr(rule, "__code__", None)) is None:
        return None
    return code.co_code, code.co_names, [each for each in code.co_consts if not _is_code(each)]


def _is_code(constant: object) -> bool:
    return hasattr(constant, "co_code")


def _launches(
    tuner: Any, timed: _Original, config: Any, copies: Sequence[Arguments]
) -> list[Callable[[], Any]]:
    """Has the tuner make a launch for each copy, with its hooks, or none if it cannot run."""
    launches = []

    def take(launch: Callable[[], Any], **_: Any) -> list[float]:
        launch()
        launches.append(launch)
        return [0.0] * 3

    timer, named = tuner.do_bench, tuner.nargs
    try:
        tuner.do_bench = take
        for arguments, meta in copies:
            tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
            if timed(*arguments, config=config, **meta)[0] == math.inf:
                return []
    finally:
        tuner.do_bench, tuner.nargs = timer, named
    return launches
