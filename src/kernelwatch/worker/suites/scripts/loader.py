"""One script as the worker's `Loader`. A process serves one of its plots."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asv_runner._aux import set_cpu_affinity_from_params

from kernelwatch.model.build import Build
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.metrics import SCRIPT
from kernelwatch.model.sample import Sample
from kernelwatch.model.scripts import is_stand_in, stand_in
from kernelwatch.worker.suites.description import check_size
from kernelwatch.worker.suites.instance import InstanceFactory, Result, Skipped
from kernelwatch.worker.suites.scripts.closures import Closures
from kernelwatch.worker.suites.scripts.entries import entries_of, versions_of
from kernelwatch.worker.suites.scripts.execution import Execution
from kernelwatch.worker.suites.scripts.plots import Plot, Plots


class ScriptLoader:
    skip_error: type[Exception] = NotImplementedError

    def __init__(self, build: Build, script: str) -> None:
        self._script, self._overrides = script, build.suite.overrides
        self._packages = {"kernelwatch", *build.settings.packages, *build.tree.pins}
        self._execution = Execution(build, script, self._packages)
        self._plot: Plot | None = None
        self._error: BaseException | None = None
        self._has_plots, self._versions = False, set[str]()
        set_cpu_affinity_from_params(self._overrides)

    def describe(self) -> list[Benchmark]:
        found: list[Benchmark] = []
        directions: dict[object, bool | None] = {}

        def add(plot: Plot) -> None:
            if (formula := (plot.function, plot.config.ylabel)) not in directions:
                directions[formula] = self._direction(plot)
            measured = self._packages - {"kernelwatch"}
            direction = directions[formula]
            found.extend(entries_of(plot, self._script, self._execution, measured, direction))

        self._run(add)
        return found if found and self._error is None else [*found, stand_in(self._script)]

    def fill_cache(self, benchmark: str, folder: str) -> None:
        raise NotImplementedError("a script has no setup_cache")

    def at_benchmark(self, benchmark: Benchmark, serve: Callable[[], None]) -> None:
        def stop_at(plot: Plot) -> None:
            if plot.name == benchmark.name:
                self._plot, self._versions = plot, versions_of(plot, self._execution)
                serve()

        self._run(stop_at)
        if self._plot is None:
            serve()

    def factory(self, case: Case, cache_folder: str | None) -> InstanceFactory:
        if (plot := self._plot) is None:
            raise self._error or Skipped(self._why_there_is_no(case.benchmark))
        if case.benchmark.holds_kernel and case.benchmark.version not in self._versions:
            raise Skipped("not in this commit: the plot's function or arguments differ there")
        for name, axis, value in zip(plot.param_names, plot.axes, case.params, strict=True):
            if value not in axis:
                raise Skipped(f"not in this commit: no value of {name} has the repr {value}")
        self._closures = self._closures_of(plot, *case.params)
        return self._closures.make

    def at_call(self, work: Callable[[], Result]) -> Result:
        result, metric = self._closures.at_do_bench(work, _seconds_in)
        if metric is None or not isinstance(result, Sample):
            return result
        return replace(result, values={**result.values, SCRIPT: metric})

    def _run(self, on_plot: Callable[[Plot], None]) -> None:
        plots = Plots(self._script)

        def name(*parts: Any) -> None:
            if all((plot := plots.add(*parts)).axes):
                check_size(plot.name, list(map(list, plot.axes)))
                self._has_plots = True
                on_plot(plot)

        try:
            if self._execution.path.is_file():
                self._execution.run(name)
        except (Exception, SystemExit) as error:
            self._error = error

    def _why_there_is_no(self, benchmark: Benchmark) -> str:
        if not self._execution.path.is_file():
            return f"not in this commit: {self._script}"
        if not self._has_plots:
            return f"{self._script} runs no perf_report plot here"
        if is_stand_in(benchmark):
            return f"{self._script} does not fail at this commit"
        return f"not in this commit: {self._script} has no such plot"

    def _closures_of(self, plot: Plot, x: str, line: str) -> Closures:
        function = functools.partial(plot.function, **plot.arguments(x, line))
        return Closures(self._execution, function, self._overrides)

    def _direction(self, plot: Plot) -> bool | None:
        """Says whether the function's number rises as the time falls. Its label may not."""
        try:
            closures = self._closures_of(plot, *(next(iter(axis)) for axis in plot.axes))
            fast, slow = closures.metric_at(1.0), closures.metric_at(2.0)
        except (Exception, SystemExit):
            # The case will say what is wrong.
            return None
        return None if fast is None or slow is None or math.isclose(fast, slow) else fast > slow


def _seconds_in(result: object) -> float | None:
    return result.values["value"] if isinstance(result, Sample) and result.values else None
