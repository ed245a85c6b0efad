"""Runs a program as Python would, but with our own timers and `perf_report`."""

import ast
import contextlib
import inspect
import os
import re
import runpy
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from kernelwatch.model.build import Build
from kernelwatch.model.scripts import module_name
from kernelwatch.worker.import_hooks import after_import, wrap
from kernelwatch.worker.libraries import is_installed
from kernelwatch.worker.outputs.discarded import with_helpers
from kernelwatch.worker.outputs.seeds import seeded
from kernelwatch.worker.suites.scripts.calls import Call
from kernelwatch.worker.suites.scripts.names import Measured, Values
from kernelwatch.worker.suites.scripts.steps import Step, steps_of
from kernelwatch.worker.suites.scripts.timers import Given, OnCall, Timers
from kernelwatch.worker.suites.scripts.writes import Writes

_OF_THE_DISPLAY = ("diff_col", "save_precision")
# They choose a kernel's configuration with the same timers, and need their real answers.
_TUNERS = re.compile(r"autotun|\b_inductor\b")
_KEEP_CACHES = re.compile(
    r"triton|torch\._|cupy|numba|jax|kernelwatch(?!.*\.(scripts|import_hooks))"
)
_TO_OTHER_PROCESSES = (
    ("multiprocessing.process", "BaseProcess.start"),
    ("multiprocessing.pool", "Pool._map_async"),
    ("multiprocessing.pool", "Pool.apply_async"),
    ("concurrent.futures.process", "ProcessPoolExecutor.submit"),
)

# A function, one of its `triton.testing.Benchmark`s, and the extra arguments of `.run()`.
OnPlot = Callable[[Any, Any, dict[str, Any]], None]


