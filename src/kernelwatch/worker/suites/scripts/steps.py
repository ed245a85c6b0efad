"""The frames that lead from a program's top to a timer, and what their source says."""

import ast
import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kernelwatch.model.source import parsed

SHORTCUT = "<shortcut>"  # the name of our own code in front of a function
_COMPREHENSIONS = "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"
_PASS_ITEMS_ON = {
    "enumerate",
    "zip",
    "product",
    "sorted",
    "reversed",
    "list",
    "tqdm",
    "range",
    "len",
}

Loop = ast.For | ast.While | ast.comprehension
tree_of = functools.cache(lambda file: parsed(Path(file)))


@dataclass(frozen=True)
class Step:
    code: CodeType
    scope: dict[str, Any]  # its globals
    variables: dict[str, Any]
    nodes: tuple[ast.AST, ...]  # from its function or module down to the call that it is in

    @property
    def arguments(self) -> dict[str, Any]:
        names, rest, keywords = inspect.getargs(self.code)
        return {n: self.variables[n] for n in (*names, rest, keywords) if n and n in self.variables}

    @property
    def enclosed(self) -> dict[str, Any]:
        return {n: self.variables[n] for n in self.code.co_freevars if n in self.variables}

    @property
    def loops(self) -> list[Loop]:
        found: list[Loop] = []
        for node, child in itertools.pairwise(self.nodes):
            if isinstance(node, ast.For | ast.While) and child in node.body:
                found.append(node)
            elif not isinstance(child, ast.comprehension):
                found += getattr(node, "generators", ())
        return found

    @property
    def cleanups(self) -> list[ast.AST]:
        """Lists what would run, and might undo a setting, if the call were left by an exception."""
        found: list[ast.AST] = []
        for node in self.nodes:
            if isinstance(node, ast.With):
                found += [item.context_expr for item in node.items]
            elif isinstance(node, ast.Try | ast.TryStar):
                found += [*node.finalbody, *filter(_catches_all, node.handlers)]
        return found

    @property
    def sweeps(self) -> list[ast.expr]:
        return [each for loop in self.loops for each in sweeps_in(getattr(loop, "iter", loop))]

    def value_of(self, node: ast.expr) -> Any:
        with contextlib.suppress(Exception):
            return eval(ast.unparse(node), self.scope, self.variables)
        return None


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or "BaseException" in names_in(handler.type)


def steps_of(frames: Iterable[FrameType]) -> list[Step]:
    """The outermost comes first. A comprehension is part of the function around it."""
    steps: list[Step] = []
    for frame in (each for each in frames if each.f_code.co_name != SHORTCUT):
        code, variables = frame.f_code, dict(frame.f_locals)
        nodes = nodes_at(code, frame.f_lasti)
        if steps and code.co_name in _COMPREHENSIONS:
            steps[-1] = replace(steps[-1], variables=steps[-1].variables | variables, nodes=nodes)
        else:
            steps.append(Step(code, frame.f_globals, variables, nodes))
    return steps


@functools.cache
def nodes_at(code: CodeType, offset: int) -> tuple[ast.AST, ...]:
    first, last, left, right = next(itertools.islice(code.co_positions(), offset // 2, None))
    start, end = (first or 0, left or 0), (last or 0, right or 0)

    def down_from(node: Any) -> list[ast.AST]:
        has_place = hasattr(node, "lineno")
        if has_place and not (node.lineno, node.col_offset) <= start <= end <= _end_of(node):
            return []
        below = next(filter(None, map(down_from, ast.iter_child_nodes(node))), [])
        return [node, *below] if has_place or below else []

    nodes = down_from(tree_of(code.co_filename)) or [ast.Module([], [])]
    tops = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
    return tuple(nodes[max(i for i, node in enumerate(nodes) if isinstance(node, tops)) :])


def lambda_of(code: CodeType) -> ast.Lambda | None:
    ends = {(last, right) for _, last, _, right in code.co_positions()}
    found = _lambdas_in(code.co_filename)
    return next(
        (n for n in found if n.lineno == code.co_firstlineno and _end_of(n.body) in ends), None
    )


@functools.cache
def _lambdas_in(file: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(tree_of(file)) if isinstance(node, ast.Lambda)]


def _end_of(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def names_in(node: ast.AST, context: type = ast.expr_context) -> list[str]:
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)]


def sweeps_in(node: ast.AST) -> Iterator[ast.expr]:
    """Yields the parts of a loop's iterable that hold or count its items."""
    match node:
        case ast.Name() | ast.Attribute() | ast.Subscript():
            yield node
        case ast.Starred(inner) | ast.Call(ast.Attribute(inner, "items" | "keys" | "values")):
            yield from sweeps_in(inner)
        case ast.BinOp(left, _, right):
            yield from (*sweeps_in(left), *sweeps_in(right))
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), parts) if name in _PASS_ITEMS_ON:
            yield from itertools.chain.from_iterable(map(sweeps_in, parts))
