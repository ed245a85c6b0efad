"""Stands in for other projects' timers: takes the call, and answers in the timer's own way."""

import ast
import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from kernelwatch.model.known_timers import KNOWN_TIMERS
from kernelwatch.worker.import_hooks import after_import
from kernelwatch.worker.suites.instance import Skipped

# No program has this number among its own.
MADE_UP_MILLISECONDS = 1.0173
_SAMPLES = 10


@dataclass(frozen=True)
class Given:
    """What a program hands to a timer."""

    function: Callable[..., Any]
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    grad_to_none: Iterable[Any] | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    statement: ast.AST | None = None  # if it came as text
    hears_the_answer: bool = True  # or the timer's result is its own


# Takes the timer's caller too, and returns milliseconds.
OnCall = Callable[[Given, FrameType], float]


class Timers:
    def __init__(
        self, further: Iterable[str], listener: Callable[[FrameType], OnCall | None]
    ) -> None:
        """Where `listener` returns None for a caller, the timer does its own work."""
        self._further, self._listener = list(further), listener
        self.names = {each.rpartition(".")[2] for each in (*KNOWN_TIMERS, *self._further)}
        self._ours: list[object] = []
        self._results: dict[object, Any] = {}
        self._is_in_one = False

    def install(self) -> None:
        for name in dict.fromkeys([*KNOWN_TIMERS, *self._further]):
            parts = name.split(".")
            # A helper beside the program is imported by the end of its name.
            for start in range(1 if name in KNOWN_TIMERS else len(parts) - 1):
                for end in range(max(start + 1, len(parts) - 2), len(parts)):
                    replace_it = functools.partial(self._replace, parts, start, end)
                    after_import(".".join(parts[start:end]), replace_it)

    def decorate_those_in(self, tree: ast.Module, file: Path) -> dict[str, Any]:
        """No import reaches the timers that a program defines. Returns the globals to add."""
        for node in (each for each in tree.body if isinstance(each, ast.FunctionDef)):
            for *module, name in (each.split(".") for each in self._further):
                if name == node.name and (module == ["__main__"] or _lies_at(file, module)):
                    decorator = ast.copy_location(ast.Name("__timer__", ast.Load()), node)
                    node.decorator_list.insert(0, decorator)
        return {"__timer__": functools.partial(self._in_place_of, name="")}

    def _replace(self, parts: list[str], start: int, end: int, module: ModuleType) -> None:
        if start and not _lies_at(Path(getattr(module, "__file__", None) or "_"), parts[:end]):
            return
        owner = vars(module).get(parts[end]) if parts[end + 1 :] else module
        if not callable(original := getattr(owner, parts[-1], None)) or original in self._ours:
            return
        setattr(owner, parts[-1], ours := self._in_place_of(original, ".".join(parts)))
        # A preloaded library may have imported it by name already.
        for each in filter(ModuleType.__instancecheck__, list(sys.modules.values())):
            if (names := object.__getattribute__(each, "__dict__")).get(parts[-1]) is original:
                names[parts[-1]] = ours

    def _in_place_of(self, original: Callable[..., Any], name: str) -> Callable[..., Any]:
        known = (how for start, how in _IMITATIONS.items() if name.startswith(start))
        imitate = next(known) if name in KNOWN_TIMERS else None

        @functools.wraps(original)
        def timer(*arguments: Any, **keywords: Any) -> Any:
            caller, real = sys._getframe(1), functools.partial(original, *arguments, **keywords)
            if self._is_in_one or (on_call := self._listener(caller)) is None:
                return real()
            bound = inspect.signature(original).bind(*arguments, **keywords)
            if imitate:
                return imitate(bound, lambda given: on_call(given, caller))
            if callable((given := _given(bound)).function):
                on_call(replace(given, hears_the_answer=False), caller)
            return self._result_of(real, (caller.f_code, caller.f_lasti))

        self._ours.append(timer)
        return timer

    def _result_of(self, real: Callable[[], Any], place: object) -> Any:
        """An unknown timer runs once for each place, unless it returns more than times."""
        if place in self._results:
            return self._results[place]
        self._is_in_one = True
        try:
            result = real()
        finally:
            self._is_in_one = False
        items = result.values() if isinstance(result, dict) else result
        items = items if isinstance(result, list | tuple | dict) else [result]
        if all(isinstance(item, numbers.Real) for item in items):
            self._results[place] = result
        return result


def _lies_at(file: Path, module: list[str]) -> bool:
    return list(file.with_suffix("").parts[-len(module) :]) == module


