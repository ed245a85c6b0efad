"""A hash of the code that a measurement runs, blind to comments, docstrings and layout."""

import ast
import functools
import hashlib
import inspect
import textwrap
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, Protocol

from kernelwatch.model.source import parsed_excerpt
from kernelwatch.worker.suites.constants import Holder, assignments, is_about_cases, part_used, uses
from kernelwatch.worker.suites.paths import as_in_checkout

CONSTANTS = (bool, int, float, str, bytes)
# Many benchmarks share a helper, whose end takes long to find. A closure may hold tensors.
_SOURCES = weakref.WeakKeyDictionary[Any, str]()


class Reach(Protocol):
    """How far a hash follows the names in the code."""

    def code_behind(self, value: Any) -> Any:
        """Returns the function or class to take in for this value, or None."""

    def enters(self, module: ModuleType, scope: str) -> bool:
        """Says whether code in the module `scope` is followed to this module's attributes."""


@dataclass(frozen=True)
class WithinPackage:
    name: str

    def code_behind(self, value: Any) -> Any:
        is_code = isinstance(code := plain(value), FunctionType | type)
        return code if is_code and (code.__module__ or "").partition(".")[0] == self.name else None

    def enters(self, module: ModuleType, scope: str) -> bool:
        return scope.partition(".")[0] in ("", module.__name__.partition(".")[0])


def fingerprint(
    functions: Iterable[Any],
    owner: type,
    attributes: Mapping[str, Any],
    reach: Reach | None,
    aliases: Mapping[str, str],
) -> tuple[str, set[str]]:
    """Returns the hash, and every name in the code that it covers.

    It follows the functions to the helpers and constants that they name within reach. Constants
    other than scalars have a part of their own, so that the first part is what it always was.
    `aliases` gives functions other names to be hashed under.
    """
    parts = {f"{name}={value!r}" for name, value in attributes.items() if not callable(value)}
    names: set[str] = set()
    seen: dict[Any, ast.AST] = {}
    waiting = [plain(function) for function in functions if function is not None]
    while waiting:
        code = waiting.pop()
        if code in seen or (tree := _parse(code)) is None:
            continue
        seen[code] = tree
        if isinstance(tree, ast.FunctionDef):
            tree.name = aliases.get(tree.name, tree.name)
        parts.add(repr(canonical(tree)))
        scope = vars(inspect.getmodule(code) or inspect)
        for name, value in _references(tree, scope, owner, reach) if reach else ():
            names.add(value.__name__.partition(".")[0] if isinstance(value, ModuleType) else name)
            if isinstance(value, CONSTANTS) and not name.startswith("__"):
                parts.add(as_in_checkout(f"{name}={value!r}"))
            elif reach and value is not owner and (helper := reach.code_behind(value)) is not None:
                waiting.append(helper)
    constants = set(_constants(seen, owner, reach)) if reach else set()
    return _digest(parts)[:32] + (f"~{_digest(constants)[:12]}" if constants else ""), names


def _digest(parts: set[str]) -> str:
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()


def _constants(hashed: Mapping[Any, ast.AST], owner: type, reach: Reach) -> Iterator[str]:
    """Yields the definitions of the constants that the code names, and of all that they name."""
    waiting: list[tuple[ast.AST, Holder]]
    waiting = [(tree, inspect.getmodule(code) or inspect) for code, tree in hashed.items()]
    seen: set[object] = set(hashed)

    def take(origin: object, name: str, tree: ast.AST | None, holder: Any) -> Iterator[str]:
        if tree is not None and origin not in seen:
            seen.add(origin)
            waiting.append((tree, holder))
            yield f"{name}={canonical(tree)!r}"

    def take_code(value: Any) -> Iterator[str]:
        if value is not owner and (code := reach.code_behind(value)) is not None:
            yield from take(code, "", _parse(code), inspect.getmodule(code) or inspect)

    yield from take_code(owner.__init__)  # type: ignore[misc]
    for tree, place in waiting:
        module, is_hashed = inspect.getmodule(place) or inspect, tree in hashed.values()
        is_within = functools.partial(reach.enters, scope=module.__name__)
        for base, name, key in uses(tree):
            if base is None:
                holder = place if name in vars(place) else module
            elif (text := ast.unparse(base)) in ("self", "cls", "type(self)", "self.__class__"):
                holder = owner
            elif not isinstance(holder := _resolve(base, vars(module), is_within), Holder):
                continue
            value = inspect.getattr_static(holder, name, None)
            # The first part has the scalars of modules, and those that are read from `self`.
            is_in_first = is_hashed and (isinstance(holder, ModuleType) or text in ("self", "cls"))
            if (is_in_first and isinstance(value, CONSTANTS)) or is_about_cases(name, value, owner):
                continue
            for definition, home in assignments(holder, name, is_within):
                yield from take(part := part_used(definition, value, key), name, part, home)
            if not is_hashed:
                yield from take_code(value)


