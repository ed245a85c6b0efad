"""Puts the history's suspected steps before the gate, each of them once."""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.ci.catch_up.child import Commands, run_until
from kernelwatch.config.settings import Settings
from kernelwatch.errors import UsageError
from kernelwatch.judge.changes import find_changes
from kernelwatch.judge.steps.detector import FEWEST_RESULTS
from kernelwatch.model.case import Series
from kernelwatch.store.history import read_histories
from kernelwatch.store.rechecks import Recheck, add_rechecks, read_rechecks


class Rechecker:
    def __init__(
        self, folder: Path, environment: str, suite: Sequence[Series], commands: Commands
    ) -> None:
        """`folder` holds this machine's results."""
        self._folder, self._environment = folder, environment
        self._suite, self._commands = suite, commands

    def suspects(
        self, newest_first: Sequence[str], settings: Settings
    ) -> dict[tuple[str, str], list[Series]]:
        """The series that are yet to be judged, by the commits around their step. Newest first."""
        ours = {series for series in self._suite if series.can_regress}
        positions = {commit: at for at, commit in enumerate(reversed(newest_first))}
        judged = {
            (each.benchmark, each.params, each.before, each.after)
            for each in read_rechecks(self._folder)
            if each.environment == self._environment
        }
        steps = defaultdict(list)
        for history in read_histories(self._folder, lambda _: None, settings.renames):
            if history.environment != self._environment:
                continue
            for change in reversed(find_changes(history.reordered(positions), settings)):
                commits = change.before.commit, change.after.commit
                # A short series is about to get its older results, which may settle the step.
                is_long = len(change.track.measured) >= FEWEST_RESULTS
                is_open = (
                    is_long
                    and change.kind == "step"
                    and not (change.step.confirmed or change.excuse)
                )
                if (
                    is_open
                    and change.series in ours
                    and (*change.series.key, *commits) not in judged
                ):
                    steps[commits].append(change.series)
        return steps

    def judge(
        self, before: str, after: str, suspects: Sequence[Series], deadline: float
    ) -> list[Recheck]:
        """Empty if the deadline came first. Raises UsageError if the gate could not measure."""
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "gate.json")
            command = self._commands.gate(before, after, suspects)
            if run_until([*command, f"--json={report}"], deadline) is None:
                return []
            if not (report.exists() and report.stat().st_size):
                raise UsageError("the gate crashed")
            outcome = json.loads(report.read_bytes())
        cases = {(case["benchmark"], tuple(case["params"])): case for case in outcome["cases"]}
        rechecks = [
            Recheck(
                self._environment,
                *series.key,
                before,
                after,
                case["verdict"],
                case["ratio"],
                case["interval"],
                time.time(),
            )
            for series in suspects
            if (case := cases.get(series.key))
        ]
        if not rechecks:
            raise UsageError(outcome["summary"])
        add_rechecks(self._folder, rechecks)
        return rechecks

    def measure_again(self, refuted: Sequence[Recheck], deadline: float) -> bool:
        """Replaces the outliers that looked like a step, if it can. The evidence keeps them."""
        keys = {(each.benchmark, each.params) for each in refuted}
        cases = {series.case for series in self._suite if series.key in keys}
        selected = (series for series in self._suite if series.case in cases)
        return run_until(self._commands.run(refuted[0].after, selected), deadline) == 0
