"""Writes the entries of benchmarks.json for a plot, or for calls of a timer."""

import ast
import contextlib
import copy
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from kernelwatch.model.case import NAMED_VALUES, Benchmark
from kernelwatch.model.metrics import SCRIPT
from kernelwatch.model.source import defines_a_kernel, imported_packages
from kernelwatch.model.units import is_rate
from kernelwatch.worker.suites.description import TIMING_PROTOCOL, check_size, derived, metrics_for
from kernelwatch.worker.suites.fingerprint import CONSTANTS, Reach, fingerprint, plain
from kernelwatch.worker.suites.scripts.calls import Call
from kernelwatch.worker.suites.scripts.execution import Execution
from kernelwatch.worker.suites.scripts.plots import Plot, text_of
from kernelwatch.worker.suites.scripts.steps import names_in, sweeps_in

_ARITHMETIC = re.compile(r"(?i)flop|\b[tgp]ops\b")
_DEFINITIONS = ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
_defines_a_kernel = functools.cache(defines_a_kernel)


def plot_entries(plot: Plot, execution: Execution, rises: bool | None) -> list[Benchmark]:
    """`rises` says whether the function's number grows as the time shrinks, if that is known."""
    unit, function = str(plot.config.ylabel or ""), _function_of(plot)
    docs = _title(plot, execution.program.script), inspect.getdoc(function)
    entry, metrics = _entry(plot.name, plot, execution)
    entry |= {"params": list(map(list, plot.axes)), "param_names": plot.param_names}
    entry |= {"code": _source(function), "doc": "\n\n".join(filter(None, docs))}
    if _ARITHMETIC.search(unit):
        entry["bound"] = "compute"
    entries = [entry, *derived(entry, [*metrics, SCRIPT])]
    entries[-1] |= {"unit": unit, "higher_is_better": is_rate(unit) if rises is None else rises}
    return list(map(Benchmark.from_entry, entries))


def call_entries(call: Call, execution: Execution) -> Callable[[list[str]], list[Benchmark]]:
    """Describes the benchmark as things stand. Its cases are known only when the program ends."""
    entry, metrics = _entry(call.name.benchmark, call, execution)
    entry["code"] = "\n\n".join(map(ast.unparse, _excerpts(call, execution)))
    entry["doc"] = f"Calls that {execution.program.script} gives to its timer."

    def with_cases(cases: list[str]) -> list[Benchmark]:
        check_size(entry["name"], [cases])
        entry.update(params=[cases], param_names=[NAMED_VALUES])
        return list(map(Benchmark.from_entry, [entry, *derived(entry, metrics)]))

    return with_cases


def _entry(
    name: str, source: Plot | Call, execution: Execution
) -> tuple[dict[str, Any], list[str]]:
    """Returns what plots and calls have in common, and the metrics."""
    reach = _OwnFiles(execution)
    version, names = _version(source, execution, reach)
    own = [module for module in list(sys.modules.values()) if execution.owns(module)]
    files = [Path(str(module.__file__)) for module in own]
    imported = (
        sys.modules.keys() if sys.modules.keys() & execution.packages else imported_packages(files)
    )
    entry: dict[str, Any] = {"name": name, "type": "time", "unit": "seconds", "version": version}
    entry["script"] = execution.program.script
    if reach.has_kernel or imported.isdisjoint(execution.packages):
        # The function alone is hashed, since the other code is what the history is about.
        entry |= {"holds_kernel": True, "version": _version(source, execution, None)[0]}
    elif any(map(_defines_a_kernel, filter(execution.is_the_suites, files))):
        # A dictionary, a name or a custom operator may lead to it, which no reading can follow.
        entry["holds_kernel"] = True
    return entry, metrics_for(entry, {"torch"} & names)


def versions_of(source: Plot | Call, execution: Execution) -> set[str]:
    """Returns the versions that its entry may have."""
    return {_version(source, execution, reach)[0] for reach in (None, _OwnFiles(execution))}


def _version(
    source: Plot | Call, execution: Execution, reach: Reach | None
) -> tuple[str, set[str]]:
    if isinstance(source, Plot):
        function = _function_of(source)
        given = _enclosed(function) | source.fixed | {"ylabel": source.config.ylabel}
        fixed = {name: text_of(value) for name, value in given.items()}
        aliases = {getattr(function, "__name__", ""): "benchmark"}
        code_hash, names = fingerprint([function], type(None), fixed, reach, aliases)
    else:
        # A harness is often handed the program's own set-up function.
        enclosed = (v for step in source.steps[source.origin :][:1] for v in step.enclosed.values())
        helpers = [reach.code_behind(each) for each in enclosed if reach and callable(each)]
        with _without_variables(source):
            parts = [*_excerpts(source, execution), *helpers]
            code_hash, names = fingerprint(parts, type(None), {}, reach, {})
    return f"{code_hash}+p{TIMING_PROTOCOL}", names


def _excerpts(call: Call, execution: Execution) -> Iterator[ast.AST]:
    """Yields the code from where the inputs are made to the timer, without its sweeps."""
    for step in call.steps[call.origin :]:
        if step.scope["__name__"].partition(".")[0] in execution.packages:
            continue
        tree: Any = copy.deepcopy(step.nodes[0])
        tree.decorator_list, tree.__module__ = [], step.scope["__name__"]
        if isinstance(tree, ast.Module):
            tree.body = [each for each in tree.body if not isinstance(each, _DEFINITIONS)]
        # A loop that calls what this step is calling is a sweep. The others are part of the work.
        callee, sweeps = ast.unparse(getattr(step.nodes[-1], "func", step.nodes[-1])), set[str]()
        for node in ast.walk(tree):
            loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
            for loop in loops if loops and f"{callee}(" in ast.unparse(node) else ():
                sweeps.update(map(ast.unparse, sweeps_in(loop.iter)))
                loop.iter = ast.Constant(...)
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in sweeps:
                node.value = ast.Constant(...)
        yield tree


@contextlib.contextmanager
def _without_variables(call: Call) -> Iterator[None]:
    """Hides the globals that hold the first case's values, or its results."""
    top, hidden = call.steps[0], {}
    if isinstance(top.nodes[0], ast.Module):
        loops = (each for each in ast.walk(top.nodes[0]) if isinstance(each, ast.For | ast.While))
        parts = loops if call.origin else top.nodes[:1]
        names = {name for each in parts for name in names_in(each, ast.Store)}
        hidden = {n: top.scope.pop(n) for n in names if isinstance(top.scope.get(n), CONSTANTS)}
    try:
        yield
    finally:
        top.scope.update(hidden)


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
