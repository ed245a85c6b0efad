"""Finds where the suite defines the constants that its code names, such as a shape or a dtype.

Their source is hashed and not their values, which may differ between machines and processes.
"""

import ast
import contextlib
import functools
import importlib.util
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from kernelwatch.model.source import parsed_excerpt

Holder = ModuleType | type
# They list the cases, and adding a case keeps the version.
_OF_THE_CASES = ("params", "param_names", "peers")


def is_about_cases(name: str, value: Any, owner: type) -> bool:
    params = getattr(owner, "params", None)
    axes = [params, *params] if isinstance(params, list | tuple) else []
    return name in _OF_THE_CASES or any(value is axis for axis in axes)


def uses(tree: ast.AST) -> Iterator[tuple[ast.expr | None, str, ast.expr | None]]:
    """Yields each global name or attribute: what precedes its dot, itself, and a key into it."""
    nodes = list(ast.walk(tree))
    keys: dict[ast.AST, ast.expr] = {}
    passed_over: set[ast.AST] = set()
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()):
                own.add(name)
            case ast.Subscript(table, key) | ast.Call(ast.Attribute(table, "get"), [key, *_]):
                keys[table] = key
            case ast.Compare(_, [ast.In() | ast.NotIn()], [table]):
                passed_over.add(table)
            case ast.arg(_, ast.expr() as hint) | ast.FunctionDef(returns=ast.expr() as hint):
                passed_over.update(ast.walk(hint))
    for node in (each for each in nodes if each not in passed_over):
        if isinstance(node, ast.Attribute):
            yield node.value, node.attr, keys.get(node)
        elif isinstance(node, ast.Name) and node.id not in own:
            yield None, node.id, keys.get(node)


def part_used(value: ast.expr, whole: Any, key: ast.expr | None) -> ast.expr | None:
    """A table in which a case looks itself up is left out, since that is where cases are added."""
    if key is None or not isinstance(whole, dict):
        return value
    if not isinstance(key, ast.Constant):
        return None
    entries = zip(value.keys, value.values, strict=True) if isinstance(value, ast.Dict) else ()
    return next((v for k, v in entries if k and ast.dump(k) == ast.dump(key)), value)


def assignments(
    holder: Holder, name: str, is_within: Callable[[ModuleType], bool], path: tuple[Any, ...] = ()
) -> Iterator[tuple[ast.expr, Holder]]:
    """Yields what is assigned to the name and where, through base classes and imports."""
    if isinstance(holder, type):
        holder = next((each for each in holder.__mro__ if name in vars(each)), object)
    if (module := inspect.getmodule(holder)) is None or not is_within(module):
        return
    for found in (*_bindings(holder).get(name, ()), *_bindings(holder).get("*", ())):
        if isinstance(found, ast.expr):
            yield found, holder
            continue
        with contextlib.suppress(ImportError):
            source = sys.modules.get(importlib.util.resolve_name(found[0], module.__package__))
            imported = found[1].replace("*", name)
            # Modules may import from each other.
            if source and (source, imported) not in path:
                yield from assignments(source, imported, is_within, (*path, (holder, name)))


@functools.cache
def _bindings(holder: Holder) -> dict[str, list[ast.expr | tuple[str, str]]]:
    """Maps each name to what is assigned to it, or to the module and name that it comes from."""
    try:
        tree = parsed_excerpt(inspect.getsource(holder))
    except (OSError, TypeError, SyntaxError):
        return {}
    classes = (each for each in ast.walk(tree) if isinstance(each, ast.ClassDef))
    nodes: list[ast.AST] = [*(next(classes) if isinstance(holder, type) else tree).body]
    found = defaultdict[str, list[ast.expr | tuple[str, str]]](list)
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for alias in node.names:
                found[alias.asname or alias.name].append((module, alias.name))
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for each in (part for target in targets for part in ast.walk(target)):
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                    found[each.id].append(node.value)
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            # Such as `if` and `try`.
            nodes += ast.iter_child_nodes(node)
    return found