def plain(value: Any) -> Any:
    """Finds the function behind a method, a property or a decorator."""
    if isinstance(value, property):
        return value.fget
    value = getattr(value, "__func__", value) if callable(value) else value
    return inspect.unwrap(value) if callable(value) and hasattr(value, "__wrapped__") else value


def _parse(code: Any) -> ast.AST | None:
    """An excerpt comes as a tree, whose `__module__` says where it is from."""
    if isinstance(code, ast.AST):
        return code
    try:
        source = _SOURCES[code] = _SOURCES.get(code) or inspect.getsource(code)
    except (OSError, TypeError):
        return None
    try:
        # Dedenting also empties the blank lines in strings, which stored versions depend on.
        tree = parsed_excerpt(source if source[0].isspace() else textwrap.dedent(source)).body[0]
    except SyntaxError:
        return ast.Constant(source)
    if isinstance(tree, ast.FunctionDef):
        # Decorators are where asv's marks and Triton's plots give parameters and time-outs.
        tree.decorator_list = [d for d in tree.decorator_list if not _is_mark(d, code)]
    return tree


def _is_mark(decorator: ast.expr, function: FunctionType) -> bool:
    called = decorator.func if isinstance(decorator, ast.Call) else decorator
    mark = _resolve(called, function.__globals__, lambda _: True)
    is_plot = ast.unparse(called).rpartition(".")[2] == "perf_report"
    return is_plot or str(getattr(mark, "__module__", "")).startswith("asv_runner")


def _references(
    tree: ast.AST, scope: Mapping[str, Any], owner: type, reach: Reach
) -> Iterator[tuple[str, Any]]:
    enters = functools.partial(reach.enters, scope=scope.get("__name__", ""))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            yield node.id, scope.get(node.id)
        elif isinstance(node, ast.alias):
            yield node.name.partition(".")[0], None
        elif isinstance(node, ast.Attribute):
            if isinstance(node.value, ast.Name) and node.value.id in ("self", "cls"):
                yield node.attr, getattr(owner, node.attr, None)
            else:
                yield node.attr, _resolve(node, scope, enters)


def _resolve(node: ast.expr, scope: Mapping[str, Any], enters: Callable[[ModuleType], bool]) -> Any:
    """Finds the object that a dotted name stands for, through the modules that it may enter."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute):
        module = _resolve(node.value, scope, enters)
        if isinstance(module, ModuleType) and enters(module):
            return vars(module).get(node.attr)
    return None


def canonical(node: Any) -> Any:
    """Strips the tree of what differs between Python versions or leaves behaviour alone."""
    if isinstance(node, list):
        return [canonical(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [
        (name, canonical(value))
        for name, value in ast.iter_fields(node)
        if value not in (None, []) and name not in ("annotation", "returns")
    ]
    return type(node).__name__, fields


def _is_docstring(node: Any) -> bool:
    # Python 3.12 also leaves empty strings inside f-strings, which 3.11 does not.
    is_empty = isinstance(node, ast.Constant) and node.value == ""
    return is_empty or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
