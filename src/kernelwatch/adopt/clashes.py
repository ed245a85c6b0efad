"""Finds the names in an existing asv suite to which kernelwatch would give a meaning."""

import ast
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.model.attributes import IGNORES, MEANINGS
from kernelwatch.model.source import parsed


def clashes(suite: Path) -> Iterator[tuple[Path, str, str]]:
    """Yields each name with its file and its owner. The suite is read, and never imported."""
    for path in sorted(suite.rglob("*.py")):
        for node in parsed(path).body:
            owner = node.name if isinstance(node, ast.ClassDef) else "the module"
            if not isinstance(node, ast.FunctionDef):
                names = set(_names(node)) - set(_listed_under(IGNORES, node))
                yield from ((path, owner, name) for name in MEANINGS if name in names)


def _names(definition: ast.stmt) -> Iterator[str]:
    for node in definition.body if isinstance(definition, ast.ClassDef) else [definition]:
        if isinstance(node, ast.FunctionDef):
            yield node.name
            yield from _stored(node, on_self=True)
        else:
            yield from _stored(node, on_self=False)
    if "world_size" in _listed_under("param_names", definition):
        yield "world_size"


def _stored(statement: ast.stmt, on_self: bool) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and not on_self:
            yield node.id


def _listed_under(name: str, definition: ast.stmt) -> Iterator[object]:
    for node in ast.walk(definition):
        if isinstance(node, ast.Assign | ast.AnnAssign) and name in _stored(node, on_self=False):
            yield from (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
