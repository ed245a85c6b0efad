"""One instance under observation: what it holds, what a call makes, and how to set it back."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from kernelwatch.model.limits import MOST_NAME_CHARACTERS
from kernelwatch.model.outputs import Output
from kernelwatch.worker.arrays import arrays_in, held_arrays, library_of
from kernelwatch.worker.outputs.discarded import keeping, with_helpers
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.suites.instance import Instance

Summaries = dict[str, Output]  # the largest comes first
Change = Callable[[Values], None]

_MOST_SAVED_BYTES = 8 * 2**30
# What a kernel leaves in these is its own business.
_SCRATCH = re.compile(r"(?i)workspace|scratch|(^|[_.])te?mp(_|$)")
_WITHIN_AN_OBJECT = re.compile(r"\.(?!grad$)")


class CallFailed(Exception):
    """The benchmark's own code raised the cause."""


class Probe:
    """Make it before the instance is first called."""

    def __init__(self, instance: Instance, sums_up_all: bool = False) -> None:
        self.most_outputs = None if sums_up_all else 1
        self.instance, self._held = instance, held_arrays(instance)
        self._functions = with_helpers(instance.function)
        self._members = dict(reversed(instance.members()))
        unique = _each_once(self._held.items())
        learning = {k: v for k, v in unique.items() if getattr(v, "requires_grad", False) is True}
        self._leaves = {name: each for name, each in learning.items() if each.is_leaf}
        self._derived = learning.keys() - self._leaves.keys()
        self._given = {f"{k}.grad": v.grad for k, v in self._leaves.items() if v.grad is not None}
        self.inputs = _readable(unique | self._given)
        self.saved: dict[str, Values] = {}
        self.written: set[str] = set(instance.roles.written) & self.inputs.keys()
        self._produced: dict[str, Values] = {}
        self._unread: dict[str, Any] = {}  # of the project's own types, which reading may compute
        self._new: list[Values] = []  # what each call allocates anew
        self._summaries: list[tuple[Values, Output]] = []  # with a copy of what they sum up
        self._is_changed, self._stores_elsewhere = False, True

    @property
    def has_history(self) -> bool:
        return bool(self._derived)

    @property
    def sources(self) -> dict[str, Values]:
        """Lists the inputs that `setup` made for the call to read."""
        left_out = self._derived | self.instance.roles.only_written
        return {
            k: v for k, v in self.inputs.items() if k not in left_out and not _SCRATCH.search(k)
        }

    @property
    def outputs(self) -> dict[str, Values]:
        self._produced, self._unread = self._produced | _readable(self._unread), {}
        found = self._produced | {name: self.inputs[name] for name in sorted(self.written)}
        found = {name: each for name, each in found.items() if not _SCRATCH.search(name)}
        # An object of the package may keep whatever it likes, unless that is all there is.
        inner = set(filter(_WITHIN_AN_OBJECT.search, self.written))
        own = {name: each for name, each in found.items() if name not in inner} or found
        ranked = sorted(own.items(), key=lambda item: (not item[1].is_float, -item[1].bytes))
        return dict(ranked)

    @property
    def largest(self) -> Values | None:
        return next(iter(self.outputs.values()), None)

    def summaries(self, most: int | None = None, keeps: bool = False) -> Summaries:
        """With `keeps`, it keeps copies, since seeing that a result is the same costs far less."""
        known: dict[object, Output] = {}
        found, kept = {}, self._summaries if not keeps else []
        for name, values in list(self.outputs.items())[: most or self.most_outputs]:
            # An output that is written in place and returned has two names.
            if (summary := known.get(values.place)) is None:
                same = (old for copy, old in kept if old.name == name and copy.equals(values))
                summary = known[values.place] = next(same, None) or values.summary(name)
                if keeps:
                    self._summaries.append((values.copy(), summary))
            short = name[:MOST_NAME_CHARACTERS]
            found[name] = summary if summary.name == short else replace(summary, name=short)
        return found

    def save(self) -> bool:
        """Copies the inputs, and says whether there was room for all."""
        writable = {name: each for name, each in self.inputs.items() if each.is_writable}
        room = _MOST_SAVED_BYTES
        for name, each in sorted(writable.items(), key=lambda item: item[1].bytes):
            if (room := room - each.bytes) >= 0:
                self.saved[name] = each.copy()
        return room >= 0

    def note_writes(self) -> None:
        self.written |= {k for k, saved in self.saved.items() if not self.inputs[k].equals(saved)}

    def reset(self, keeps_gradients: bool = False) -> None:
        """A graph adds to the gradients that it was captured with, so they must stay."""
        for name, leaf in self._leaves.items():
            if keeps_gradients and leaf.grad is not None and f"{name}.grad" not in self._given:
                leaf.grad.data.zero_()
            else:
                leaf.grad = self._given.get(f"{name}.grad")
        for name in self.saved.keys() if self._is_changed else self.written & self.saved.keys():
            self.inputs[name].assign(self.saved[name])
        self._is_changed = False

    def change(self, change: Change) -> None:
        """Rewrites the inputs of floating type where they lie, until the next reset."""
        self._is_changed = True
        for name, each in self.sources.items():
            if each.is_float and name in self.saved:
                change(each)

    def reset_what_is_only_read(self) -> None:
        """An output that is computed when somebody looks then shows the old inputs."""
        kept = {
            each.memory
            for each in (*self._produced.values(), *map(self.inputs.__getitem__, self.written))
        }
        for name in (name for name in self.saved if self.inputs[name].memory not in kept):
            self.inputs[name].assign(self.saved[name])

    def poison(self, value: float, in_a_graph: bool = False) -> None:
        """Fills the memory that the next call will write to. Whole numbers get zeros."""
        targets = [self.inputs[name] for name in self.instance.roles.blank & self.saved.keys()]
        if in_a_graph:
            targets += self._new
        else:
            # An allocator hands out next what it got back last.
            targets += [each.spare() for each in self._new for _ in range(2)]
        for each in (each for each in targets if each.is_writable):
            each.fill(value if each.is_float else 0)

    def call(self) -> None:
        """It launches nothing of its own, so it may be captured."""
        with keeping(self._functions) as kept:
            try:
                returned = self.instance.call()
            except Exception as error:
                raise CallFailed from error
        earlier, found = self._produced, self._found(returned, kept)
        self._unread = {name: each for name, each in found.items() if not _is_plain(each)}
        self._produced = _readable({k: v for k, v in found.items() if k not in self._unread})
        # A table that the package keeps is returned each time, and so is an input.
        old = {each.memory for each in (*self.inputs.values(), *earlier.values())}
        self._new = [each for each in self._produced.values() if each.memory not in old]

    def _found(self, returned: Any, kept: dict[str, Any]) -> dict[str, Any]:
        members = dict(reversed(self.instance.members())).items()
        new = {name: value for name, value in members if value is not self._members.get(name)}
        given = {"result": returned, **kept}
        found = [item for name, value in (new | given).items() for item in arrays_in(value, name)]
        if self._stores_elsewhere:
            # Such as in a list or a global. An object of the package may only be caching it.
            held, known = (
                held_arrays(self.instance, enters_objects=False),
                {id(a) for _, a in found},
            )
            others = [
                (k, v) for k, v in held.items() if v is not self._held.get(k) and id(v) not in known
            ]
            # The search is slow, and a call stores its results in the same places each time.
            self._stores_elsewhere = bool(others)
            found += others
        found += [
            (f"{name}.grad", leaf.grad)
            for name, leaf in self._leaves.items()
            if leaf.grad is not None and leaf.grad is not self._given.get(f"{name}.grad")
        ]
        # An object that only holds on to the inputs has no result in it yet.
        inputs = set(map(id, self._held.values()))
        arrays = _each_once(
            each for each in found if id(each[1]) not in inputs or "." not in each[0]
        )
        if arrays or self.written:
            return arrays
        # A number that a variable takes may be a reading of the clock.
        results = {k: v for k, v in given.items() if k == "result" or "()" in k}
        return {name: value for name, value in (new | results).items() if _is_number(value)}


def _is_plain(array: Any) -> bool:
    return _is_number(array) or type(array).__module__.startswith(library_of(array) or "!")


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or type(value).__name__ in ("float32", "float16")


def _each_once(arrays: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    first: dict[int, tuple[str, Any]] = {}
    for name, array in arrays:
        first.setdefault(id(array), (name, array))
    return dict(first.values())


def _readable(arrays: dict[str, Any]) -> dict[str, Values]:
    return {name: values for name, each in arrays.items() if (values := Values.of(each))}
