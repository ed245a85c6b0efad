"""Finds a repository's benchmark files, and says of each how to track it or what is in the way."""

import ast
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from kernelwatch.adopt.arguments import needed_arguments
from kernelwatch.adopt.reach import Code, Module, Modules, Reach, calls_in, dotted
from kernelwatch.adopt.repository import Repository
from kernelwatch.adopt.timers import first_clock, has_clock, has_known_timer, is_own_timer
from kernelwatch.config.file import read_config

PYTEST = "-m", "pytest"
_BENCHMARK_PATH = re.compile(r"(?i)bench|(?<![a-z])perf(ormance)?(?![a-z])")
TEST_FILE = re.compile(r"test_.*|.*_test\.py")
_MENTION = re.compile(
    rb"do_bench|bench_gpu_time|benchmarker|(utils|profiler)\W+(import )?benchmark"
    rb"|def test\w*\([^)]*\bbenchmark\b"
)
_PROCESSES = re.compile(
    r".*\.(init_process_group|init_distributed_environment|init_device_mesh)|mpi4py\..*|ray\.init"
    r"|(torch\.)?multiprocessing\.(spawn|Process|Pool|get_context)|.*\.ProcessPoolExecutor"
)


class Obstacle(Enum):
    """Each is the reason, with the smallest edit that would remove it."""

    ARGUMENTS = 'it needs arguments. Fill in the capitals, and add it to "kernelwatch.scripts"'
    TEST = 'it lies among ordinary tests. Add it to "kernelwatch.scripts"'
    UNUSED = 'nothing calls its timing code. Call that under `if __name__ == "__main__":`'
    BY_HAND = "it reads a clock itself. Hand the timed lines to triton.testing.do_bench"
    PROCESSES = "it sets up several processes. Time the call in a class with a `world_size`"
    BROKEN = "this Python cannot parse it. Mend it, or use a newer Python"
    NO_TIMER = "it times nothing itself. If it should, hand a call to triton.testing.do_bench"


@dataclass(frozen=True, eq=False)
class Finding:
    module: Module
    name: str  # relative to asv.conf.json
    reach: Reach
    arguments: tuple[str, ...]  # the interpreter's
    timers: tuple[str, ...]  # those of the project's own that it uses
    has_timer: bool
    obstacle: Obstacle | None = None
    detail: str = ""

    @property
    def is_pytest(self) -> bool:
        return self.arguments[:2] == PYTEST


