"""Writes the lines of a `setup` that rebuild a call's arguments."""

import enum
import functools
import itertools
import json
import keyword
import math
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from kernelwatch.model.attributes import MEANINGS
from kernelwatch.worker.recording import tensors
from kernelwatch.worker.recording.targets import Target, home_of, is_within
from kernelwatch.worker.recording.tensors import LENGTHS, Unfit

_SHAPE = re.compile(r"(?i)(\w+_)?(shape|size|dims?|axes|strides?|padding|dilation|section)")
_TOKEN = re.compile(r"(?i)(?!(num|n|max|min|total)_)(\w+_)?(ids?|token|label|target)")
_TAKEN = {*MEANINGS, "function", "setup", "teardown", "number", "repeat", "timer", "timeout"}
_ALIGNMENT = 16  # in elements; a kernel may be specialised on it

# The arguments of each module's constructor, or why they are of no use, and what it set.
CONSTRUCTORS: WeakKeyDictionary[nn.Module, str | Unfit] = WeakKeyDictionary()
FIRST_SETTINGS: WeakKeyDictionary[nn.Module, dict[str, Any]] = WeakKeyDictionary()


class Setup:
    def __init__(self, packages: tuple[str, ...]) -> None:
        self.imports: list[str] = []
        self.tensors: dict[str, tuple[Tensor, str]] = {}  # by variable, with the argument's name
        self._packages, self._taken, self._sizes = packages, set(_TAKEN), set[int]()
        self._modules: list[str] = []
        self.last_lines: list[str] = []

    def arguments(self, target: Target) -> str:
        # An operator takes only the keywords of its schema.
        for name in () if isinstance(target.callee, tuple) else target.keywords:
            if not (name.isidentifier() and _is_in_the_source(rf"\b{name}\b", self._packages)):
                raise Unfit("the name of a keyword may be your data")
        keywords = (f"{name}={self.value(name, each)}" for name, each in target.keywords.items())
        return ", ".join([*(self.value(*each) for each in target.positional), *keywords])

    def value(self, name: str, value: Any) -> str:
        match value:
            case Tensor():
                return self._tensor(value, name)
            case nn.Module():
                return self._module(value, name)
            case enum.Enum():
                raise Unfit(f"{name} is a member of {type(value).__name__}")
            case None | bool() | torch.dtype():
                return str(value)
            case torch.device():
                return f"torch.device({tensors.device_of(value)})"
            case float():
                return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
            case int() if not _TOKEN.fullmatch(name):
                self._sizes.add(value)
                return str(value)
            case str() if _is_in_the_source(rf"(['\"]){re.escape(value)}\1", self._packages):
                return json.dumps(value, ensure_ascii=False)
            case int() | str():
                raise Unfit(f"{name} may be your data")
            case torch.Size():
                return f"torch.Size({list(value)})"
            case dict() if type(value) is dict:
                _require_no_data(name, value)
                pairs = (
                    f"{self.value(name, k)}: {self.value(str(k), v)}" for k, v in value.items()
                )
                return "{" + ", ".join(pairs) + "}"
            case list() | tuple() if type(value) in (list, tuple):
                _require_no_data(name, value)
                items = ", ".join(self.value(name, each) for each in value)
                return (
                    f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
                )
        raise Unfit(f"{name} is of the type {type(value).__name__}")

    def reference(self, named: Any, role: str) -> str:
        if not (is_within(named.__module__, self._packages) and (home := home_of(named))):
            raise Unfit(f"{role} needs {named.__name__}, which the packages do not export")
        self.imports.append(f"from {home} import {named.__qualname__.partition('.')[0]}")
        return str(named.__qualname__)

    def _variable(self, name: str) -> str:
        stem = re.sub(r"\W+", "_", name).strip("_")
        stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else "input"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        self._taken.add(variable := next(each for each in names if each not in self._taken))
        return f"self.{variable}"

    def _tensor(self, tensor: Tensor, name: str, place: str | None = None) -> str:
        is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
        if not is_plain or tensor.device.type not in ("cpu", "cuda") or tensor.is_quantized:
            raise Unfit(f"{name} is no plain tensor on the CPU or the GPU")
        variable = next((k for k, (known, _) in self.tensors.items() if known is tensor), None)
        if variable and place:
            self.last_lines.append(f"{place} = {variable}")
        if variable is None:
            self.tensors[variable := place or self._variable(name)] = tensor, name
            self._sizes.update(tensor.shape)
        return variable

    def _module(self, module: nn.Module, name: str) -> str:
        kind = self.reference(type(module), name)
        made = CONSTRUCTORS.get(module, Unfit(f"{name} was not made by {kind}()"))
        if type(module).__init__ is nn.Module.__init__:
            made = ""
        if isinstance(made, Unfit):
            raise Unfit(*made.args)
        variable, first = self._variable(name), FIRST_SETTINGS.get(module, {})
        self._modules += ["with torch.device(DEVICE):", f"    {variable} = {kind}({made})"]
        self._modules += [] if module.training else [f"{variable}.eval()"]
        for path, value in settings_of(module).items():
            key = path.rpartition(".")[2]
            if isinstance(value, Tensor):
                self._tensor(value, key, variable + path)
            elif path not in first or not (first[path] is value or first[path] == value):
                self._modules.append(f"{variable}{path} = {self.value(key, value)}")
        return variable

    def lines(self, is_gradient: bool = False, blind: bool = False) -> list[str]:
        """Those that are `blind` say nothing of drawn values, and so are equal for equal calls."""
        groups: list[list[str]] = []
        for variable, (tensor, _) in self.tensors.items():
            near = [
                g for g in groups if any(tensors.overlap(tensor, self.tensors[v][0]) for v in g)
            ]
            groups = [*(g for g in groups if g not in near), [*itertools.chain(*near), variable]]
        defined = (line for group in groups for line in self._define(group, is_gradient, blind))
        return [*self._modules, *defined, *self.last_lines]

    def _define(self, variables: list[str], is_gradient: bool, blind: bool) -> Iterator[str]:
        """Defines tensors that overlap in memory, or one that has it to itself."""
        group = {variable: self.tensors[variable][0] for variable in variables}
        first = group[variables[0]]
        if any(each.dtype != first.dtype for each in group.values()):
            raise Unfit(f"{self.tensors[variables[0]][1]} shares its memory with another type")
        start = min(tensors.extent(each).start for each in group.values())
        start -= start % _ALIGNMENT
        is_view = len(group) > 1 or not first.is_contiguous() or first.storage_offset() != start
        stop = max(tensors.extent(each).stop for each in group.values())
        shape = (stop - start,) if is_view else tuple(first.shape)
        kept = {variable: tensors.kept_values(*self.tensors[variable]) for variable in group}
        memory = f"torch.zeros({shape}, {tensors.kind_of(first)})"
        if not (blind or all(kept.values())):
            memory = tensors.drawn(first, shape, self._sizes, is_gradient)
        if len(group) > 1:
            yield f"memory = {memory}"
            memory = "memory"
        for variable, tensor in group.items():
            text = kept[variable] or memory
            if is_view:
                layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset() - start
                text = f"{memory}.as_strided{layout}"
                text += f".copy_({kept[variable]})" if kept[variable] else ""
            if isinstance(tensor, nn.Parameter):
                frozen = "" if tensor.requires_grad else ", requires_grad=False"
                text = f"torch.nn.Parameter({text}{frozen})"
            yield f"{variable} = {text}"
            if tensor.requires_grad and not isinstance(tensor, nn.Parameter):
                yield f"{variable}.requires_grad_()"


