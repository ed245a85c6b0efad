"""Reads from a new frame what was called, and with which arguments."""

import contextlib
import inspect
import itertools
import operator
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS


@dataclass
class Target:
    name: str  # dotted, from the package on
    callee: Any  # a function, a class or a module; or an operator's name and the module behind it
    method: str  # what follows the callee, such as ".apply"
    positional: list[tuple[str, Any]]
    keywords: dict[str, Any]


def is_within(module: object, packages: Iterable[str]) -> bool:
    return str(module).partition(".")[0] in packages


def home_of(named: Any) -> str | None:
    """Returns the shortest path that it can be imported from, which is the likeliest to last."""
    top, _, rest = named.__qualname__.partition(".")
    owner = getattr(sys.modules.get(named.__module__), top, None)
    if owner is None or "<" in rest or not (rest or owner is named):
        return None
    paths = itertools.accumulate(named.__module__.split("."), "{}.{}".format)
    return next(
        (p for p in paths if p in sys.modules and vars(sys.modules[p]).get(top) is owner), None
    )


def of_autograd_function(frame: FrameType, packages: Iterable[str]) -> Target | None:
    kind, given = frame.f_locals["cls"], frame.f_locals["args"]
    if not is_within(kind.__module__, packages):
        return None
    context = [None] * (kind.setup_context is torch.autograd.Function.setup_context)
    keywords = frame.f_locals["kwargs"]
    positional = _named(kind.forward, [*context, *given], keywords)[len(context) :]
    return Target(_name_of(kind), kind, ".apply", positional, keywords)


def of_operator(frame: FrameType, packages: Iterable[str]) -> Target | None:
    called = frame.f_locals["self"]
    namespace, name = str(called).split(".")[:2]
    definition = OPDEFS.get(f"{namespace}::{name}")
    home = definition._init_fn.__module__ if definition else namespace
    if not is_within(home, packages):
        return None
    if isinstance(called, torch._ops.OpOverloadPacket) and called.overloads() == ["default"]:
        called = called.default
    is_one = isinstance(called, torch._ops.OpOverload)
    names = [each.name for each in called._schema.arguments] if is_one else []
    unnamed = itertools.repeat("input")
    given = list(zip(itertools.chain(names, unnamed), frame.f_locals["args"], strict=False))
    callee = f"torch.ops.{str(called).removesuffix('.default')}", home
    return Target(f"{namespace}.{name}", callee, "", given, frame.f_locals["kwargs"])


def of_function(frame: FrameType) -> Target | None:
    """Returns None for what has no name in its module, such as a comprehension."""
    if (found := _running(frame)) is None:
        return None
    (named, function), values = found, frame.f_locals
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    has_more = any(each.kind is each.VAR_POSITIONAL and values[each.name] for each in parameters)
    given, keywords = list[Any](), dict[str, Any]()
    for each in parameters:
        value, is_needed = values[each.name], each.default is each.empty or has_more
        if each.kind is each.VAR_POSITIONAL:
            given += value
        elif each.kind is each.VAR_KEYWORD:
            keywords |= value
        elif each.kind is each.POSITIONAL_ONLY or (
            is_needed and each.kind is not each.KEYWORD_ONLY
        ):
            given.append(value)
        elif value is not each.default:
            keywords[each.name] = value
    given = given[inspect.ismethod(named) :]
    positional = _named(named, given, keywords)
    if given and isinstance(given[0], torch.nn.Module) and positional[0][0] == "self":
        method = "" if named.__name__ == "forward" else f".{named.__name__}"
        name = _name_of(named).removesuffix(".forward")
        if is_within(type(given[0]).__module__, [name.partition(".")[0]]):
            name = _name_of(type(given[0])) + method
        return Target(name, given[0], method, positional[1:], keywords)
    return Target(_name_of(named), named, "", positional, keywords)


def _running(frame: FrameType) -> tuple[Any, Any] | None:
    """Finds a named function, and the layer of its decorators that the frame belongs to."""
    code, values = frame.f_code, frame.f_locals
    wrapped = (values.get(name) for name in code.co_freevars)
    places = [(frame.f_globals["__name__"], code.co_qualname)]
    places += [(f.__module__, f.__qualname__) for f in wrapped if inspect.isfunction(f)]
    for module, name in places:
        with contextlib.suppress(AttributeError, KeyError):
            named = layer = operator.attrgetter(name)(sys.modules[module])
            while getattr(layer, "__code__", None) is not code:
                layer = layer.__wrapped__
            if is_within(named.__module__, [places[0][0].partition(".")[0]]):
                return named, getattr(layer, "__func__", layer)
    return None


def _named(function: Any, values: Sequence[Any], keywords: dict[str, Any]) -> list[tuple[str, Any]]:
    """A wrong name could pass ids off as lengths, so arguments that do not fit get none."""
    try:
        bound = (signature := inspect.signature(function)).bind(*values, **keywords)
    except TypeError:
        return [("input", each) for each in values]
    kinds = {name: signature.parameters[name].kind for name in bound.arguments}
    names = (
        itertools.repeat(name) if kind is inspect.Parameter.VAR_POSITIONAL else [name]
        for name, kind in kinds.items()
    )
    return list(zip(itertools.chain.from_iterable(names), values, strict=False))


def _name_of(named: Any) -> str:
    return f"{home_of(named) or named.__module__}.{named.__qualname__}"
