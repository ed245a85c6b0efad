"""Writes the entries of benchmarks.json for a plot."""

import contextlib
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Collection
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from kernelwatch.model.case import Benchmark
from kernelwatch.model.metrics import SCRIPT
from kernelwatch.model.source import defines_a_kernel, imported_packages
from kernelwatch.model.units import is_rate
from kernelwatch.worker.suites.description import TIMING_PROTOCOL, derived, metrics_for
from kernelwatch.worker.suites.fingerprint import CONSTANTS, Reach, fingerprint, plain
from kernelwatch.worker.suites.scripts.execution import Execution
from kernelwatch.worker.suites.scripts.plots import Plot, text_of

_ARITHMETIC = re.compile(r"(?i)flop|\b[tgp]ops\b")


def entries_of(
    plot: Plot, script: str, execution: Execution, packages: Collection[str], rises: bool | None
) -> list[Benchmark]:
    """`rises` says whether the function's number grows as the time shrinks, if that is known."""
    unit, params = str(plot.config.ylabel or ""), list(map(list, plot.axes))
    function, reach = _function_of(plot), _OwnFiles(execution)
    version, names = _version(plot, reach)
    own = [module for module in list(sys.modules.values()) if execution.owns(module)]
    files = [Path(str(module.__file__)) for module in own]
    imported = imported_packages(files) | sys.modules.keys()
    entry: dict[str, Any] = {
        "name": plot.name,
        "type": "time",
        "unit": "seconds",
        "version": version,
        "params": params,
        "param_names": plot.param_names,
        "code": _source(function),
        "doc": "\n\n".join(filter(None, [_title(plot, script), inspect.getdoc(function)])),
        "script": script,
    }
    if reach.has_kernel or imported.isdisjoint(packages):
        # The function alone is hashed, since the other code is what the history is about.
        entry |= {"holds_kernel": True, "version": _version(plot, None)[0]}
    elif any(map(defines_a_kernel, filter(execution.is_the_suites, files))):
        # A dictionary, a name or a custom operator may lead to it, which no reading can follow.
        entry["holds_kernel"] = True
    if _ARITHMETIC.search(unit):
        entry["bound"] = "compute"
    entries = [entry, *derived(entry, [*metrics_for(entry, {"torch"} & names), SCRIPT])]
    entries[-1] |= {"unit": unit, "higher_is_better": is_rate(unit) if rises is None else rises}
    return list(map(Benchmark.from_entry, entries))


def versions_of(plot: Plot, execution: Execution) -> set[str]:
    """Returns the versions that `entries_of` may give the plot."""
    return {_version(plot, reach)[0] for reach in (None, _OwnFiles(execution))}


def _version(plot: Plot, reach: Reach | None) -> tuple[str, set[str]]:
    function = _function_of(plot)
    given = _enclosed(function) | plot.fixed | {"ylabel": plot.config.ylabel}
    fixed = {name: text_of(value) for name, value in given.items()}
    aliases = {getattr(function, "__name__", ""): "benchmark"}
    code_hash, names = fingerprint([function], type(None), fixed, reach, aliases)
    return f"{code_hash}+p{TIMING_PROTOCOL}", names


def _function_of(plot: Plot) -> Any:
    return plain(getattr(plot.function, "func", plot.function))


class _OwnFiles:
    """The script's part of a fingerprint: whatever its function names in the project's files."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self.has_kernel = False

    def enters(self, module: ModuleType, scope: str) -> bool:
        return self._execution.owns(module)

    def code_behind(self, value: Any) -> Any:
        is_kernel = False
        while type(value).__module__.startswith("triton.") and hasattr(value, "fn"):
            value, is_kernel = value.fn, True
        if isinstance(value, functools.partial):
            value = value.func
        # Such as the `apply` of an autograd function.
        code = plain(value.__self__ if inspect.ismethod(value) else value)
        code = code if isinstance(code, FunctionType | type) else type(code)
        if not self._execution.owns(sys.modules.get(code.__module__)):
            return None
        self.has_kernel |= is_kernel
        return code


def _enclosed(function: Callable[..., Any]) -> dict[str, Any]:
    """Lists the constants that a function takes from the one that defined it."""
    found = {}
    if isinstance(function, FunctionType):
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):
                found[name] = cell.cell_contents
    return {name: value for name, value in found.items() if isinstance(value, CONSTANTS)}


def _title(plot: Plot, script: str) -> str:
    arguments = ", ".join(f"{name}={text_of(value)}" for name, value in plot.fixed.items())
    title = f'The plot "{plot.config.plot_name}"' if plot.config.plot_name else "A plot"
    return f"{title} of {script}, with {arguments}." if arguments else f"{title} of {script}."


def _source(function: Callable[..., Any]) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError):
        return ""
