"""asv_runner's benchmark objects as the worker's `Loader` and `Instance`."""

import contextlib
import copy
import functools
import inspect
import operator
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

from asv_runner._aux import set_cpu_affinity_from_params, update_sys_path
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import disc_benchmarks, get_benchmark_from_name

from kernelwatch.model.build import Build
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.worker.stalls import samples_needed
from kernelwatch.worker.suites.description import (
    attribute_of,
    check_of,
    describe_all,
    is_ignored,
    named_values,
    owner_of,
)
from kernelwatch.worker.suites.instance import Action, InstanceFactory, Loader, Roles, Skipped

_CACHE_FILE = "cache.pickle"
# For the host clock, where a benchmark sets neither. Processes add more than long samples do.
_HOST_DEFAULTS = {"warmup_time": 0.02, "repeat": (1, 100, 0.08)}
_SECONDS_TO_SHOW_STALLS = 1.0


class ClassLoader(Loader):
    skip_error: type[Exception] = SkipNotImplemented

    def __init__(self, build: Build) -> None:
        self._root = str(build.suite.folder)
        self._overrides = build.suite.overrides
        self._renames = build.settings.renames
        self._loaded: dict[str, tuple[Any, list[dict[str, Any]]]] = {}
        set_cpu_affinity_from_params(build.suite.overrides)
        update_sys_path(self._root)
        for script in build.suite.scripts.lie_in(build.suite.folder):
            # asv imports everything in its folder, which would run them.
            name = ".".join([Path(self._root).name, *script.with_suffix("").parts])
            sys.modules[name] = ModuleType(name)

    def describe(self) -> list[Benchmark]:
        return describe_all(disc_benchmarks(self._root), Path(self._root), self._renames)

    def fill_cache(self, benchmark: str, folder: str) -> None:
        with contextlib.chdir(folder):
            template, _ = self._load(benchmark)
            Path(_CACHE_FILE).write_bytes(pickle.dumps(template.do_setup_cache()))

    def factory(self, case: Case, cache_folder: str | None) -> InstanceFactory:
        template, axes = self._load(case.benchmark.name)
        if len(axes) != len(case.params):
            raise Skipped("not in this commit: it has other parameters")
        for name, axis, value in zip(template.param_names, axes, case.params, strict=True):
            if value not in axis:
                raise Skipped(f"not in this commit: no value of {name} has the repr {value}")
        template._current_params = tuple(map(operator.getitem, axes, case.params))
        if cache_folder is not None:
            template.set_cache(pickle.loads(Path(cache_folder, _CACHE_FILE).read_bytes()))
        if tuple(template._current_params) in template._skip_tuples:
            raise Skipped("listed in skip_params")
        return functools.partial(_AsvInstance, template)

    def _load(self, name: str) -> tuple[Any, list[dict[str, Any]]]:
        if name not in self._loaded:
            template = get_benchmark_from_name(self._root, name, self._overrides)
            self._loaded[name] = template, named_values(template)
        return self._loaded[name]


class _AsvInstance:
    def __init__(self, template: Any) -> None:
        self._benchmark = benchmark = _with_new_owner(template)
        self._is_torn_down = False
        self.function, self.roles = benchmark.func, Roles()
        self._arguments = benchmark._build_params()
        self.call: Callable[[], Any] = functools.partial(benchmark.func, *self._arguments)
        try:
            for setup in benchmark._setups:
                setup(*self._arguments)
        except NotImplementedError as error:
            # asv tears down after a skip too, when little may have been set up.
            with contextlib.suppress(Exception):
                self.teardown()
            raise Skipped(str(error)) from error

    def attribute(self, name: str) -> Any:
        return attribute_of(self._benchmark, name)

    def members(self) -> list[tuple[str, Any]]:
        owner = owner_of(self._benchmark)
        holders = [] if owner is None else [owner, *type(owner).__mro__[:-1]]
        return [item for holder in holders for item in getattr(holder, "__dict__", {}).items()]

    def ignores(self, name: str) -> bool:
        return is_ignored(self._benchmark, name)

    @property
    def has_check(self) -> bool:
        return check_of(self._benchmark) is not None

    def check(self) -> None:
        if (check := check_of(self._benchmark)) is not None:
            answer = check(*(self._arguments if inspect.signature(check).parameters else ()))
            # Also that of `allclose` in a library, but not a count or an error that it returns.
            is_a_truth = isinstance(answer, bool) or str(getattr(answer, "dtype", "")).endswith(
                "bool"
            )
            if is_a_truth and not (answer if isinstance(answer, bool) else answer.all()):
                raise AssertionError("`check` returned False")

    def run_on_host(self, synchronize: Action | None, restore: Action | None = None) -> Any:
        return run_on_host(self._benchmark, synchronize, restore)

    def teardown(self) -> None:
        if not self._is_torn_down:
            self._is_torn_down = True
            self._benchmark.do_teardown()


def run_on_host(benchmark: Any, synchronize: Action | None, restore: Action | None) -> Any:
    if restore is not None:
        # asv then times each call on its own.
        benchmark._setups = [*benchmark._setups, lambda *_: restore()]
    if benchmark.type == "time":
        defaults: dict[str, Any] = dict(_HOST_DEFAULTS)
        if synchronize is not None:
            # Work on a stream that the capture did not see must still count.
            defaults["timer"] = lambda: synchronize() or time.perf_counter()
        benchmark._attr_sources.append(SimpleNamespace(**defaults))
        benchmark._load_vars()
        if benchmark.repeat is _HOST_DEFAULTS["repeat"]:
            return _with_enough_calls(benchmark)
    return benchmark.do_run()


def _with_enough_calls(benchmark: Any) -> Any:
    """A few calls can all fall between two stalls, so it starts again if more take little time."""
    result = benchmark.do_run()
    samples, number = result["samples"], result["number"]
    if len(samples) >= (needed := samples_needed(number)):
        return result
    started = time.perf_counter()
    benchmark.redo_setup()
    if needed * (time.perf_counter() - started + number * min(samples)) > _SECONDS_TO_SHOW_STALLS:
        return result
    benchmark.repeat, benchmark.number = needed, number
    return benchmark.do_run()


def _with_new_owner(template: Any) -> Any:
    """Binds a copy to a new instance of its class. asv's own way reads the source each time."""
    old = owner_of(template)
    new = None if old is None else type(old)()

    def rebound(item: Any) -> Any:
        if item is old:
            return new
        is_bound = isinstance(item, MethodType) and item.__self__ is old
        return MethodType(item.__func__, new) if is_bound else item

    benchmark = copy.copy(template)
    benchmark.func = rebound(template.func)
    for name in ("_setups", "_teardowns", "_attr_sources"):
        setattr(benchmark, name, [rebound(item) for item in getattr(template, name)])
    return benchmark
