"""Runs a script as `python SCRIPT` would, but with our own `.run()` and `do_bench`."""

import builtins
import functools
import inspect
import io
import os
import re
import sys
import traceback
from collections.abc import Callable, Collection
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from kernelwatch.model.build import Build
from kernelwatch.worker.import_hooks import after_import
from kernelwatch.worker.libraries import is_installed

_TIMERS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")
_OF_THE_DISPLAY = ("diff_col", "save_precision")
# They choose a kernel's configuration with the same timers, and need their real answers.
_TUNERS = re.compile(r"autotun|\b_inductor\b")
_REPORT = re.compile(r"(?i).*\.(png|jpe?g|svg|pdf|html|csv|tsv|xlsx|jsonl?|md|txt|log)")
_WRITERS = {*sys.stdlib_module_names, "matplotlib", "numpy", "pandas", "PIL", "plotly"}

# A function, one of its `triton.testing.Benchmark`s, and the extra arguments of `.run()`.
OnPlot = Callable[[Any, Any, dict[str, Any]], None]
# The arguments of `do_bench` by name, and its caller. Returns milliseconds.
OnClosure = Callable[[dict[str, Any], FrameType], float]


class Execution:
    """A process has only one, since the script becomes its `__main__`."""

    def __init__(self, build: Build, script: str, packages: Collection[str]) -> None:
        root, tree = build.suite.scripts.root, build.tree
        self.path = Path(os.path.normpath(root / script))
        self.on_closure: OnClosure | None = None  # while it is None, Triton's timers do their work
        self._folders = [root.resolve(), self.path.resolve().parent]
        if (place := build.suite.root) is not None and root.is_relative_to(place):
            # The links beside the script lead there.
            around = filter(None, [tree.folder, build.suite.origin])
            self._folders += [each.resolve() / root.relative_to(place) for each in around]
        self._packages = packages
        self._defined: list[Any] = []
        self._has_run = False

    def run(self, on_plot: OnPlot) -> None:
        """A script that runs no plot, say for want of a flag, has all those that it defines."""
        self._on_plot = on_plot
        after_import("triton.testing", self._intercept)
        self._divert_reports()
        after_import("matplotlib", lambda matplotlib: matplotlib.use("Agg"))
        sys.argv = [str(self.path)]
        sys.path.insert(0, str(self.path.resolve().parent))
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = str(self.path)
        try:
            exec(compile(self.path.read_bytes(), self.path, "exec", dont_inherit=True), vars(main))
        except SystemExit as ending:
            if ending.code:
                raise
        for mark in [] if self._has_run else self._defined:
            mark.run()

    def owns(self, module: object) -> bool:
        """The script counts, and so do the files that it imports from its project."""
        facts = getattr(module, "__dict__", {})
        if not facts.get("__file__") or facts["__name__"].partition(".")[0] in self._packages:
            return False
        return self._is_in_project(Path(facts["__file__"]))

    def is_the_suites(self, path: Path) -> bool:
        """The other files that it owns are each commit's own in any case."""
        return path.resolve().is_relative_to(self.path.resolve().parent)

    def _is_in_project(self, path: Path) -> bool:
        path = path.resolve()
        is_library = is_installed(path) or path.is_relative_to(Path(os.__file__).resolve().parent)
        return not is_library and any(map(path.is_relative_to, self._folders))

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
        for name in filter(vars(testing).__contains__, _TIMERS):
            original = getattr(testing, name)
            ours = self._in_place_of(original)
            # A preloaded library may have imported it by name already.
            for module in filter(ModuleType.__instancecheck__, list(sys.modules.values())):
                if (names := object.__getattribute__(module, "__dict__")).get(name) is original:
                    names[name] = ours

    def _in_place_of(self, original: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def timer(*arguments: Any, **keywords: Any) -> Any:
            caller = sys._getframe(1)
            if self.on_closure is None or _is_tuning(caller):
                return original(*arguments, **keywords)
            given = signature.bind(*arguments, **keywords).arguments
            milliseconds = self.on_closure(dict(given), caller)
            if (quantiles := given.get("quantiles")) is not None and len(quantiles) != 1:
                return [milliseconds] * len(quantiles)
            is_all = quantiles is None and given.get("return_mode") == "all"
            return [milliseconds] if is_all else milliseconds

        return timer

    def _divert_reports(self) -> None:
        """What it would write into its project goes into the working folder, which is scratch."""
        real, folder = builtins.open, Path.cwd()
        diverted: dict[Path, Path] = {}

        @functools.wraps(real)
        def open_file(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
            if isinstance(file, str | Path) and _REPORT.fullmatch(str(file)):
                path = Path(file).absolute()
                if set(mode) & set("wax") and self._is_in_project(path) and self._is_writing():
                    diverted.setdefault(path, folder / f"{len(diverted)}-{path.name}")
                file = diverted.get(path, file)
            return real(file, mode, *arguments, **keywords)

        builtins.open = io.open = open_file

    def _is_writing(self) -> bool:
        """Says whether the script itself opens the file. A compiler, for one, needs its cache."""
        for frame, _ in traceback.walk_stack(sys._getframe(2)):
            name = frame.f_globals.get("__name__", "")
            if name.partition(".")[0] not in _WRITERS:
                return self.owns(sys.modules.get(name))
        return False


def _is_tuning(caller: FrameType) -> bool:
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(caller))
    return any(map(_TUNERS.search, names))


def _no_table() -> Any:
    """Lets a script go on to its next plot, whatever it does with the results of this one."""
    # Imported late: it brings asyncio along.
    from unittest.mock import MagicMock

    class Anything(MagicMock):
        def __format__(self, specification: str) -> str:
            return "-"

    return Anything()
