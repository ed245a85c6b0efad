"""What a Triton kernel is made of, whatever its comments, its name and its line."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from kernelwatch.worker.suites.description import without_addresses
from kernelwatch.worker.suites.fingerprint import canonical


@dataclass
class KernelSource:
    code: list[object] = field(default_factory=list)  # of the kernel and of all that it calls
    constants: list[str] = field(default_factory=list)  # the values that they take from outside


def source_of(kernel: Any) -> KernelSource:
    found, functions = KernelSource(), [kernel]
    for function in functions:
        tree = function.parse().body[0]
        found.code.append(canonical([tree.args, tree.body]))
        for value in _outside_values(tree, function.fn):
            if _is_tritons_own(value):
                continue
            if hasattr(value, "parse") and hasattr(value, "fn"):
                functions += [] if any(value is each for each in functions) else [value]
            elif not isinstance(value, ModuleType):
                found.constants.append(without_addresses(repr(value)))
    return found


def _outside_values(tree: ast.FunctionDef, function: Any) -> Iterator[Any]:
    scope = function.__globals__ | inspect.getclosurevars(function).nonlocals
    own = set(function.__code__.co_varnames)

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id not in own:
            return scope.get(node.id)
        if isinstance(node, ast.Attribute) and (owner := value_of(node.value)) is not None:
            return None if _is_tritons_own(owner) else getattr(owner, node.attr, None)
        return None

    return (value for node in ast.walk(tree) if (value := value_of(node)) is not None)


def _is_tritons_own(value: Any) -> bool:
    """Its version stands for these. An instance, such as a dtype, is somebody's choice."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] == "triton"
    return inspect.isclass(value) and value.__module__.partition(".")[0] == "triton"