def _given(bound: inspect.BoundArguments) -> Given:
    """Further arguments are the call's if they have one of the usual names."""
    named = {name: value for name, value in bound.arguments.items() if name != "self"}
    kinds = {each.kind: name for name, each in bound.signature.parameters.items()}
    rest, options = map(
        kinds.get, (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    )
    if options and not rest:
        named |= named.pop(options, {})
    arguments = (named.get(str(each)) for each in (rest, "args", "fn_args", "input_args"))
    keywords = (named.get(str(each)) for each in (options, "kwargs", "fn_kwargs", "input_kwargs"))
    return Given(
        next(iter(named.values()), None),  # type: ignore[arg-type]
        next(filter(None, arguments), ()),
        next(filter(None, keywords), {}),
        named.get("grad_to_none"),
    )


Ask = Callable[[Given], float]


def _like_triton(bound: inspect.BoundArguments, ask: Ask) -> Any:
    milliseconds, options = ask(_given(bound)), bound.arguments | bound.kwargs
    if (quantiles := options.get("quantiles")) is not None and len(quantiles) != 1:
        return [milliseconds] * len(quantiles)
    is_all = quantiles is None and options.get("return_mode") == "all"
    return [milliseconds] * _SAMPLES if is_all else milliseconds


def _like_flashinfer(bound: inspect.BoundArguments, ask: Ask) -> list[float]:
    return [ask(_given(bound))] * _SAMPLES


def _like_cupy(bound: inspect.BoundArguments, ask: Ask) -> Any:
    given, devices = _given(bound), bound.arguments.get("devices") or (0,)
    times = sys.modules["numpy"].full((len(devices) + 1, _SAMPLES), ask(given) / 1e3)
    name = bound.arguments.get("name") or getattr(given.function, "__name__", "")
    return sys.modules["cupyx.profiler._time"]._PerfCaseResult(name, times, devices)


def _like_pytest(bound: inspect.BoundArguments, ask: Ask) -> Any:
    """The fixture returns what the call does, which the test may go on to check."""
    fixture, given, setup = bound.arguments["self"], _given(bound), bound.arguments.get("setup")
    refusal = _refusing("benchmark.pedantic has a setup, which must run before each call")
    seconds = ask(replace(given, function=refusal) if setup else given) / 1e3
    fixture._mode = "benchmark(...)"
    fixture._make_stats(1).update(seconds)
    arguments, keywords = (setup and setup()) or (given.arguments, given.keywords)
    return given.function(*arguments, **keywords)


def _like_torch(bound: inspect.BoundArguments, ask: Ask) -> Any:
    timer, common = bound.arguments["self"], sys.modules["torch.utils.benchmark.utils.common"]
    task = timer._task_spec
    labels = {name: getattr(task, name) for name in ("label", "sub_label", "description", "env")}
    labels["num_threads"] = task.num_threads if task.num_threads > 1 else None
    given = Given(_refusing("the statement is in C++"))
    if timer._language.name == "PYTHON":
        exec(task.setup, scope := dict(timer._globals))
        given = Given(_as_function(task.stmt, scope), statement=ast.parse(task.stmt))
    with common.set_torch_threads(task.num_threads):
        seconds = ask(replace(given, labels=labels)) / 1e3
    return common.Measurement(1, [seconds] * _SAMPLES, task)


def _as_function(statement: str, scope: dict[str, Any]) -> Any:
    """It returns the last value, so that the result can be compared."""
    body, shell = ast.parse(statement).body, ast.parse("def statement():\n global _")
    names = {node.id for each in body for node in ast.walk(each) if isinstance(node, ast.Name)}
    if body and isinstance(body[-1], ast.Expr | ast.Assign):
        body[-1] = ast.Return(body[-1].value)
    shell.body[0].body = [ast.Global([*names, "_"]), *body]  # type: ignore[attr-defined]
    exec(compile(ast.fix_missing_locations(shell), "<statement>", "exec"), scope, made := {})  # type: ignore[var-annotated]
    return made["statement"]


def _refusing(reason: str) -> Callable[..., None]:
    def call(*_: Any, **__: Any) -> None:
        raise Skipped(reason)

    return call


_IMITATIONS: dict[str, Callable[[inspect.BoundArguments, Ask], Any]] = {
    "triton": _like_triton,
    "torch._inductor": _like_triton,
    "torch.utils": _like_torch,
    "flashinfer": _like_flashinfer,
    "cupyx": _like_cupy,
    "pytest_benchmark": _like_pytest,
}
