"""An asv project as `catch-up` needs it: where results lie, and the commands that make them."""

import sys
from collections.abc import Iterable
from pathlib import Path

from asv.results import get_filename

from kernelwatch.plugin.machine import machine_name
from kernelwatch.plugin.project.branches import known_branches
from kernelwatch.plugin.project.project import Project


class RunnerProject(Project):
    def __init__(self, config: Path | None, environment: str | None) -> None:
        config = config and config.absolute()
        super().__init__(config, environment, "catch-up")
        self._options = [f"--config={config}"] if config else []
        self._options += [f"--environment={environment}"] if environment else []
        self.results_dir = Path(self._context.conf.results_dir)
        self.machine = machine_name(self._context)
        self.environment = str(self._environments[0].name)

    def branches(self) -> list[str]:
        return known_branches(self._context.conf)

    def result_path(self, commit: str) -> Path:
        return self.results_dir / str(get_filename(self.machine, commit, self.environment))

    def run_command(self, commit: str, patterns: Iterable[str] = ()) -> list[str]:
        return [sys.executable, "-m", "asv", "run", f"{commit}^!", *self._selecting(patterns)]

    def discover_command(self, commit: str) -> list[str]:
        """Writes benchmarks.json and machine.json, and measures nothing."""
        return self.run_command(commit, ["just-discover"])

    def gate_command(self, base: str, head: str, patterns: Iterable[str]) -> list[str]:
        return [sys.executable, "-m", "kernelwatch", "gate", base, head, *self._selecting(patterns)]

    def _selecting(self, patterns: Iterable[str]) -> list[str]:
        return [*self._options, *(f"--bench={pattern}" for pattern in patterns)]
