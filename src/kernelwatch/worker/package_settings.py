"""Notices when a case leaves a setting of the measured packages changed, such as `toy.FAST`."""

import ast
import enum
import inspect
import sys
import traceback
from collections.abc import Collection, Iterator
from typing import Any

from kernelwatch.worker.import_hooks import after_each_import

_WORDS = bool, str, enum.Enum
_MOST_ENTRIES = 256

_Settings = dict[tuple[str, object], object]  # by a global's name, and the key of an entry in it


class PackageSettings:
    """They are its modules' globals, and the flags and words within its own objects and dicts."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self._known: dict[str, _Settings | None] = {}
        after_each_import(self._is_measured, self._note)

    def have_changed(self) -> bool:
        """Says whether they have since this was last asked."""
        changed = False
        for name, before in list(self._known.items()):
            now = self._known[name] = self._read(name)
            changed |= any(
                key is not None or not _manages_itself(sys.modules[name], variable)
                for (variable, key), value in (before or {}).items()
                if now.get((variable, key), value) != value
            )
        return changed

    def _is_measured(self, module: object) -> bool:
        return str(module).partition(".")[0] in self._packages

    def _note(self, module: Any) -> None:
        """Until the outermost import ends, the modules may still set each other up."""
        self._known[module.__name__] = None
        frames = (f for f, _ in traceback.walk_stack(None) if f.f_code.co_name == "<module>")
        if not any(self._is_measured(each.f_globals.get("__name__")) for each in frames):
            self._known |= {k: self._read(k) for k, v in self._known.items() if v is None}

    def _read(self, module: str) -> _Settings:
        found: _Settings = {}
        for name, value, words in _globals_of(module, self._packages):
            # Holding on to a value would keep a tensor alive.
            found[name, None] = value if type(value) in (str, int) else id(value)
            for key, word in words:
                found[name, key] = word
        return found


def _globals_of(
    module: str, packages: Collection[str]
) -> Iterator[tuple[str, object, list[tuple[str, object]]]]:
    """Yields each with the words within it. A class has those only where it is defined."""
    for name, value in list(_attributes(sys.modules.get(module)).items()):
        if name.startswith("__"):
            continue
        if (kind := type(value)) is dict:
            is_read = len(value) <= _MOST_ENTRIES
        elif issubclass(kind, type):
            is_read = _attributes(value).get("__module__") == module
        else:
            is_read = str(kind.__module__).partition(".")[0] in packages
        entries = list(_entries(value).items()) if is_read else []
        yield name, value, list(filter(_is_a_word, entries))


def _is_a_word(entry: tuple[object, object]) -> bool:
    key, value = entry
    return issubclass(type(value), _WORDS) and type(key) is str and not key.startswith("_")


def _entries(value: object) -> Any:
    return value if type(value) is dict else _attributes(value)


def _attributes(value: object) -> Any:
    """A lazy module or a proxy must not be asked."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _manages_itself(module: Any, name: str) -> bool:
    """A counter or a lazy value changes in every process, and says nothing about the case."""
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return False
    writers = [
        function
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        if any(isinstance(each, ast.Global) and name in each.names for each in function.body)
    ]
    if len(writers) != 1:
        return False
    parameters = {each.arg for each in ast.walk(writers[0].args) if isinstance(each, ast.arg)}
    looks_first = False
    for node in ast.walk(writers[0]):
        match node:
            case ast.Assign([ast.Name(target)], value) if target == name:
                if parameters & _names_in(value):
                    return False
            case ast.If(part) | ast.AugAssign(part):
                looks_first |= name in _names_in(part)
    return looks_first


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
