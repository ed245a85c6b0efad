"""Follows the names in a file through the repository's own modules. Nothing is run."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.model.source import parsed

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
# The rest of a measured package is kernels, whose autotuners also call timers.
_ABOUT_TIMING = re.compile(r"(?i)bench|testing|(?<![a-z])(tim(e|ing)|perf|profil|measur|clock)")
# Aliases that lead to each other would make a name longer for ever.
_MOST_DOTS = 12


class Module:
    def __init__(self, path: Path) -> None:
        self.path, self.tree = path, parsed(path)
        self.aliases: dict[str, list[str]] = {}  # what a name may stand for; "*" has the modules
        self.definitions: dict[str, list[ast.AST]] = {}
        self.program: list[ast.AST] = []  # what running the file evaluates
        for node in _statements(self.tree):
            for name, target in imports_of(node):
                self.aliases.setdefault(name, []).append(target)
        self._read(self.tree)
        self.has_main = any(
            "__name__" in names_in(n) for n in self.program if isinstance(n, ast.Compare)
        )

    def _read(self, node: ast.AST) -> None:
        if isinstance(node, _DEFINITIONS):
            self.definitions.setdefault(node.name, []).append(node)
            self.program += node.decorator_list
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.definitions.setdefault(dotted(target), []).append(node.value)
            if any(isinstance(each, ast.Call) for each in ast.walk(node)):
                self.program.append(node.value)
        elif isinstance(node, ast.expr):
            self.program.append(node)
        else:
            for child in ast.iter_child_nodes(node):
                self._read(child)


Code = tuple[Module, ast.AST]


@dataclass
class Reach:
    """All that some code may lead to."""

    code: dict[Code, None] = field(default_factory=dict)  # the nearest first
    names: set[str] = field(default_factory=set)  # each also as its module calls it

    def calls(self, name: str) -> Iterator[ast.Call]:
        """Yields the calls of functions and methods that have this last name."""
        found = (call for _, node in self.code for call in calls_in(node))
        return (call for call in found if dotted(call.func).rpartition(".")[2] == name)


class Modules:
    def __init__(self, root: Path, files: Iterable[Path], packages: Sequence[Path]) -> None:
        self._root, self._files, self._packages = root, set(files), packages
        homes = (each for each in packages if each / "__init__.py" in self._files)
        self._homes = tuple(f"{each}/" for each in homes)
        self._names = {part.removesuffix(".py") for path in self._files for part in path.parts}
        self._found = functools.cache(self._find)
        self.at = functools.cache(Module)
        self._meanings = functools.cache(self._meanings_of)

    def reach(self, start: Iterable[Code]) -> Reach:
        reach, seen = Reach(), set[tuple[Module, str]]()
        queue: list[tuple[Module, ast.AST | str]] = list(start)
        for module, item in queue:
            if isinstance(item, ast.AST):
                if (module, item) not in reach.code:
                    reach.code[module, item] = None
                    queue += ((module, name) for name in names_in(item))
            elif (module, item) not in seen and item.count(".") < _MOST_DOTS:
                seen.add((module, item))
                names, further = self._meanings(module, item)
                reach.names.update(names)
                queue += further
        return reach

    def imported_by(self, module: Module) -> set[Path]:
        targets = (target for each in module.aliases.values() for target in each)
        return {found[0] for each in targets if (found := self._found(module.path.parent, each))}

    def has_name(self, name: str) -> bool:
        """Says whether any Python file, or a folder above one, is called so."""
        return name in self._names

    def is_measured(self, path: Path) -> bool:
        return str(path).startswith(self._homes)

    def _find(self, start: Path, name: str) -> tuple[Path, str] | None:
        """Returns the file that an import from this folder leads to, and the rest of the name."""
        parts, above = (
            name.lstrip(".").split("."),
            [start, *(each for each in start.parents if each.is_relative_to(self._root))],
        )
        if level := len(name) - len(name.lstrip(".")):
            folders = above[level - 1 : level]
        elif self.has_name(parts[0]):
            # Scripts often put a folder above them on the path.
            folders = [each for each in above if not self.is_measured(each / "__init__.py")]
            folders += dict.fromkeys(each.parent for each in self._packages)
        else:
            return None
        for folder in folders:
            for count in range(len(parts), -1 if level else 0, -1):
                place = folder.joinpath(*parts[:count])
                for path in (place / "__init__.py", Path(f"{place}.py")):
                    if path in self._files:
                        return path, ".".join(parts[count:])
        return None

    def _meanings_of(
        self, module: Module, name: str
    ) -> tuple[list[str], list[tuple[Module, ast.AST | str]]]:
        head, dot, rest = name.partition(".")
        further: list[tuple[Module, ast.AST | str]] = [
            (module, f"{alias}{dot}{rest}" if (alias := dotted(node)) else node)
            for node in module.definitions.get(head, ())
        ]
        targets = [f"{each}{dot}{rest}" for each in module.aliases.get(head, ())]
        if not (targets or further):
            targets = [f"{each}{name}" for each in module.aliases.get("*", ())]
        for target in targets:
            if (found := self._found(module.path.parent, target)) and found[1]:
                within = f"{found[0].relative_to(self._root)} {found[1]}"
                if not self.is_measured(found[0]) or _ABOUT_TIMING.search(within):
                    further.append((self.at(found[0]), found[1]))
        return [name, *targets], further


def imports_of(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yields each name that the statement binds, with the dotted name that it stands for."""
    if isinstance(node, ast.Import):
        for each in node.names:
            top = each.name.partition(".")[0]
            yield (each.asname, each.name) if each.asname else (top, top)
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (f"{node.module}." if node.module else "")
        for each in node.names:
            yield each.asname or each.name, module + each.name.strip("*")


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def dotted(node: ast.AST) -> str:
    """An attribute of anything but a name starts with a dot, and other code has no name."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


@functools.cache
def names_in(code: ast.AST) -> list[str]:
    nodes = list(ast.walk(code))
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    return list(dict.fromkeys(filter(None, (dotted(n) for n in nodes if n not in inner))))


@functools.cache
def calls_in(code: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(code) if isinstance(node, ast.Call)]
