"""Names a timer's call by the program's own values, and by nothing that lies beside it.

A value counts whether or not it varies today, so that a further case renames no other.
"""

import ast
import dataclasses
import enum
import functools
import inspect
import operator
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelwatch.model.hashes import short_hash
from kernelwatch.model.scripts import as_name
from kernelwatch.worker.arrays import is_array
from kernelwatch.worker.suites.paths import as_in_checkout
from kernelwatch.worker.suites.scripts.steps import Step, lambda_of, names_in
from kernelwatch.worker.suites.scripts.timers import MADE_UP_MILLISECONDS

Values = dict[str, str]

_ABOUT_TIMING = re.compile(
    r"(?i)_*(n_?|num_)?(warm_?ups?|dry_run|rep(eat)?s?|iter(ation)?s|trials|runs|quantiles"
    r"|verbose|min_run_time)(_(iters|time|ms))*|self|cls"
)
_PLACE_OF = operator.attrgetter("co_filename", "co_firstlineno", "co_qualname")
_SMALLEST_ADDRESS, _MOST_CHARACTERS, _MOST_DEPTH = 2**40, 100, 3


class Measured:
    """What changes from one commit to the next. A process has one program, which sets this."""

    packages: Collection[str] = ()
    but_for: Path | None = None  # the program, which may lie in one of them

    @classmethod
    def holds(cls, function: Any) -> bool:
        is_within = str(function.__module__).partition(".")[0] in cls.packages
        return is_within and Path(function.__code__.co_filename).resolve() != cls.but_for


def values_of(steps: Sequence[Step], first: Values, timed: object = None) -> Values:
    """Adds the steps' arguments and loop variables to the `first` values."""
    sweeps = [step.value_of(each) for step in steps for each in step.sweeps]
    # A test may have a whole sweep among its parameters.
    swept = [text_of(each) for each in sweeps if first and isinstance(each, list | tuple)]
    values = {key: text for key, text in first.items() if text not in swept}
    left_out = {id(each) for each in (*sweeps, timed) if not isinstance(each, int | str)}
    for index, step in enumerate(steps):
        found = [*_arguments(steps, index), *((n, v, True) for n, v in _loop_variables(step))]
        for name, whole, is_swept in found:
            for key, value in fields_of(name, whole, left_out):
                if (is_swept or _is_an_input(key, value, steps, index)) and (
                    text := text_of(value)
                ):
                    _add(values, key, text, as_name(step.code.co_name))
    return values


def is_a_repeat(steps: Sequence[Step]) -> bool:
    """Says whether a loop such as `for _ in range(3)` has been here before."""
    targets = ((step, getattr(loop, "target", None)) for step in steps for loop in step.loops)
    counts = (s.variables.get("_") for s, t in targets if isinstance(t, ast.Name) and t.id == "_")
    return any(type(count) is int and count > 0 for count in counts)


def _add(values: Values, key: str, text: str, function: str) -> None:
    """A word that is merely handed on under another name is said once."""
    if values.get(key) != text and not (text[0] == "'" and text in values.values()):
        values[f"{function}.{key}" if key in values else key] = text


def _arguments(steps: Sequence[Step], index: int) -> Iterator[tuple[str, Any, bool]]:
    step = steps[index]
    left_out = set(_left_at_their_defaults(step))
    if step.loops:
        # A loop's bounds grow with the sweep, and what is used only later is for the report.
        left_out |= set(map(ast.unparse, step.sweeps))
        names = (node for node in ast.walk(step.nodes[0]) if isinstance(node, ast.Name))
        end = getattr(step.nodes[-1], "end_lineno", 0)
        left_out |= step.arguments.keys() - {node.id for node in names if node.lineno <= end}
    for name, value in step.arguments.items():
        if name not in left_out and not _ABOUT_TIMING.fullmatch(name):
            yield name, value, False


def _left_at_their_defaults(step: Step) -> Iterator[str]:
    if isinstance(given := getattr(step.nodes[0], "args", None), ast.arguments):
        positional = zip((given.posonlyargs + given.args)[::-1], given.defaults[::-1], strict=False)
        for argument, default in (
            *positional,
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ):
            value, usual = step.variables.get(argument.arg), getattr(default, "value", None)
            if type(value) is type(usual) and value == usual:
                yield argument.arg


