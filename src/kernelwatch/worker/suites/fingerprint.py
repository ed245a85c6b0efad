"""A hash of the code that a measurement runs, blind to comments, docstrings and layout."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_CONSTANTS = (bool, int, float, str, bytes)


def fingerprint(
    functions: Iterable[Any],
    owner: type,
    attributes: Mapping[str, Any],
    root: Path,
    aliases: Mapping[str, str],
) -> tuple[str, set[str]]:
    """The hash, and every name in the code that it covers.

    It follows the functions to the helpers and scalar constants that they name within `root`.
    Lists and dictionaries are left out: that is where parameter values and providers are added.
    `aliases` gives functions other names to be hashed under.
    """
    parts = {f"{name}={value!r}" for name, value in attributes.items() if not callable(value)}
    names: set[str] = set()
    seen = set()
    waiting = [_plain(function) for function in functions if function is not None]
    while waiting:
        code = waiting.pop()
        if code in seen or (tree := _parse(code)) is None:
            continue
        seen.add(code)
        if isinstance(tree, ast.FunctionDef):
            tree.name = aliases.get(tree.name, tree.name)
        parts.add(repr(_canonical(tree)))
        for name, value in _references(tree, vars(inspect.getmodule(code) or inspect), owner):
            names.add(value.__name__.partition(".")[0] if isinstance(value, ModuleType) else name)
            if isinstance(value, _CONSTANTS) and not name.startswith("__"):
                parts.add(f"{name}={value!r}")
            elif value is not owner and _is_defined_in(_plain(value), root):
                waiting.append(_plain(value))
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:32], names


def _plain(value: Any) -> Any:
    """The function behind a method, a property or a decorator."""
    if isinstance(value, property):
        return value.fget
    value = getattr(value, "__func__", value) if callable(value) else value
    return inspect.unwrap(value) if callable(value) and hasattr(value, "__wrapped__") else value


def _is_defined_in(value: Any, root: Path) -> bool:
    is_code = isinstance(value, FunctionType | type)
    return is_code and (value.__module__ or "").partition(".")[0] == root.name


def _parse(code: Any) -> ast.AST | None:
    try:
        source = inspect.getsource(code)
    except (OSError, TypeError):
        return None
    # Not dedented when indented: a comment or string at the margin would defeat that.
    text = f"if 1:\n{source}" if source[0].isspace() else textwrap.dedent(source)
    try:
        tree = ast.parse(text).body[0]
    except SyntaxError:
        return ast.Constant(source)
    tree = tree.body[0] if isinstance(tree, ast.If) else tree
    if isinstance(tree, ast.FunctionDef):
        # Decorators are where asv's marks give parameters and time-outs.
        tree.decorator_list = [d for d in tree.decorator_list if not _is_asv_mark(d, code)]
    return tree


def _is_asv_mark(decorator: ast.expr, function: FunctionType) -> bool:
    called = decorator.func if isinstance(decorator, ast.Call) else decorator
    mark = _resolve(called, function.__globals__)
    return str(getattr(mark, "__module__", "")).startswith("asv_runner")


def _references(tree: ast.AST, scope: Mapping[str, Any], owner: type) -> Iterator[tuple[str, Any]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            yield node.id, scope.get(node.id)
        elif isinstance(node, ast.alias):
            yield node.name.partition(".")[0], None
        elif isinstance(node, ast.Attribute):
            if isinstance(node.value, ast.Name) and node.value.id in ("self", "cls"):
                yield node.attr, getattr(owner, node.attr, None)
            else:
                yield node.attr, _resolve(node, scope, within=scope.get("__name__", ""))


def _resolve(node: ast.expr, scope: Mapping[str, Any], within: str = "") -> Any:
    """The object that a dotted name stands for, through modules of the package `within` only."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute):
        module = _resolve(node.value, scope, within)
        package = within.partition(".")[0]
        if isinstance(module, ModuleType) and package in ("", module.__name__.partition(".")[0]):
            return vars(module).get(node.attr)
    return None


def _canonical(node: Any) -> Any:
    """The tree without what differs between Python versions or leaves behaviour alone."""
    if isinstance(node, list):
        return [_canonical(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [
        (name, _canonical(value))
        for name, value in ast.iter_fields(node)
        if value not in (None, []) and name not in ("annotation", "returns")
    ]
    return type(node).__name__, fields


def _is_docstring(node: Any) -> bool:
    # Python 3.12 also leaves empty strings inside f-strings, which 3.11 does not.
    is_empty = isinstance(node, ast.Constant) and node.value == ""
    return is_empty or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
