"""What is measured: a commit's code in an environment, under a suite of benchmarks."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelwatch.model.case import Benchmark, Case, Series, all_series
from kernelwatch.model.sample import Failure, NoAnswer
from kernelwatch.model.scripts import Scripts
from kernelwatch.model.settings import Settings

_IMPORT = re.compile(r"(?m)^[ \t]*(?:from +(\w[\w.]*) +import\b|import +([\w., ]+))")


@dataclass(frozen=True, eq=False)
class Suite:
    """Where its files are and, once it has been imported, what they hold."""

    folder: Path = Path()  # of the benchmark classes
    scripts: Scripts = field(default_factory=lambda: Scripts(Path()))
    root: Path | None = None  # what stands for the repository around it, if that is no checkout
    origin: Path | None = None  # the checkout that `root` stands for
    identity: object = None  # equal for two suites with the same files and sweeps
    overrides: Mapping[str, Any] = field(default_factory=dict)  # from `--attribute`
    # From each benchmark under its current name to itself under the name that it has here.
    benchmarks: Mapping[Benchmark, Benchmark] = field(default_factory=dict)
    failure: NoAnswer | None = None  # of the import, which leaves the cases unknown

    @property
    def has_classes(self) -> bool:
        """The folder has none if it is missing, or is only where the scripts lie."""
        is_package = (self.folder / "__init__.py").is_file()
        return is_package or (self.folder.is_dir() and not self.scripts.lie_in(self.folder))

    @cached_property
    def series(self) -> dict[Series, None]:
        return dict.fromkeys(all_series(self.benchmarks))

    def lacks(self, case: Case) -> bool:
        return self.failure is None and Series(case, case.benchmark) not in self.series

    def own_case(self, case: Case) -> Case:
        """Returns the case as this suite names and describes it."""
        return Case(self.benchmarks.get(case.benchmark, case.benchmark), case.params)

    def own_series(self, series: Series) -> Series:
        stored_as = self.benchmarks.get(series.benchmark, series.benchmark)
        return Series(self.own_case(series.case), stored_as)


@dataclass(frozen=True, eq=False)
class Environment:
    """An interpreter with its variables. The default is this process's own."""

    name: str = ""
    python: str = sys.executable
    environ: Mapping[str, str] = field(default_factory=os.environ.copy)


@dataclass(frozen=True)
class Tree:
    """A commit's files, as they were built for one environment."""

    pins: Mapping[str, str] = field(default_factory=dict)  # top-level package -> its only folder
    environ: Mapping[str, str] = field(default_factory=dict)  # such as ASV_COMMIT
    folder: Path | None = None  # all of the commit. None: the environment is measured as it is
    roots: tuple[Path, ...] = ()  # where the packages lie, and their siblings with them
    checkout: Path | None = None  # the user's own, which `folder` stands in for
    ignored: frozenset[str] = frozenset()  # the paths in the checkout that belong to no commit
    identity: str = ""  # equal for equal files that were built and are run in one way
    failure: Failure | None = None  # of the build, which is then every case's result

    @cached_property
    def libraries(self) -> frozenset[str]:
        """Names what its packages import, apart from themselves and the standard library."""
        # `imported_packages` would parse every file, which takes seconds in a large package.
        places = [Path(folder, name) for name, folder in self.pins.items()]
        files = (f for each in places for f in (*each.rglob("*.py"), each.with_suffix(".py")))
        texts = (file.read_text("latin-1") for file in files if file.is_file())
        lists = (first or many for text in texts for first, many in _IMPORT.findall(text))
        names = {name for each in lists for name in re.findall(r"(?:^|,)\s*(\w+)", each)}
        return frozenset(names - self.pins.keys() - sys.stdlib_module_names)


@dataclass(frozen=True, eq=False)
class Build:
    """One side of a comparison, or one commit of a history.

    An environment of asv's own types holds one commit at a time. There, a build is good until the
    next one is made.
    """

    commit: str | None = None  # None: the working tree
    tree: Tree = field(default_factory=Tree)
    environment: Environment = field(default_factory=Environment)
    suite: Suite = field(default_factory=Suite)
    settings: Settings = field(default_factory=Settings)
