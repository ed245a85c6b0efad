"""What a Python file says, without running it."""

import ast
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# Of Triton, Gluon, Numba, CuTe, Warp, Helion, TileLang, torch, CuPy and PyCUDA.
_KERNEL_DECORATORS = {"jit", "kernel", "rawkernel", "prim_func", "custom_op", "triton_op"}
_KERNEL_MAKERS = {"load_inline", "RawKernel", "RawModule", "ElementwiseKernel", "SourceModule"}


def parsed(path: Path) -> ast.Module:
    """A file that cannot be read counts as empty. Whoever imports it will report it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def parsed_excerpt(text: str) -> ast.Module:
    """It may be indented. Dedenting would fail on a comment or a string at the margin."""
    if not text.startswith((" ", "\t")):
        return ast.parse(text)
    block: Any = ast.increment_lineno(ast.parse(f"if 1:\n{text}"), -1).body[0]
    return ast.Module(block.body, [])


def imported_packages(paths: Iterable[Path]) -> set[str]:
    modules = []
    for node in (node for path in paths for node in ast.walk(parsed(path))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def defines_a_kernel(path: Path) -> bool:
    def last_name(node: ast.AST) -> str:
        return ast.unparse(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]

    for node in ast.walk(parsed(path)):
        if isinstance(node, ast.Call) and last_name(node) in _KERNEL_MAKERS:
            return True
        if not _KERNEL_DECORATORS.isdisjoint(map(last_name, getattr(node, "decorator_list", ()))):
            return True
    return False


def is_same_program(first: bytes | None, second: bytes | None) -> bool:
    """A file that is absent or broken is like no other."""
    try:
        with warnings.catch_warnings(action="ignore"):
            trees = [ast.dump(ast.parse(each)) for each in (first, second) if each is not None]
    except (SyntaxError, ValueError, RecursionError):
        return False
    return len(trees) == 2 and trees[0] == trees[1]
