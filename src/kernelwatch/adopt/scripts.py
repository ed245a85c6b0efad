"""Finds a repository's `triton.testing.perf_report` scripts. They are read, and never run."""

import ast
import glob
import json
import os
from pathlib import Path

from kernelwatch.adopt.repository import Repository
from kernelwatch.model.grouping import grouped
from kernelwatch.model.scripts import MARK, Scripts
from kernelwatch.model.source import parsed
from kernelwatch.model.units import counted, listed


def script_patterns(repository: Repository, home: Path) -> list[str]:
    """The patterns start at `home`. A wildcard, where one fits, also takes in scripts to come."""
    patterns = []
    for folder, names in grouped(_scripts(repository, home), lambda n: Path(n).parent).items():
        wildcard = str(Path(glob.escape(str(folder)), "*.py"))
        patterns += [wildcard] if Scripts(home, (wildcard,)).files() == names else names
    return patterns


def script_advice(repository: Repository, tracked: Scripts) -> list[str]:
    lines = []
    if files := tracked.files():
        lines.append(f"Tracking {counted(len(files), 'perf_report script')}: {listed(files)}.")
    if others := [name for name in _scripts(repository, tracked.root) if name not in files]:
        lines.append(f'To track more scripts, add to "kernelwatch.scripts": {json.dumps(others)}')
    return lines


def _scripts(repository: Repository, home: Path) -> list[str]:
    files = filter(_has_a_plot, repository.python_files(repository.root))
    return sorted(os.path.relpath(path, home) for path in files)


def _has_a_plot(path: Path) -> bool:
    """A mention in a comment or a string does not count, nor does a file that only pytest runs."""
    if path.name.startswith("test_") or MARK not in path.read_bytes():
        return False
    called = (node.func for node in ast.walk(parsed(path)) if isinstance(node, ast.Call))
    return any(ast.unparse(each).rpartition(".")[2] == MARK.decode() for each in called)
