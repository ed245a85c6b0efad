"""A suite of benchmarks: where its files are and, once it has been imported, what they hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelwatch.model.case import Benchmark, Case, Series, all_series
from kernelwatch.model.sample import NoAnswer
from kernelwatch.model.scripts import Scripts


@dataclass(frozen=True, eq=False)
class Suite:
    folder: Path = Path()  # of the benchmark classes
    scripts: Scripts = field(default_factory=lambda: Scripts(Path()))
    is_exported: bool = False  # from a commit, as opposed to lying in the checkout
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