def _loop_variables(step: Step) -> Iterator[tuple[str, Any]]:
    """An index is a position, so the item that it picks stands for it."""
    for loop in step.loops:
        if isinstance(loop, ast.While):
            names = [name for name in names_in(loop.test) if name in names_in(loop, ast.Store)]
            yield from ((n, v) for n in names if type(v := step.variables.get(n)) is int)
            continue
        target = loop.target
        match target, loop.iter:
            case ast.Tuple([_, item]), ast.Call(ast.Name("enumerate")):
                target = item
            case ast.Name(), ast.Call(ast.Name("range"), [ast.Call(ast.Name("len"), [items])]):
                picked = ast.Subscript(items, target)
                yield as_name(ast.unparse(items)), step.value_of(picked)
                continue
        yield from ((n, step.variables.get(n)) for n in names_in(target) if n != "_")


def _is_an_input(key: str, value: Any, steps: Sequence[Step], index: int) -> bool:
    """An argument may also hold the sweep, earlier results or the harness's own functions."""
    if isinstance(value, float):
        return any(value in step.code.co_consts for step in steps[: index + 1])
    if isinstance(value, list | tuple):
        are_plain = all(isinstance(item, int | str) for item in value)
        if are_plain or any(step.loops for step in steps):
            return bool(value) and are_plain and not any(step.loops for step in steps[index:])
        return all(is_array(item) or isinstance(item, int | str) for item in value)
    if is_array(value):
        return not any(step.loops for step in steps)
    code = getattr(inspect.unwrap(value), "__code__", None) if inspect.isroutine(value) else None
    is_on_the_way = code and any(_PLACE_OF(code) == _PLACE_OF(step.code) for step in steps)
    return not (is_on_the_way or _ABOUT_TIMING.fullmatch(key))


def fields_of(
    name: str, value: Any, left_out: set[int], depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Takes dictionaries, dataclasses and named tuples apart."""
    fields: Mapping[Any, Any]
    if id(value) in left_out or depth > _MOST_DEPTH:
        return
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = value._asdict()
    elif isinstance(value, dict):
        fields = value
    else:
        yield name, value
        return
    for key, field in fields.items():
        if isinstance(key, str) and key.isidentifier():
            yield from fields_of(key, field, left_out, depth + 1)


def text_of(value: Any) -> str | None:
    """Returns None for what says nothing, or may differ from one process to the next."""
    text, kind = None, type(value)
    if isinstance(value, enum.Enum):
        text = value.name
    elif isinstance(value, str):
        text = None if value.startswith("/") else repr(as_in_checkout(str(value)))
    elif isinstance(value, int | float) or (kind.__module__ == "numpy" and not is_array(value)):
        is_odd = kind is int and value >= _SMALLEST_ADDRESS
        text = None if is_odd or str(value) == str(MADE_UP_MILLISECONDS) else str(value)
    elif kind.__module__ == "torch" and kind.__name__ in ("dtype", "device"):
        text = str(value).removeprefix("torch.")
    elif is_array(value):
        text = f"{value.dtype}{list(value.shape)}".removeprefix("torch.")
    elif isinstance(value, list | tuple):
        text = f"({', '.join(text_of(item) or '_' for item in value)})"
    elif isinstance(value, dict):
        text = text_of(list(value.items()))
    elif inspect.isroutine(value) or isinstance(value, type | functools.partial):
        text = label_of(value)[0]
    elif isinstance(name := getattr(value, "__dict__", {}).get("name"), str):
        # A fixture is named after its test's id.
        text = None if "pytest" in kind.__module__ else repr(name)
    elif any(each.__module__ == "torch.nn.modules.module" for each in kind.__mro__):
        text = kind.__name__
    if text and len(text) > _MOST_CHARACTERS:
        return f"{text[: _MOST_CHARACTERS - 10]}...{short_hash(text)[:7]}"
    return text


def label_of(function: Any, body: ast.AST | None = None) -> tuple[str, Values]:
    """A lambda or a statement goes by what it calls, and by the literals that it passes."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    if body is None and name == "<lambda>":
        if Measured.holds(function := inspect.unwrap(function)):
            # An edit of its body must not rename the case, so it goes by where it is made.
            return as_name(re.sub(r"<\w+>", "", function.__qualname__)) or "call", {}
        body = getattr(lambda_of(function.__code__), "body", None)
    if body is None:
        return as_name(name), {}
    if (call := next((n for n in ast.walk(body) if isinstance(n, ast.Call)), None)) is None:
        return "_".join(names_in(body)) or "call", {}
    literals = {
        k.arg: ast.unparse(k.value) for k in call.keywords if k.arg and _is_literal(k.value)
    }
    if positional := [ast.unparse(each) for each in call.args if _is_literal(each)]:
        literals["literals"] = f"({', '.join(positional)})"
    return as_name(re.sub(r"\(.*\)", "", ast.unparse(call.func))), literals


def _is_literal(node: ast.expr) -> bool:
    return isinstance(getattr(node, "operand", node), ast.Constant)
