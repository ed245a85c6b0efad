"""A call of a timer outside any plot: its name, and the function that made its inputs."""

import ast
import functools
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

from kernelwatch.model.case import Case
from kernelwatch.model.scripts import as_name
from kernelwatch.worker.arrays import arrays_in
from kernelwatch.worker.suites.scripts.names import (
    Values,
    is_a_repeat,
    label_of,
    text_of,
    values_of,
)
from kernelwatch.worker.suites.scripts.steps import Step
from kernelwatch.worker.suites.scripts.timers import Given

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass(frozen=True)
class Name:
    benchmark: str
    values: Values
    # What else is written or held there. One of these tells it from another call with equal values.
    words: tuple[str, ...] = field(default=(), compare=False)
    is_repeat: bool = field(default=False, compare=False)  # as in `for _ in range(3)`

    def text(self, word: str | None = None) -> str:
        parts = [f"{key}={self.values[key]}" for key in sorted(self.values)]
        return ", ".join([*parts, f"at={word!r}"] if word else parts) or "default"

    def is_of(self, case: Case) -> bool:
        texts = map(self.text, (None, *self.words))
        return case.benchmark.name == self.benchmark and case.params[0] in texts


def may_lead_to(values: Values, case: Case) -> bool:
    """Says whether a call that has these values so far could be the case."""
    text = f", {', '.join(case.params)}, "
    return all(f", {key}={value}, " in text for key, value in values.items())


def case_texts(names: Sequence[Name]) -> list[str]:
    """Names the calls that have equal values. Two that cannot be told apart keep one text."""
    if len(names) == 1:
        return [names[0].text()]
    others = ({w for other in names if other is not name for w in other.words} for name in names)
    own = (
        [w for w in name.words if w not in said] for name, said in zip(names, others, strict=True)
    )
    return [name.text(next(iter(words), None)) for name, words in zip(names, own, strict=True)]


@dataclass(frozen=True)
class Call:
    given: Given
    steps: list[Step]
    prefix: str  # of its benchmark's name
    file: Path  # of the program
    test: tuple[str, Values] | None  # the name and the parameters, under pytest

    @functools.cached_property
    def name(self) -> Name:
        own = [step for step in self.steps if Path(step.code.co_filename).resolve() == self.file]
        own = [step for step in own if step.code.co_name != "main" and step.code.co_name[0] != "<"]
        # A function that is handed another one is a helper, and says nothing about the case.
        inner = (s for s in own[1:] if not any(map(inspect.isroutine, s.arguments.values())))
        first = [s.code.co_name for s in own[:1] if not self._is_handed_the_call(s)]
        test, values = self.test or ("", {})
        label, literals = label_of(self.given.function, self.given.statement)
        parts = [*([test] if test else first), *(step.code.co_name for step in inner), label]
        labels = {key: text for key, value in self.given.labels.items() if (text := text_of(value))}
        values = literals | labels | values_of(self.steps, values, self.given.function)
        benchmark = self.prefix + "_".join(dict.fromkeys(map(as_name, parts)))
        return Name(benchmark, values, tuple(dict.fromkeys(self._words())), is_a_repeat(self.steps))

    @functools.cached_property
    def arrays(self) -> dict[str, Any]:
        return dict(arrays_in(dict(reached_by(self.given)), ""))

    @functools.cached_property
    def origin(self) -> int:
        """Finds the innermost step that was handed no inputs, and so has made them."""

        def is_handed_inputs(step: Step) -> bool:
            return self._is_handed_the_call(step) or _has_arrays(step.arguments, step.enclosed)

        return max((i for i, s in enumerate(self.steps) if not is_handed_inputs(s)), default=0)

    @functools.cached_property
    def maker(self) -> Step | None:
        """This is the origin, if calling it again would lead here again with other inputs."""
        steps = self.steps[self.origin :]
        if not (self.origin or self.test) or not steps or not self.arrays:
            return None
        is_plain = not any(s.loops or s.cleanups or s.code.co_flags & _SUSPENDS for s in steps)
        is_plain &= bool(steps[0].code.co_flags & inspect.CO_NEWLOCALS)
        # Any helper may read a global array, which all sets of inputs would share.
        scopes = (_public(step.scope) for step in steps)
        return steps[0] if is_plain and not any(map(_has_arrays, scopes)) else None

    def make_again(self) -> Any:
        step = self.steps[self.origin]
        cells = tuple(CellType(step.variables.get(name)) for name in step.code.co_freevars)
        names, rest, keywords = inspect.getargs(step.code)
        given, count = step.arguments, step.code.co_argcount
        return FunctionType(step.code, step.scope, closure=cells)(
            *(given[name] for name in names[:count]),
            *given.get(str(rest), ()),
            **{name: given[name] for name in names[count:]},
            **given.get(str(keywords), {}),
        )

    def _is_handed_the_call(self, step: Step) -> bool:
        return any(value is self.given.function for value in step.arguments.values())

    def _words(self) -> Iterator[str]:
        for step in self.steps:
            statements: list[ast.AST] = [node for node in step.nodes if isinstance(node, ast.stmt)]
            blocks = [i for node in statements if isinstance(node, ast.With) for i in node.items]
            # Of `if bench(): ...`, only the call counts.
            last = [n for n in statements[-1:] if not hasattr(n, "body")] or [step.nodes[-1]]
            for node in (node for part in (*blocks, *last) for node in ast.walk(part)):
                if isinstance(node, ast.Name | ast.Attribute | ast.Constant):
                    yield str(
                        next(getattr(node, f) for f in ("id", "attr", "value") if hasattr(node, f))
                    )
        yield from filter(None, map(text_of, self.arrays.values()))


def reached_by(given: Given) -> list[tuple[str, Any]]:
    """Lists the call's arguments, and the variables that its function names."""
    function = inspect.unwrap(given.function)
    scope = getattr(function, "__globals__", {})
    named = [(n, scope[n]) for n in function.__code__.co_names if n in scope] if scope else []
    return [*named, ("args", given.arguments), *given.keywords.items(), ("", given.function)]


def _public(scope: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in scope.items() if not name.startswith(("__", "@"))}


def _has_arrays(*values: Any) -> bool:
    return any(True for _ in arrays_in(values, ""))
