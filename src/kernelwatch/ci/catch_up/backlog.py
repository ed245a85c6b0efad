"""Measures the commits that have no result on this machine, newest first, while time lasts."""

import math
import time
from pathlib import Path

from kernelwatch.ci.catch_up.commits import Commits
from kernelwatch.ci.catch_up.deadline import OutOfTime, until
from kernelwatch.ci.catch_up.rechecks import questions, recheck
from kernelwatch.ci.catch_up.summary import Summary
from kernelwatch.doctor import peers
from kernelwatch.errors import UsageError
from kernelwatch.git.command import GitError
from kernelwatch.git.history import newest_first, read_branch, rewritten
from kernelwatch.model.build import Environment
from kernelwatch.model.case import case_name, cases_of
from kernelwatch.model.units import listed
from kernelwatch.project.project import Project
from kernelwatch.report.run import retries
from kernelwatch.report.terminal import show
from kernelwatch.store.locations import Locations
from kernelwatch.store.stored_result import finished_commit
from kernelwatch.tracking.overlaps import missing_overlaps

# Steps get their turn after this share of the time, however long the backlog is.
_SHARE_BEFORE_RECHECKS = 0.75


class CatchUp:
    def __init__(
        self, project: Project, environment: Environment, strict: bool, summary: Summary
    ) -> None:
        self._project, self._environment = project, environment
        self._strict, self._shard, self._summary = strict, summary.shard, summary
        self._deepen()
        self._tips = list(map(project.commit, project.branches()))
        self._history = newest_first(project.git, self._tips)
        self._own = list(filter(self._shard.measures, self._history))
        self._commits = Commits(project, environment, self._history[0])
        self._cases = cases_of(self._commits.series)
        self._pending: list[str] = []
        self._last_seconds = 0.0

    def run(self, started: float, seconds: float) -> None:
        """Fills the summary as it goes, so that an error keeps what came before it."""
        if not self._cases:
            raise UsageError(f"there is no benchmark in {self._project.conf.benchmark_dir}")
        if self._strict:
            self._require_gpu_and_peers()
        self._commits.save_suite()
        self._find_pending()
        if self._pending:
            # Whatever the budget, so that every run makes progress.
            self._measure_next(math.inf)
        deadline = started + seconds
        self._measure_until(started + _SHARE_BEFORE_RECHECKS * seconds, deadline)
        self._fill_overlaps(deadline)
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
        stored = {path: finished_commit(path) for path in self._commits.folder.glob("*.json")}
        self._summary.rewritten = rewritten(self._project.git, filter(None, stored.values()))
        self._pending = [
            commit
            for commit in self._own
            if stored.get(self._commits.path(commit)) is None
            # Or else a runner that can measure nothing would pass from its second run on.
            or (commit == self._own[0] and not self._commits.has_own_numbers(commit))
        ]
        self._summary.left = len(self._pending)
        shard = f", shard {self._shard}" if self._shard.count > 1 else ""
        work = f"{len(self._pending)} of {len(self._own)} commits to do"
        show(f"{self._commits.folder.name}{shard}: {work}")

    def _measure_until(self, planned_end: float, deadline: float) -> None:
        while self._pending and time.monotonic() + self._last_seconds < planned_end:
            self._measure_next(deadline)

    def _measure_next(self, deadline: float) -> None:
        commit, summary, host = self._pending.pop(0), self._summary, self._project.host
        try:
            with until(deadline):
                if self._strict:
                    # In turn, since another run of kernelwatch is no reason to give up.
                    with host.turn(self._environment):
                        host.require_idle_gpu(self._environment)
                started = time.monotonic()
                records = self._commits.measure(commit, self._commits.series, self._nearest(commit))
        except OutOfTime:
            summary.notes.append(f"Time ran out in {commit[:8]}; the next run goes on there")
            return
        self._last_seconds = time.monotonic() - started
        failed, skipped = ([r for r in records if r.status == s] for s in ("failed", "skipped"))
        summary.measured.append(commit)
        summary.left -= 1
        summary.failures += [(commit, case_name(*each.key), str(each.reason)) for each in failed]
        summary.notes += [f"{commit[:8]} {line}" for line in retries(records)]
        if commit == self._own[0] and not (failed or self._commits.has_own_numbers(commit)):
            reasons = sorted({str(record.reason) for record in skipped})
            why = "; ".join(reasons[:3]) or "the suite has only peers"
            raise UsageError(f"no case of ours can be measured at {commit[:8]}: {why}")
        if self._strict and (absent := next(filter(peers.is_not_installed, skipped), None)):
            raise UsageError(f"a peer is missing: {absent.reason}")

    def _fill_overlaps(self, deadline: float) -> None:
        commits, notes = self._commits, self._summary.notes
        paths = {commit: commits.path(commit) for commit in self._history}
        suite = dict.fromkeys(case.benchmark for case in self._cases)
        missing = missing_overlaps(paths, suite, self._project.settings.renames)
        for commit in filter(self._shard.measures, missing):
            series = [each for each in commits.series if each.case.benchmark in missing[commit]]
            work = f"the present version of {listed(each.name for each in missing[commit])}"
            try:
                with until(deadline):
                    commits.measure(commit, series)
                notes.append(f"{commit[:8]} was measured again, with {work}")
            except OutOfTime:
                notes.append(f"{commit[:8]} is left for the next run to measure with {work}")

    def _nearest(self, commit: str) -> tuple[str, bool] | None:
        """Finds the nearest commit with a result, and says whether it is the older of the two."""
        at = self._history.index(commit)
        for other in sorted(range(len(self._history)), key=lambda i: (abs(i - at), i < at))[1:]:
            path = self._commits.path(self._history[other])
            if path.exists() and finished_commit(path):
                return self._history[other], other > at
        return None

    def _recheck(self, deadline: float) -> None:
        project, commits = self._project, self._commits
        branches = filter(None, (read_branch(project.git, tip) for tip in self._tips))
        places = Locations.of(vars(project.conf), Path())
        found = questions(commits.folder, self._environment.name, commits.series, places, branches)
        for question in found:
            try:
                with until(deadline):
                    recheck(question, commits, self._summary)
            except OutOfTime:
                self._summary.notes.append(f"{question} is left for the next run")
            except UsageError as error:
                self._summary.notes.append(f"{question} could not be judged: {error}")

    def _require_gpu_and_peers(self) -> None:
        """This comes before any commit, since a result without its controls would count as done."""
        project, host = self._project, self._project.host
        missing = [] if host.system(self._environment).gpu else ["torch finds no GPU"]
        build = project.build(self._history[0], self._environment)
        with host.turn(self._environment):
            tried = peers.try_peers(host, build, self._cases).values()
        missing += sorted({str(r.reason) for r in tried if peers.is_not_installed(r)})
        if missing:
            raise UsageError(f"{'; '.join(missing)}. `kernelwatch doctor` has the remedies")