def _require_no_data(name: str, items: Iterable[object]) -> None:
    """Several numbers could be tokens or weights, unless their name says otherwise."""
    kinds = {type(each) for each in items if isinstance(each, int | float)} - {bool}
    if kinds and not (kinds == {int} and (LENGTHS.fullmatch(name) or _SHAPE.fullmatch(name))):
        raise Unfit(f"the numbers in {name} may be your data")


def settings_of(module: nn.Module) -> dict[str, Any]:
    """Returns its tensors, attributes and classes, by the expressions that reach them."""
    found = {}
    for prefix, part in module.named_modules():
        held = {"__class__": type(part)} if prefix else {}
        for key, value in (held | vars(part) | part._parameters | part._buffers).items():
            is_plain = isinstance(value, Tensor | int | float | str | type | torch.dtype | None)
            # Anything private but plain values is torch's own, or likely to be a cache.
            if key != "training" and not key.startswith(
                ("_is_", "_compiled_") if is_plain else "_"
            ):
                path = f".{prefix}.{key}" if prefix else f".{key}"
                found[re.sub(r"\.(\d+)\b", r"[\1]", path)] = (
                    value.copy() if type(value) in (list, dict) else value
                )
    return found


@functools.cache
def _is_in_the_source(pattern: str, packages: tuple[str, ...]) -> bool:
    """A string that the packages spell out is an option of theirs, and nobody's data."""
    own = (module for name, module in list(sys.modules.items()) if is_within(name, packages))
    files = (str(vars(module).get("__file__")) for module in own if module)
    sources = (Path(file).read_text(errors="replace") for file in files if file.endswith(".py"))
    return any(re.search(pattern, source) for source in sources)
