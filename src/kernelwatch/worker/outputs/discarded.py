"""Sees the results that a benchmark's own code throws away.

A profiler would miss what a compiled function returns. So for one call, the function runs as a
copy of itself that hands each such value over.
"""

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from kernelwatch.model.source import parsed_excerpt

# A name in builtins, since the copy must have the same free variables.
_HOOK = "_kernelwatch_keep"


@contextlib.contextmanager
def keeping(functions: list[FunctionType]) -> Iterator[dict[str, Any]]:
    """Collects the values by the name of their variable, or of the function that gave them."""
    kept: dict[str, Any] = {}

    def keep(name: str, value: Any) -> Any:
        if value is not None:
            kept[name] = value
        return value

    originals = {function: function.__code__ for function in functions}
    setattr(builtins, _HOOK, keep)
    try:
        for number, (function, code) in enumerate(originals.items()):
            function.__code__ = _handing_over(code, f"{code.co_name}: " if number else "")
        yield kept
    finally:
        for function, code in originals.items():
            function.__code__ = code


def with_helpers(root: Any) -> list[FunctionType]:
    """Lists the function and those in its file that it leads to."""
    owner = root.__self__ if isinstance(root, MethodType) else None
    first = inspect.unwrap(getattr(root, "__func__", root), stop=_is_compiled)
    found = [first] if isinstance(first, FunctionType) and not _is_compiled(first) else []
    for function in found:
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                cells.append(cell.cell_contents)
        names = function.__code__.co_names
        named: list[Any] = [*map(function.__globals__.get, names)]
        named += [inspect.getattr_static(type(owner), name, None) for name in names]
        for each in (*cells, *named):
            is_helper = type(each) is FunctionType and each.__globals__ is first.__globals__
            if is_helper and each not in found:
                found.append(each)
    return found


def _is_compiled(function: Any) -> bool:
    return hasattr(function, "_torchdynamo_orig_callable")


@functools.cache
def _handing_over(code: CodeType, prefix: str) -> CodeType:
    """Returns the code as it is where that cannot be done. A lambda discards nothing."""
    try:
        # `inspect.getsource` would first resolve the path of every module in the process.
        first = code.co_firstlineno
        text = "".join(inspect.getblock(linecache.getlines(code.co_filename)[first - 1 :]))
        definition = parsed_excerpt(text).body[0]
    except (OSError, SyntaxError, IndexError):
        return code
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        return code
    ast.increment_lineno(definition, first - 1)
    definition.decorator_list = []
    if not _add_hooks(definition, prefix):
        return code
    # The class gives private names their prefix, and the function makes variables free.
    owner = next(iter(code.co_qualname.split(".")[-2:-1]), "")
    shell: Any = ast.parse(
        f"def shell({', '.join(code.co_freevars)}):\n"
        f" class {owner if owner.isidentifier() else '_'}: pass"
    )
    shell.body[0].body[0].body = [definition]
    copy = compile(ast.fix_missing_locations(shell), code.co_filename, "exec", dont_inherit=True)
    for _ in range(3):
        copy = [each for each in copy.co_consts if isinstance(each, CodeType)][-1]
    return copy if (copy.co_name, copy.co_freevars) == (code.co_name, code.co_freevars) else code


def _add_hooks(definition: ast.FunctionDef, prefix: str) -> int:
    statements, count = list[ast.AST](definition.body), 0
    # A helper may be the kernel itself, and what that goes on to use is its own business.
    names = (each for each in ast.walk(definition) if isinstance(each, ast.Name))
    used = {each.id for each in names if prefix and isinstance(each.ctx, ast.Load)}
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            continue
        statements += ast.iter_child_nodes(node)
        match node:
            case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
                name = f"{name}()"
            case ast.Expr(ast.Call() | ast.BinOp() | ast.UnaryOp()):
                name = "result"
            case ast.Assign([ast.Name() | ast.Tuple() as target], ast.Call() | ast.BinOp()):
                name = ast.unparse(target)
            case _:
                continue
        if name.endswith("_()") or not used.isdisjoint(re.findall(r"\w+\b(?!\()", name)):
            continue
        count += 1
        label = ast.Constant(f"{prefix}{name}" + (f" #{count}" if count > 1 else ""))
        node.value = ast.Call(ast.Name(_HOOK, ast.Load()), [label, node.value], [])
    return count
