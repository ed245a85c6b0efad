"""Puts the history's suspected steps before the gate, each of them once."""

import contextlib
import json
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from kernelwatch.ci.catch_up.child import run_until
from kernelwatch.errors import UsageError
from kernelwatch.judge.changes import find_changes
from kernelwatch.judge.pair import Series
from kernelwatch.plugin.runner import RunnerProject
from kernelwatch.report.names import case_name
from kernelwatch.store.files import folder_lock, write_atomically
from kernelwatch.store.history import read_histories
from kernelwatch.store.history_evidence import EvidenceLookup

FORMAT = 1


@dataclass(frozen=True)
class Recheck:
    """The gate's verdict on one series across one step: a line of rechecks.jsonl."""

    environment: str
    benchmark: str
    params: tuple[str, ...]
    before: str
    after: str
    verdict: str
    ratio: float | None
    interval: list[float | None] | None
    checked_at: float


class Rechecker:
    def __init__(self, project: RunnerProject, suite: Sequence[Series]) -> None:
        self._project, self._suite = project, suite
        self._path = project.results_dir / project.machine / "rechecks.jsonl"

    def suspects(self, newest_first: Sequence[str]) -> dict[tuple[str, str], list[Series]]:
        """The series that are yet to be judged, by the commits around their step. Newest first."""
        project = self._project
        # A peer's code is the same at both commits, and a rate takes its time's verdict.
        ours = {(s.name, s.params): s for s in self._suite if not (s.is_peer or s.restates_time)}
        ranks = {commit: rank for rank, commit in enumerate(reversed(newest_first))}
        judged = set(self._judged())
        steps = defaultdict(list)
        for history in read_histories(self._path.parent)[0]:
            if history.environment != project.environment:
                continue
            changes = find_changes(history.reordered(ranks), EvidenceLookup().hardware_changed)
            for change in reversed(changes):
                key = change.series.benchmark.name, change.series.params
                commits = change.before.commit, change.after.commit
                is_open = not (change.step.confirmed or change.by_machine)
                if is_open and key in ours and (*key, *commits) not in judged:
                    steps[commits].append(ours[key])
        return steps

    def judge(
        self, before: str, after: str, suspects: Sequence[Series], deadline: float
    ) -> list[Recheck]:
        """Empty if the deadline came first. Raises UsageError if the gate could not measure."""
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "gate.json")
            command = self._project.gate_command(before, after, _patterns(suspects))
            if run_until([*command, f"--json={report}"], deadline) is None:
                return []
            if not (report.exists() and report.stat().st_size):
                raise UsageError("the gate crashed")
            outcome = json.loads(report.read_bytes())
        cases = {(case["benchmark"], tuple(case["params"])): case for case in outcome["cases"]}
        rechecks = [
            Recheck(
                self._project.environment,
                series.name,
                series.params,
                before,
                after,
                case["verdict"],
                case["ratio"],
                case["interval"],
                time.time(),
            )
            for series in suspects
            if (case := cases.get((series.name, series.params)))
        ]
        if not rechecks:
            raise UsageError(outcome["summary"])
        self._append(rechecks)
        return rechecks

    def measure_again(self, refuted: Sequence[Recheck], deadline: float) -> bool:
        """Replaces the outliers that looked like a step, if it can. The evidence keeps them."""
        keys = {(each.benchmark, each.params) for each in refuted}
        cases = {series.case for series in self._suite if (series.name, series.params) in keys}
        patterns = _patterns(series for series in self._suite if series.case in cases)
        return run_until(self._project.run_command(refuted[0].after, patterns), deadline) == 0

    def _judged(self) -> Iterator[tuple[str, tuple[str, ...], str, str]]:
        for line in self._text().splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                past = json.loads(line)
                if past["environment"] == self._project.environment:
                    yield past["benchmark"], tuple(past["params"]), past["before"], past["after"]

    def _append(self, rechecks: Iterable[Recheck]) -> None:
        lines = [json.dumps({"format": FORMAT, **asdict(each)}) for each in rechecks]
        with folder_lock(self._path.parent):
            write_atomically(self._path, "\n".join([*self._text().splitlines(), *lines, ""]))

    def _text(self) -> str:
        if not self._path.exists():
            return ""
        return self._path.read_text(encoding="utf-8", errors="surrogateescape")


def _patterns(series: Iterable[Series]) -> list[str]:
    return [f"^{re.escape(case_name(each.name, each.params))}$" for each in series]
