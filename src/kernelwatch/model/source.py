"""What a Python file says, without running it."""

import ast
import warnings
from collections.abc import Iterable
from pathlib import Path


def parsed(path: Path) -> ast.Module:
    """A file that cannot be read counts as empty. Whoever imports it will report it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def imported_packages(paths: Iterable[Path]) -> set[str]:
    modules = []
    for node in (node for path in paths for node in ast.walk(parsed(path))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}
