"""Finds the arrays that an instance holds, of whichever library."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from kernelwatch.worker.suites.instance import Instance

_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")
_MOST_DEPTH, _MOST_ITEMS, _MOST_VISITS = 8, 1024, 20_000
_PLAIN = str | bytes | int | float | type | ModuleType | None
# Their objects hold compilers and caches, and nothing that is a case's own.
_CLOSED = {"triton", "jax", "jaxlib", "asv_runner", "kernelwatch", "logging", "threading"}


def is_array(value: Any) -> bool:
    # Of the type, since some objects compute an attribute when they are asked for it.
    return _is_array_type(type(value))  # type: ignore[arg-type]


@functools.cache
def _is_array_type(kind: type) -> bool:
    return any(hasattr(kind, each) for each in _PROTOCOLS)


def library_of(array: Any) -> str:
    return _library_of_type(type(array))  # type: ignore[arg-type]


@functools.cache
def _library_of_type(kind: type) -> str:
    names = (each.__module__.partition(".")[0] for each in kind.__mro__)
    known = next(
        (each for each in names if each in ("torch", "numpy", "cupy", "jax", "jaxlib")), ""
    )
    return known.removesuffix("lib")


def arrays_in(
    value: Any, name: str, seen: set[int] | None = None, enters_objects: bool = True
) -> Iterator[tuple[str, Any]]:
    """Yields each array with its path, through containers, modules, objects and closures."""
    seen = set() if seen is None else seen
    waiting = [(name, value, 0)]
    for path, item, depth in waiting:
        if is_array(item):
            yield path, item
        elif not (isinstance(item, _PLAIN) or id(item) in seen or depth == _MOST_DEPTH):
            seen.add(id(item))
            if not (enters_objects or isinstance(item, list | tuple | dict) or path == ""):
                continue
            most = min(_MOST_ITEMS, _MOST_VISITS - len(waiting))
            for index, (key, part) in enumerate(_parts(item)):
                if index >= most and not is_array(part):
                    break
                waiting.append(((path + key).lstrip("."), part, depth + 1))


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    kind, torch = type(value), sys.modules.get("torch")
    if issubclass(kind, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif issubclass(kind, dict):
        # Another key's repr may hold an address, or wait for the GPU.
        for index, (key, item) in enumerate(dict.items(value)):
            yield f"[{key!r}]" if isinstance(key, str | int) else f"[{index}]", item
    elif kind is FunctionType:
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield f".{name}", cell.cell_contents
        yield ".defaults", value.__defaults__
    elif kind is functools.partial:
        yield from (("", value.func), (".args", value.args), (".keywords", value.keywords))
    elif kind is MethodType:
        yield "", value.__self__
    elif torch is not None and issubclass(kind, getattr(getattr(torch, "nn", None), "Module", ())):
        held = itertools.chain(value.named_parameters(), value.named_buffers())
        yield from ((f".{name}", tensor) for name, tensor in held)
    elif kind.__module__.partition(".")[0] not in _CLOSED:
        with contextlib.suppress(AttributeError):
            own: Mapping[str, Any] = object.__getattribute__(value, "__dict__")
            yield from ((f".{name}", item) for name, item in list(own.items()))
        for name in kind.__dict__.get("__slots__", ()):
            with contextlib.suppress(AttributeError):
                yield f".{name}", object.__getattribute__(value, name)


def held_arrays(instance: Instance, enters_objects: bool = True) -> dict[str, Any]:
    """Lists those of its members, and of the variables that its function names."""
    function, found, seen = instance.function, dict[str, Any](), set[int]()
    scope = getattr(function, "__globals__", {})
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    members = [*instance.members(), *((name, scope[name]) for name in names if name in scope)]
    for name, value in [*members, ("", getattr(function, "__func__", function))]:
        if not (isinstance(value, _PLAIN) or name.startswith("__")):
            for path, array in arrays_in(value, name, seen, enters_objects):
                found.setdefault(path, array)
    return found


def mutated_arrays(instance: Instance) -> list[Any]:
    """Lists those that a call overwrites: the ones in `mutates`, or else those that were found."""
    if (declared := instance.attribute("mutates")) is None:
        held = held_arrays(instance) if instance.roles.overwritten else {}
        return [held[name] for name in instance.roles.overwritten if name in held]
    arrays = []
    for item in declared if isinstance(declared, list | tuple | set | frozenset) else [declared]:
        is_name = isinstance(item, str)
        found = [each for _, each in arrays_in(instance.attribute(item) if is_name else item, "")]
        if not found:
            what = f"names {item!r}, which setup did not set to" if is_name else "holds other than"
            raise TypeError(f"`mutates` {what} a tensor, an array, or a list or dict of them")
        # No call can change one of JAX's.
        arrays += [each for each in found if library_of(each) != "jax"]
    return arrays


def as_tensor(array: Any) -> Any:
    import torch

    if isinstance(array, torch.Tensor):
        return array
    if hasattr(array, "strides") and any(stride < 0 for stride in array.strides or ()):
        # torch has no such views, and the order of the elements does not matter here.
        array = array[tuple(slice(None, None, -1 if each < 0 else 1) for each in array.strides)]
    return (
        torch.utils.dlpack.from_dlpack(array)
        if hasattr(array, "__dlpack__")
        else torch.as_tensor(array)
    )