class Execution:
    """A process has only one, since the program becomes its `__main__`."""

    def __init__(self, build: Build, script: str, on_plot: OnPlot) -> None:
        root, tree = build.suite.scripts.root, build.tree
        self.program = build.suite.scripts.program(script)
        self.path = Path(os.path.normpath(root / self.program.file))
        self.packages = {*build.settings.packages, *build.tree.pins} - {"kernelwatch"}
        self._build, self._on_plot = build, on_plot
        self._on_call: OnCall | None = None
        self._folders = [root.resolve(), self.path.resolve().parent]
        self._repository: list[Path] = []
        if (place := build.suite.root) is not None and root.is_relative_to(place):
            # The links beside the script lead there.
            self._repository = [e.resolve() for e in (place, tree.folder, build.suite.origin) if e]
            self._folders += [each / root.relative_to(place) for each in self._repository]
        self._process = os.getpid()
        self._own_files: dict[str, bool] = {}
        self.timers = Timers(build.settings.timers, self._listener)
        self._seeds = contextlib.ExitStack()
        self._test: tuple[str, Values] | None = None
        self._defined: list[Any] = []
        self._has_run = False

    def prepare(self) -> None:
        suite = self._build.suite
        Measured.packages, Measured.but_for = self.packages, self.path.resolve()
        self.timers.install()
        after_import("triton.testing", self._intercept)
        after_import("matplotlib", lambda matplotlib: matplotlib.use("Agg"))
        after_import("numpy", lambda _: self.reseed({}))
        # This also reaches the GPU's generators, which do not exist yet.
        after_import(
            "torch", lambda torch: torch.manual_seed(0) if hasattr(torch, "cuda") else None
        )
        for module, name in _TO_OTHER_PROCESSES:
            wrap(module, name, self._at_process)
        Writes(self._is_in_repository, self._is_writing).divert(suite.scripts.root, suite.origin)
        is_module = self.program.arguments[0] == "-m"
        sys.path.insert(0, str(suite.scripts.root if is_module else self.path.resolve().parent))
        # Last, since whatever lies at the top of a project is not meant to hide a library.
        sys.path += map(str, filter(None, [suite.scripts.root, suite.root]))

    def run(self, wants_test: Callable[[str, Values], bool]) -> None:
        """A program that runs no plot, say for want of a flag, has all those that it defines."""

        def begins(test: tuple[str, Values]) -> bool:
            self._test = test
            self.reseed(test[1])
            return wants_test(*test)

        self.reseed({})
        sys.argv = [str(self.path), *self.program.options]
        try:
            if self.program.is_pytest:
                from kernelwatch.worker.suites.scripts.pytest_run import run_tests

                run_tests(self.program, self._build.suite.scripts.root, begins)
            elif self.program.arguments[0] == "-m":
                runpy.run_module(self.program.arguments[1], run_name="__main__", alter_sys=True)
            else:
                main = sys.modules["__main__"] = ModuleType("__main__")
                tree = ast.parse(self.path.read_bytes(), self.path)
                vars(main).update(self.timers.decorate_those_in(tree, self.path))
                main.__file__ = str(self.path)
                exec(compile(tree, self.path, "exec", dont_inherit=True), vars(main))
        except SystemExit as ending:
            if ending.code:
                raise
        for mark in [] if self._has_run else self._defined:
            mark.run()

    @contextlib.contextmanager
    def answering(self, on_call: OnCall | None) -> Iterator[None]:
        """With None, the timers do their own work."""
        before, self._on_call = self._on_call, on_call
        try:
            yield
        finally:
            self._on_call = before

    def reseed(self, values: Values) -> None:
        """What the program draws next then does not depend on which cases were timed before."""
        self._seeds.close()
        self._seeds.enter_context(seeded(zlib.crc32(repr(values).encode())))

    def call(self, given: Given, caller: FrameType, outer: list[Step] | None = None) -> Call:
        """With `outer`, the call comes from a function that we have called again from there."""
        steps = self.steps(caller) if outer is None else outer + self.steps(caller, Call.make_again)
        name = module_name(self.program.file if self.program.is_pytest else self.program.script)
        return Call(given, steps, f"{name}.time_", self.path.resolve(), self._test)

    def steps(self, caller: FrameType, within: Any = None) -> list[Step]:
        frames: list[FrameType] = []
        for frame, _ in traceback.walk_stack(caller):
            if frame.f_code is (within or Execution.run).__code__:
                break
            if self._is_own(frame) or _package_of(frame) in self.packages:
                frames.insert(0, frame)
        return steps_of(frames)

    def owns(self, module: object) -> bool:
        """The program counts, and so do the files that it imports from its project."""
        facts = getattr(module, "__dict__", {})
        if not facts.get("__file__"):
            return False
        is_measured = facts["__name__"].partition(".")[0] in {"kernelwatch", *self.packages}
        return not is_measured and _lies_in(Path(facts["__file__"]), self._folders)

    def is_the_suites(self, path: Path) -> bool:
        """The other files that it owns are each commit's own in any case."""
        return path.resolve().is_relative_to(self.path.resolve().parent)

    def _is_own(self, frame: FrameType) -> bool:
        if (file := frame.f_code.co_filename) not in self._own_files:
            is_other = file.startswith("<") or _package_of(frame) in {"kernelwatch", *self.packages}
            self._own_files[file] = not is_other and self._is_in_repository(Path(file))
        return self._own_files[file]

    def _is_in_repository(self, path: Path) -> bool:
        return _lies_in(path, self._folders + self._repository)

    def _is_writing(self, caller: FrameType) -> bool:
        """Says whether the program is nearer to the call than a measured package or a compiler."""
        for frame, _ in traceback.walk_stack(caller):
            name = _module_of(frame)
            if self._is_own(frame) or name == __name__:
                return True
            if _package_of(frame) in self.packages or _KEEP_CACHES.match(name):
                return False
        return False

    def _listener(self, caller: FrameType) -> OnCall | None:
        """A package that was handed nothing to time is tuning itself."""
        if self._on_call is None or os.getpid() != self._process:
            return None
        frames = [frame for frame, _ in traceback.walk_stack(caller)]
        others = (f for f in frames if Path(f.f_code.co_filename).name != self.path.name)
        if any(_TUNERS.search(_module_of(frame)) for frame in others):
            return None
        for index, frame in enumerate(frames):
            if self._is_own(frame) and index:
                entry = frames[index - 1]
                is_a_harness = "bench" in f"{_module_of(entry)} {entry.f_code.co_name}"
                return self._on_call if is_a_harness or _has_a_function(entry) else None
            # We call a plot's function ourselves, wherever it lies.
            if self._is_own(frame) or _module_of(frame).startswith(str(__package__)):
                break
        return self._on_call

    def _at_process(self, start: Callable[..., Any], owner: Any, *given: Any, **named: Any) -> Any:
        """Its calls of a timer would be no cases, and nobody would know."""
        handed = getattr(owner, "_target", None), *getattr(owner, "_args", ()), *given
        for each in (f for one in filter(inspect.isfunction, handed) for f in with_helpers(one)):
            is_timing = self.timers.names.intersection(each.__code__.co_names)
            if is_timing and self._on_call and self._is_in_repository(Path(inspect.getfile(each))):
                raise ValueError(f"{each.__name__} times a call in another process: call it here")
        return start(owner, *given, **named)

    def _intercept(self, testing: Any) -> None:
        define = testing.Mark.__init__

        def note(mark: Any, *arguments: Any, **keywords: Any) -> None:
            define(mark, *arguments, **keywords)
            self._defined.append(mark)

        def run_one(mark: Any, plot: Any, *_: Any, **extra: Any) -> Any:
            self._has_run = True
            self._on_plot(mark.fn, plot, {k: extra[k] for k in extra if k not in _OF_THE_DISPLAY})
            return _no_table()

        def run(
            mark: Any,
            show_plots: bool = False,
            print_data: bool = False,
            save_path: str = "",
            return_df: bool = False,
            **extra: Any,
        ) -> Any:
            is_single = isinstance(mark.benchmarks, testing.Benchmark)
            plots = [mark.benchmarks] if is_single else mark.benchmarks
            tables = [run_one(mark, plot, **extra) for plot in plots]
            return None if not return_df else tables[0] if is_single else tables

        testing.Mark.__init__, testing.Mark.run, testing.Mark._run = note, run, run_one


def _lies_in(path: Path, folders: list[Path]) -> bool:
    path = path.resolve()
    is_library = is_installed(path) or path.is_relative_to(Path(os.__file__).resolve().parent)
    return not is_library and any(map(path.is_relative_to, folders))


def _has_a_function(frame: FrameType) -> bool:
    """A decorator has it among its `*args`. A method's own object does not count."""
    given = [v for step in steps_of([frame]) for k, v in step.arguments.items() if k != "self"]
    firsts = (each[0] for each in given if type(each) is tuple and each)
    return any(map(callable, given)) or any(map(inspect.isroutine, firsts))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _package_of(frame: FrameType) -> str:
    return _module_of(frame).partition(".")[0]


def _no_table() -> Any:
    """Lets a script go on to its next plot, whatever it does with the results of this one."""
    # Imported late: it brings asyncio along.
    from unittest.mock import MagicMock

    class Anything(MagicMock):
        def __format__(self, specification: str) -> str:
            return "-"

    return Anything()
