"""Finds out which of the arrays that a call writes are its outputs, and which it reads too."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from kernelwatch.worker.arrays import mutated_arrays
from kernelwatch.worker.outputs.probe import Probe
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.suites.instance import Roles

# Every floating type has it, and no `setup` would choose it.
_BLANK = 3 / 256
_ALLOCATORS = "empty", "empty_like", "empty_strided"


def roles_of(probe: Probe, call: Callable[[], None]) -> Roles:
    """Takes a probe after its first call. `call` calls it again, with nothing set back."""
    written = frozenset(probe.written)
    declared = filter(None, map(Values.of, mutated_arrays(probe.instance)))
    known = {each.memory for each in declared}
    first = {n: probe.inputs[n].copy() for n in written if probe.inputs[n].memory not in known}
    if not first:
        return Roles(written)

    def with_other_results() -> set[str]:
        call()
        return {n for n in first if probe.inputs[n].agrees(first[n], probe.saved[n]) < 0.99}

    read = with_other_results()
    # A sort gives the same a second time, but not from other values.
    probe.reset()
    for each in (probe.inputs[name] for name in first.keys() - read):
        each.fill(math.nan if each.is_float else 0)
    read |= with_other_results()
    only_written = frozenset(first.keys() - read)
    # A cache of keys is written in part, and the rest of it matters.
    blank = frozenset(
        name
        for name in only_written
        if set(probe.saved[name].sample()) == {_BLANK}
        or (probe.inputs[name].is_float and not probe.inputs[name].summary(name).not_finite)
    )
    return Roles(written, tuple(sorted(read)), only_written, blank)


@contextlib.contextmanager
def marking_blanks() -> Iterator[None]:
    """Fills what is allocated without values. Its old content may be the very answer."""

    def marking(allocate: Callable[..., Any]) -> Callable[..., Any]:
        def marked(*arguments: Any, **keywords: Any) -> Any:
            array = allocate(*arguments, **keywords)
            if (values := Values.of(array)) and values.is_writable:
                values.fill(_BLANK if values.is_float else 0)
            return array

        return marked

    libraries = filter(None, map(sys.modules.get, ("torch", "numpy", "cupy")))
    places: list[Any] = [(each, name) for each in libraries for name in _ALLOCATORS]
    places.append((getattr(sys.modules.get("torch"), "Tensor", None), "new_empty"))
    with contextlib.ExitStack() as stack:
        for owner, name in (place for place in places if hasattr(*place)):
            stack.enter_context(mock.patch.object(owner, name, marking(getattr(owner, name))))
        yield
