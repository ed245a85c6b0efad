"""Measures the commits that have no result on this machine, newest first, while time lasts."""

import math
import time
from pathlib import Path

from kernelwatch.ci.catch_up.child import Commands, run_until
from kernelwatch.ci.catch_up.rechecks import Rechecker
from kernelwatch.ci.catch_up.shard import Shard
from kernelwatch.ci.catch_up.standing import Standing, measured_commit, read_standing
from kernelwatch.ci.catch_up.summary import Summary
from kernelwatch.doctor import peers
from kernelwatch.errors import UsageError
from kernelwatch.git.command import GitError
from kernelwatch.git.history import newest_first, read_branch, rewritten
from kernelwatch.model.case import all_series, cases_of
from kernelwatch.model.subject import Environment, Subject
from kernelwatch.plugin.commands.neighbour import NEWER, OLDER
from kernelwatch.project.project import Project, result_name
from kernelwatch.report.terminal import show
from kernelwatch.store.locations import Locations

# Steps get their turn after this share of the time, however long the backlog is.
_SHARE_BEFORE_RECHECKS = 0.75
_ASV_CASES_FAILED = 2


class CatchUp:
    def __init__(
        self,
        project: Project,
        environment: Environment,
        commands: Commands,
        strict: bool,
        shard: Shard,
        summary: Summary,
    ) -> None:
        self._project, self._environment, self._commands = project, environment, commands
        self._strict, self._shard, self._summary = strict, shard, summary
        self._deepen()
        self._tips = list(map(project.commit, project.branches()))
        self._history = newest_first(project.git, self._tips)
        self._newest = self._history[0]
        self._own = list(filter(shard.measures, self._history))
        self._suite = list(all_series(project.discover([environment], [self._newest])))
        self._cases = cases_of(self._suite)
        self._folder = project.results_dir / str(project.machine().machine)
        self._pending: list[str] = []
        self._last_seconds = 0.0

    def run(self, started: float, seconds: float) -> None:
        """Fills the summary as it goes, so that an error keeps what came before it."""
        if not self._cases:
            raise UsageError(f"there is no benchmark in {self._project.suite}")
        if self._strict:
            self._require_gpu_and_peers()
        self._find_pending()
        if self._pending:
            # Whatever the budget, so that every run makes progress.
            self._measure_next(math.inf)
        elif run_until(self._commands.discover(self._newest)):
            raise UsageError("asv could not list the benchmarks")
        deadline = started + seconds
        self._measure_until(started + _SHARE_BEFORE_RECHECKS * seconds, deadline)
        if self._shard.judges_steps:
            self._recheck(deadline)
        self._measure_until(deadline, deadline)

    def _deepen(self) -> None:
        try:
            if self._project.git.is_shallow():
                self._project.git("fetch", "--quiet", "--unshallow", "origin")
        except GitError as error:
            note = f"The clone stays shallow, so older commits are left out: {error}"
            self._summary.notes.append(note)

    def _find_pending(self) -> None:
        stored = {path: measured_commit(path) for path in self._folder.glob("*.json")}
        self._summary.rewritten = rewritten(self._project.git, filter(None, stored.values()))
        self._pending = [
            commit
            for commit in self._own
            if stored.get(self._path(commit)) is None
            # Or else a runner that can measure nothing would pass from its second run on.
            or (commit == self._own[0] and not self._standing(commit).measured)
        ]
        self._summary.left = len(self._pending)
        place = self._folder.name + f", shard {self._shard}" * (self._shard.count > 1)
        show(f"{place}: {len(self._pending)} of {len(self._own)} commits to do")

    def _measure_until(self, planned_end: float, deadline: float) -> None:
        while self._pending and time.monotonic() + self._last_seconds < planned_end:
            self._measure_next(deadline)

    def _measure_next(self, deadline: float) -> None:
        commit = self._pending.pop(0)
        if self._strict:
            # In turn, since another run of kernelwatch is no reason to give up.
            with self._project.scheduler.turn(self._environment):
                self._project.scheduler.require_idle_gpu(self._environment)
        started = time.monotonic()
        exit_code = run_until(self._commands.run(commit), deadline, **self._neighbour(commit))
        self._last_seconds = time.monotonic() - started
        if exit_code is None:
            self._summary.notes.append(f"Time ran out in {commit[:8]}; the next run goes on there")
            return
        standing = self._standing(commit)
        if exit_code and not (exit_code == _ASV_CASES_FAILED and standing.failures):
            raise UsageError(f"asv run stopped at {commit[:8]} with exit code {exit_code}")
        self._summary.measured.append(commit)
        self._summary.left -= 1
        self._summary.failures += [(commit, *failure) for failure in standing.failures.items()]
        if commit == self._own[0] and not (standing.measured or standing.failures):
            reasons = sorted({str(record.reason) for record in standing.skipped})
            why = "; ".join(reasons[:3]) or "the suite has only peers"
            raise UsageError(f"no case of ours can be measured at {commit[:8]}: {why}")
        if self._strict and (
            absent := next(filter(peers.is_not_installed, standing.skipped), None)
        ):
            raise UsageError(f"a peer is missing: {absent.reason}")

    def _neighbour(self, commit: str) -> dict[str, str]:
        """Tells `asv run` the nearest result. Within a backlog, that is the next newer commit's."""
        at = self._history.index(commit)
        for other in sorted(range(len(self._history)), key=lambda i: (abs(i - at), i < at))[1:]:
            path = self._path(self._history[other])
            if path.exists() and measured_commit(path):
                return {OLDER if other > at else NEWER: str(path.absolute())}
        return {}

    def _recheck(self, deadline: float) -> None:
        rechecker = Rechecker(self._folder, self._environment.name, self._suite, self._commands)
        project, notes = self._project, self._summary.notes
        branches = filter(None, (read_branch(project.git, tip) for tip in self._tips))
        for question in rechecker.questions(Locations.of(vars(project.conf), Path()), branches):
            try:
                has_time = time.monotonic() < deadline
                rechecks = rechecker.judge(question, deadline) if has_time else []
            except UsageError as error:
                notes.append(f"{question} could not be judged. {error}")
                continue
            if not rechecks:
                notes.append(f"{question} is left for the next run")
            self._summary.rechecks += rechecks
            if not rechecker.replace_outliers(question, rechecks, deadline):
                notes.append(f"{question} is an outlier, but replacing it did not succeed")

    def _require_gpu_and_peers(self) -> None:
        """Before any commit is measured: a result without its controls would count as done."""
        scheduler = self._project.scheduler
        missing = [] if scheduler.system(self._environment).gpu else ["torch finds no GPU"]
        run = scheduler.start(Subject(self._newest, self._environment, self._project.suite))
        with scheduler.turn(self._environment):
            tried = peers.try_peers(self._cases, run).values()
        missing += sorted({str(r.reason) for r in tried if peers.is_not_installed(r)})
        if missing:
            raise UsageError(f"{'; '.join(missing)}. `kernelwatch doctor` has the remedies")

    def _standing(self, commit: str) -> Standing:
        return read_standing(self._path(commit), self._cases)

    def _path(self, commit: str) -> Path:
        return self._folder / result_name(commit, self._environment)
