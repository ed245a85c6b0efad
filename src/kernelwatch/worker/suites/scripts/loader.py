"""One program as the worker's `Loader`. A process serves its cases as the program gets to them."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from asv_runner._aux import set_cpu_affinity_from_params

from kernelwatch.model.build import Build
from kernelwatch.model.case import NAMED_VALUES, Benchmark, Case, case_name
from kernelwatch.model.grouping import grouped
from kernelwatch.model.metrics import SCRIPT
from kernelwatch.model.sample import Sample
from kernelwatch.model.scripts import DOES_NOT_FAIL, is_stand_in, stand_in
from kernelwatch.worker.import_hooks import wrap
from kernelwatch.worker.repeated_calls import is_a_fault_of_the_gpu
from kernelwatch.worker.suites.description import check_size
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, Result, Skipped, TooLate
from kernelwatch.worker.suites.scripts.calls import Call, Name, case_texts, may_lead_to
from kernelwatch.worker.suites.scripts.closures import Closures, OneClosure
from kernelwatch.worker.suites.scripts.entries import call_entries, plot_entries, versions_of
from kernelwatch.worker.suites.scripts.execution import Execution
from kernelwatch.worker.suites.scripts.names import Values
from kernelwatch.worker.suites.scripts.plots import Plot, Plots
from kernelwatch.worker.suites.scripts.shortcuts import Shortcuts
from kernelwatch.worker.suites.scripts.streams import HomeStream
from kernelwatch.worker.suites.scripts.timers import MADE_UP_MILLISECONDS, Given


class _Finished(KeyboardInterrupt):
    """Ends the program once no more is wanted of it. Even pytest lets this kind pass."""


class ScriptLoader:
    skip_error: type[Exception] = NotImplementedError

    def __init__(self, build: Build, script: str) -> None:
        self._script, self._overrides = script, build.suite.overrides
        self._execution = Execution(build, script, self._at_plot)
        self._plots, self._names = Plots(script), list[Name]()
        self._on_source: Callable[[Plot | Call], None] = lambda _: None
        self._source: Plot | Call | None = None  # where the program is waiting
        self._closures: Closures | OneClosure | None = None
        self._wanted: Case | None = None
        self._folder = Path.cwd()  # the program's, which it may change
        self._home: HomeStream | None = None
        self._error: BaseException | None = None
        self._has_cases = self._has_served = False
        set_cpu_affinity_from_params(self._overrides)

    @property
    def shares_inputs(self) -> bool:
        return self._closures is not None and self._closures.shares_inputs

    def describe(self) -> list[Benchmark]:
        of_plots: dict[str, list[Benchmark]] = {}
        of_calls: dict[str, Callable[[list[str]], list[Benchmark]]] = {}
        directions: dict[object, bool | None] = {}

        def add(source: Plot | Call) -> None:
            if isinstance(source, Plot):
                if (formula := (source.function, source.config.ylabel)) not in directions:
                    directions[formula] = self._direction(source)
                of_plots[source.name] = plot_entries(source, self._execution, directions[formula])
            elif source.name.benchmark not in of_calls:
                of_calls[source.name.benchmark] = call_entries(source, self._execution)

        self._run(add)
        found = [each for entries in of_plots.values() for each in entries]
        for name, cases in self._cases().items():
            found += of_calls[name](cases) if cases else []
        if self._error is not None:
            first_line = str(self._error).strip().partition("\n")[0][:200]
            return [*found, stand_in(self._script, f"{type(self._error).__name__}: {first_line}")]
        # Among pytest's files there may be any number that time nothing.
        return found if found or self._execution.program.is_pytest else [stand_in(self._script)]

    def fill_cache(self, benchmark: str, folder: str) -> None:
        raise NotImplementedError("a script has no setup_cache")

    def at_cases(self, first: Case, serve: Callable[[], Case | None]) -> None:
        def serve_next() -> None:
            self._wanted, self._has_served = serve(), True

        def stop_at(source: Plot | Call) -> None:
            self._folder = Path.cwd()
            while self._wanted and self._is_at(source):
                self._source = source
                if self._home is not None:
                    self._home.come_back()
                with contextlib.chdir(self._folder):
                    serve_next()
                self._source = self._closures = None
                if (case := self._wanted) and any(each.is_of(case) for each in self._names):
                    raise _Finished
            if self._wanted is None:
                raise _Finished

        self._wanted = first
        with contextlib.suppress(_Finished):
            self._run(stop_at, takes_shortcuts=not is_stand_in(first.benchmark))
        if is_stand_in(first.benchmark):
            self._cases()
        while self._wanted:
            serve_next()

    def factory(self, case: Case, cache_folder: str | None) -> InstanceFactory:
        if (source := self._source) is None:
            if self._has_served:
                raise TooLate
            raise self._error or Skipped(self._why_there_is_no(case))
        benchmark = case.benchmark
        if benchmark.holds_kernel and benchmark.version not in versions_of(source, self._execution):
            raise Skipped("not in this commit: the function or its arguments differ there")
        if isinstance(source, Plot):
            for name, axis, value in zip(source.param_names, source.axes, case.params, strict=True):
                if value not in axis:
                    raise Skipped(f"not in this commit: no value of {name} has the repr {value}")
        return self._make

    def at_call(self, work: Callable[[], Result]) -> Result:
        source = self._source
        assert source is not None and self._wanted is not None
        # The timers have chosen their stream by now. The program may choose another later.
        self._home = HomeStream()
        with contextlib.chdir(self._folder):
            if isinstance(source, Call):
                return self._with_closures_of(source, work)
            self._closures = self._closures_of(source, *self._wanted.params)
            result, metric = self._closures.at_timer(work, _seconds_in)
        if metric is None or not isinstance(result, Sample):
            return result
        return replace(result, values={**result.values, SCRIPT: metric})

    def _with_closures_of(self, call: Call, work: Callable[[], Result]) -> Result:
        self._execution.reseed(call.name.values)
        closures = Closures.like(call, self._execution, self._overrides)
        self._closures = closures or OneClosure(call, self._overrides)
        with self._execution.answering(None):
            result = work()
        if isinstance(self._closures, OneClosure):
            # Later cases may have the same inputs.
            self._closures.restore()
        return result

    def _make(self) -> Instance:
        assert self._closures is not None
        return self._closures.make()

    def _is_at(self, source: Plot | Call) -> bool:
        case = self._wanted
        assert case is not None
        return (
            source.name == case.benchmark.name
            if isinstance(source, Plot)
            else source.name.is_of(case)
        )

    def _run(self, on_source: Callable[[Plot | Call], None], takes_shortcuts: bool = True) -> None:
        def is_wanted(values: Values) -> bool:
            return self._wanted is None or may_lead_to(values, self._wanted)

        def wants_test(name: str, values: Values) -> bool:
            if (case := self._wanted) is None or case.benchmark.param_names != (NAMED_VALUES,):
                return True
            scalars = {key: text for key, text in values.items() if not text.startswith("(")}
            return f".time_{name}" in case.benchmark.name and is_wanted(scalars)

        def at_memory(real: Callable[..., int], *arguments: Any, **keywords: Any) -> int:
            self._shortcuts.learn_from_memory_benchmark(sys._getframe())
            return real(*arguments, **keywords)

        if not self._execution.path.is_file():
            return None
        self._on_source = on_source
        self._shortcuts = Shortcuts(
            self._execution, self._names, is_wanted if self._wanted else None
        )
        self._shortcuts.is_on = takes_shortcuts
        self._execution.prepare()
        wrap("torch.cuda", "max_memory_allocated", at_memory)
        for name in () if self._wanted else ("kaiming_uniform_", "normal_"):
            wrap("torch.nn.init", name, self._shortcuts.pass_over_weights)
        while True:
            try:
                with self._execution.answering(self._at_timer):
                    return self._execution.run(wants_test)
            except (Exception, SystemExit) as error:
                is_ours = self._shortcuts.is_on and self._shortcuts.were_taken
                if not is_ours or (isinstance(error, Exception) and is_a_fault_of_the_gpu(error)):
                    self._error = error
                    return None
            self._shortcuts.turn_off()
            self._plots, self._names[:] = Plots(self._script), []

    def _at_plot(self, *parts: Any) -> None:
        if all((plot := self._plots.add(*parts)).axes):
            check_size(plot.name, list(map(list, plot.axes)))
            self._has_cases = True
            self._on_source(plot)

    def _at_timer(self, given: Given, caller: FrameType) -> float:
        """The program always gets a made-up time, so it takes the same way in every process."""
        call = self._execution.call(given, caller)
        if call.steps:
            self._has_cases = True
            self._on_source(call)
            self._names.append(call.name)
            self._shortcuts.learn_from(call)
            self._execution.reseed(call.name.values)
        return MADE_UP_MILLISECONDS

    def _cases(self) -> dict[str, list[str]]:
        """Lists each benchmark's cases. Calls that cannot be told apart are the program's error."""
        found: dict[str, list[str]] = {name.benchmark: [] for name in self._names}
        groups = grouped(self._names, lambda each: (each.benchmark, each.text())).values()
        for names in (
            [each for each in group if not each.is_repeat] or group[:1] for group in groups
        ):
            texts, benchmark, plain = case_texts(names), names[0].benchmark, names[0].text()
            found[benchmark] += [text for text in texts if len(names) == 1 or text != plain]
            if len(names) > 1 and plain in texts:
                self._error = self._error or ValueError(
                    f"{len(names)} calls of the timer cannot be told apart, since all are "
                    f"{case_name(benchmark, [plain])}; "
                    "pass what differs as an argument, or loop over it"
                )
        return found

    def _why_there_is_no(self, case: Case) -> str:
        if not self._execution.path.is_file():
            return f"not in this commit: {self._execution.program.file}"
        if not self._has_cases:
            return f"{self._script} gives no call to a timer here"
        if is_stand_in(case.benchmark):
            return f"{self._script} {DOES_NOT_FAIL}"
        return f"not in this commit: {self._script} does not get to this case"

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
