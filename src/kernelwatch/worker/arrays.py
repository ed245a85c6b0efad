"""The arrays that an instance holds, of whichever library, and which of them a call overwrites."""

import contextlib
import itertools
import sys
import zlib
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kernelwatch.model.limits import MOST_NESTING
from kernelwatch.worker.suites.instance import Instance, InstanceFactory

_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")
_TAIL_BYTES = 4096
_MOST_ARRAYS, _MOST_ITEMS = 256, 32


def arrays_in(
    value: Any, name: str = "", most: int | None = None, within: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Searches the first `most` items of each list, tuple and dict, and names each array's path."""
    # Of the type, since some objects compute an attribute when they are asked for it.
    if any(hasattr(type(value), each) for each in _PROTOCOLS):
        yield name, value
    elif issubclass(type(value), dict | UserDict | list | tuple) and id(value) not in within:
        items = enumerate(value) if isinstance(value, list | tuple) else value.items()
        for key, item in itertools.islice(items, most if len(within) < MOST_NESTING else 0):
            yield from arrays_in(item, f"{name}[{key!r}]", most, (*within, id(value)))


def mutated_arrays(instance: Instance) -> list[Any]:
    """Lists those that `mutates` names or holds, but for JAX's, which no call can change."""
    declared = instance.attribute("mutates")
    is_several = isinstance(declared, list | tuple | set | frozenset)
    arrays = []
    for item in () if declared is None else declared if is_several else [declared]:
        is_name = isinstance(item, str)
        found = [each for _, each in arrays_in(instance.attribute(item) if is_name else item)]
        if not found:
            what = f"names {item!r}, which setup did not set to" if is_name else "holds other than"
            raise TypeError(f"`mutates` {what} a tensor, an array, or a list or dict of them")
        arrays += [each for each in found if not _library(each).startswith("jax")]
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


def may_overwrite_unsaid(instance: Instance) -> bool:
    return instance.attribute("mutates") is None and any(_some_arrays_of(instance))


def overwritten(make: InstanceFactory, wait: Callable[[], None]) -> tuple[str, ...] | None:
    """Names the arrays whose new values depend on their old ones, as an output's do not.

    It calls an instance of its own, so it is for after the timing, or for another process.
    """
    # It is only advice, and a second call need not even be legal.
    with contextlib.suppress(Exception):
        instance = make()
        arrays = _held_by(instance)

        def after_a_call(names: Iterable[str]) -> dict[str, object]:
            instance.call()
            wait()
            return {name: _checksum(arrays[name]) for name in names}

        first, second = (after_a_call(arrays), after_a_call(arrays)) if arrays else ({}, {})
        copies = {name: _copy(arrays[name]) for name in first if first[name] != second[name]}
        if copies:
            # Random or unordered arithmetic changes an output too, but never the same way twice.
            third = after_a_call(copies)
            for name, copy in copies.items():
                arrays[name][...] = copy
            wait()
            again = after_a_call(copies)
            return tuple(name for name in copies if third[name] == again[name]) or None
    return None


def _some_arrays_of(instance: Instance) -> Iterator[tuple[str, Any]]:
    found = (arrays_in(value, name, _MOST_ITEMS) for name, value in instance.members())
    return itertools.islice(itertools.chain.from_iterable(found), _MOST_ARRAYS)


def _held_by(instance: Instance) -> dict[str, Any]:
    """Lists each array once, as something that can be indexed and written to."""
    found: dict[int, tuple[str, Any]] = {}
    for name, array in _some_arrays_of(instance):
        if _library(array) in ("numpy", "cupy"):
            found.setdefault(id(array), (name, array))
        elif "torch" in sys.modules and not _library(array).startswith("jax"):
            with contextlib.suppress(Exception):
                # Its `data`, which autograd does not watch.
                _checksum(tensor := as_tensor(array).data)
                found.setdefault(id(array), (name, tensor))
    return dict(found.values())


def _checksum(array: Any) -> object:
    if _library(array) != "torch":
        return zlib.crc32(array.tobytes())
    import torch

    content = array.reshape(-1).contiguous().view(torch.uint8)
    start = -content.storage_offset() % 8
    words = content[start : start + max(len(content) - start, 0) // 8 * 8]
    total = int(words.view(torch.int64).sum()) if len(words) else 0
    return total, content[:start].tolist(), content[-_TAIL_BYTES:].tolist()


def _copy(array: Any) -> Any:
    return array.clone() if _library(array) == "torch" else array.copy()


def _library(array: Any) -> str:
    return type(array).__module__.partition(".")[0]
