"""A worker's part: it notes what it imports, and what a preloaded library would miss."""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernelwatch.worker.import_hooks import before_a_variable_is_set
from kernelwatch.worker.libraries import file_of, is_installed
from kernelwatch.worker.messages import Imports, Refusal, WorkerSpec
from kernelwatch.worker.pinning import in_checkout
from kernelwatch.worker.preloading.loads import LOADS, refusal_over


class ImportWatch:
    """A worker makes one before it loads any benchmark."""

    def __init__(self, notes: str, spec: WorkerSpec) -> None:
        suite, self._tree = spec.build.suite, spec.build.tree
        self._notes, self._path = Path(notes), list(sys.path)
        self._ours = {
            "__main__",
            "kernelwatch",
            *sys.stdlib_module_names,
            *spec.build.settings.packages,
            *self._tree.pins,
        }
        self._own_folders = [Path.cwd(), suite.scripts.root, suite.folder, *self._tree.roots]
        self._own_folders += filter(None, [suite.root, self._tree.folder, self._tree.checkout])
        self._script = spec.script
        self._asked: list[str] = []
        self._variables: set[str] = set()
        # Elsewhere, installing a commit may replace the libraries too.
        self._may_teach = bool(self._tree.pins) and spec.rank is None
        sys.meta_path.insert(0, self)
        before_a_variable_is_set(self._note_variable)
        if any("numpy/random" in file for load in LOADS for file in load.files):
            # Each process would have seeded it anew.
            sys.modules["numpy.random"].seed()

    def find_spec(self, name: str, *_: Any) -> None:
        self._asked.append(name)

    def report(self, is_of_a_case: bool) -> None:
        """Call this before each answer. It may end the process."""
        for load in LOADS:
            for name, origin in load.origins.items():
                is_the_commits = name in self._tree.pins or in_checkout(origin or "", self._tree)
                if is_the_commits or self._is_shadowed(name, origin):
                    self._give_up(Refusal(load.package, f"the benchmarks have their own {name}"))
        modules = list(filter(self._is_library, self._asked))
        if self._may_teach and (modules or self._variables):
            origins = {
                (top := name.partition(".")[0]): file_of(sys.modules[top]) for name in modules
            }
            imports = Imports(modules, origins, sorted(self._variables))
            # What one class imports for its cases, a command for another can do without.
            is_always_needed = self._script is not None or not is_of_a_case
            self._note(
                imports=asdict(imports), script=self._script, is_always_needed=is_always_needed
            )
        self._asked, self._variables = [], set()

    def _is_shadowed(self, name: str, origin: str | None) -> bool:
        added = [each for each in sys.path if each not in self._path]
        if not added or importlib.machinery.PathFinder.find_spec(name, added) is None:
            return False
        spec = importlib.machinery.PathFinder.find_spec(name)
        return spec is not None and spec.origin not in (None, origin)

    def _is_library(self, name: str) -> bool:
        package, file = name.partition(".")[0], file_of(sys.modules.get(name))
        if file is None or package in self._ours or package not in sys.modules:
            return False
        return is_installed(file) or not any(map(Path(file).is_relative_to, self._own_folders))

    def _note_variable(self, variable: str, new: str | None) -> None:
        if os.environ.get(variable) != new and not self._is_a_librarys_own_business():
            self._variables.add(variable)
            if refusal := refusal_over(variable):
                self._give_up(refusal)

    def _is_a_librarys_own_business(self) -> bool:
        """A library may set variables on import, and a compiler may say where its cache is."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            name = frame.f_globals.get("__name__", "")
            if name.partition(".")[0] in ("torch", "triton") or frame.f_code.co_name == "<module>":
                return self._is_library(name)
        return False

    def _give_up(self, refusal: Refusal) -> None:
        self._note(refusal=asdict(refusal))
        os._exit(1)

    def _note(self, **note: object) -> None:
        with self._notes.open("ab", buffering=0) as file:
            file.write(json.dumps(note).encode() + b"\n")