class Census:
    def __init__(
        self, repository: Repository, config: Path | None, packages: Sequence[Path]
    ) -> None:
        self._root, self.home = repository.root, config.parent if config else repository.root
        files, self._classes = repository.python_files(self._root), set[Path]()
        if config:
            suite = self.home / read_config(config)[1].get("benchmark_dir", "benchmarks")
            if (suite / "__init__.py").exists():
                self._classes = set(repository.python_files(suite.resolve()))
        self.modules = modules = Modules(self._root, files, packages)
        found = [self._examined(modules.at(path)) for path in sorted(filter(self._may_time, files))]
        helpers = {path for each in found for path in modules.imported_by(each.module)}
        helpers |= {m.path for each in found for m, _ in each.reach.code if m is not each.module}
        self.findings = [each for each in found if self._is_a_benchmark(each, helpers)]
        self.trackable = [each for each in self.findings if each.obstacle is None]

    def _may_time(self, path: Path) -> bool:
        name = str(path).removeprefix(str(self._root))
        if "/." in name or path.name in ("__init__.py", "conftest.py", "setup.py"):
            return False
        if b"perf_report" in (text := path.read_bytes()):
            return True
        is_likely = _BENCHMARK_PATH.search(name) or (b"bench" in text and _MENTION.search(text))
        return bool(is_likely) and path not in self._classes

    def _is_meant(self, path: Path) -> bool:
        """A test among others may be one of the project's timing code."""
        name = re.sub(r"\btests?/test_[^/]*$", "", str(path.relative_to(self._root)))
        return bool(_BENCHMARK_PATH.search(name))

    def _is_a_benchmark(self, finding: Finding, helpers: set[Path]) -> bool:
        module = finding.module
        if not module.has_main and self.modules.is_measured(module.path):
            return "triton.testing.perf_report" in finding.reach.names and finding.has_timer
        is_other = finding.is_pytest or (module.path in helpers and not module.has_main)
        return finding.has_timer or (self._is_meant(module.path) and not is_other)

    def _examined(self, module: Module) -> Finding:
        name, tests = os.path.relpath(module.path, self.home), list(self._as_tests(module))
        reach = self.modules.reach(self._as_script(module))
        has_fixture = any(_uses_the_fixture(node) for _, node in tests)
        is_for_pytest = TEST_FILE.fullmatch(module.path.name) or "pytest" in module.aliases
        is_a_script = module.has_main and (has_known_timer(reach.names) or has_clock(reach.names))
        arguments: tuple[str, ...] = (name,)
        if has_fixture or (tests and is_for_pytest and not is_a_script):
            reach, arguments = self.modules.reach(tests), (*PYTEST, name)
        elif any(isinstance(each, ast.ImportFrom) and each.level for each in module.tree.body):
            arguments = "-m", _module_name(name)
        timers = tuple(
            f"{_module_name(str(owner.path.relative_to(self._root)))}.{getattr(node, 'name', '')}"
            for owner, node in reach.code
            if is_own_timer(self.modules, owner, node)
        )
        has_timer = has_fixture or bool(timers) or has_known_timer(reach.names)
        found = Finding(module, name, reach, arguments, timers, has_timer)
        obstacle, detail = self._obstacle(found)
        is_a_test = found.is_pytest or TEST_FILE.fullmatch(module.path.name)
        if obstacle is None and is_a_test and not (has_fixture or self._is_meant(module.path)):
            obstacle, detail = Obstacle.TEST, json.dumps(arguments)
        return replace(found, obstacle=obstacle, detail=detail)

    def _obstacle(self, found: Finding) -> tuple[Obstacle | None, str]:
        module, reach = found.module, found.reach
        if not found.has_timer and not has_clock(reach.names):
            if not module.tree.body and re.search(rb"(?m)^[^#\s]", module.path.read_bytes()):
                return Obstacle.BROKEN, ""
            names = self.modules.reach([(module, module.tree)]).names
            can_time = has_known_timer(names) or has_clock(names)
            return Obstacle.UNUSED if can_time else Obstacle.NO_TIMER, ""
        if found.has_timer and not found.is_pytest and (needed := needed_arguments(module, reach)):
            return Obstacle.ARGUMENTS, json.dumps([*found.arguments, *needed])
        if any(map(_PROCESSES.fullmatch, reach.names)):
            return Obstacle.PROCESSES, ""
        if not found.has_timer:
            return Obstacle.BY_HAND, first_clock(module, reach)
        return None, ""

    def _as_script(self, module: Module) -> Iterator[Code]:
        yield from ((module, node) for node in module.program)
        # A plot counts even if the script never runs it.
        for node in (node for nodes in module.definitions.values() for node in nodes):
            decorators = [(module, each) for each in getattr(node, "decorator_list", ())]
            if "triton.testing.perf_report" in self.modules.reach(decorators).names:
                yield module, node

    def _as_tests(self, module: Module) -> Iterator[Code]:
        """Yields the tests, and the fixtures that they take."""
        shared = (folder / "conftest.py" for folder in module.path.parents)
        owners = [module, *(self.modules.at(path) for path in shared if path.is_file())]
        for node in module.tree.body:
            if getattr(node, "name", "").startswith(("test", "Test")):
                yield module, node
                for owner, name in itertools.product(owners, _parameters(node)):
                    yield from ((owner, each) for each in owner.definitions.get(name, ()))


def _module_name(file: str) -> str:
    """It starts after the last folder that could not be imported."""
    found = re.search(r"(?<![^/])\w+(/\w+)*(?=\.py$)", file.replace("/__init__", ""))
    return found[0].removeprefix("src/").replace("/", ".") if found else "__main__"


def _uses_the_fixture(test: ast.AST) -> bool:
    called = {dotted(each.func).removesuffix(".pedantic") for each in calls_in(test)}
    return "benchmark" in called and "benchmark" in _parameters(test)


def _parameters(definition: ast.AST) -> list[str]:
    return [node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)]
