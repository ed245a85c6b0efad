"""Measures and stores single commits, as `asv run` would."""

import time
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.host.locks import results_turn
from kernelwatch.model.build import Environment
from kernelwatch.model.case import Series, all_series
from kernelwatch.model.record import Record
from kernelwatch.project.discovery import discover
from kernelwatch.project.project import Project
from kernelwatch.project.result_files import result_header, result_name, save_machine_and_suite
from kernelwatch.report.terminal import show
from kernelwatch.runner.rules import FixedRounds, UntilMatches
from kernelwatch.store.stored_result import StoredResult
from kernelwatch.tracking.commit_run import CommitRun, Log


class Commits:
    """All commits get the suite as it is when imported against the newest."""

    def __init__(self, project: Project, environment: Environment, newest: str) -> None:
        self.project, self.environment = project, environment
        self.folder = project.results_dir / str(project.machine().machine)
        with project.host.turn(environment):
            self._suite = {each.name: each for each in discover(project, [environment], [newest])}
        self.series = list(all_series(self._suite.values()))

    def path(self, commit: str) -> Path:
        return self.folder / result_name(commit, self.environment)

    def has_own_numbers(self, commit: str) -> bool:
        stored = StoredResult.read(self.path(commit), {}, warn=lambda _: None)
        own = (each for each in self.series if each.metric == "value" and not each.case.is_peer)
        return any(stored.point(each, each.benchmark.version).status == "ok" for each in own)

    def save_suite(self) -> None:
        with results_turn(self.project.results_dir, show):
            save_machine_and_suite(self.project, self._suite.values())

    def measure(
        self, commit: str, series: Sequence[Series], neighbour: tuple[str, bool] | None = None
    ) -> list[Record]:
        """`neighbour` is a commit whose result lets cases stop early, and whether it is older."""
        project = self.project
        # Each commit has a turn of its own, so that a gate need not wait for the whole backlog.
        with results_turn(project.results_dir, show), project.host.turn(self.environment):
            show(f"Measuring {project.repo.get_decorated_hash(commit, 8)}")
            started = time.monotonic()
            build = project.build(commit, self.environment)
            header = result_header(project, build, time.monotonic() - started)
            run = CommitRun(project.host, build, self._suite, series, Log())
            run.save_to(self.path(commit), header)
            rule = FixedRounds()
            if neighbour is not None:
                other, is_older = neighbour
                renames = project.settings.renames
                stored = StoredResult.read(self.path(other), self._suite, lambda _: None, renames)
                rule = UntilMatches(stored, is_older, run.selected)
            run.measure(rule)
            run.finish()
            run.show()
        return list(run.records().values())
