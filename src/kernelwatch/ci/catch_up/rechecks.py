"""Has `bisect` judge the history's suspected steps and narrow its wide ones, each of them once."""

import json
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.ci.catch_up.child import Commands, run_until
from kernelwatch.compare.pair import REGRESSIONS
from kernelwatch.compare.verdicts import BLOCKING_MULTIPLE
from kernelwatch.errors import UsageError
from kernelwatch.git.history import Mainline
from kernelwatch.history.change import Change
from kernelwatch.history.steps.detector import FEWEST_RESULTS
from kernelwatch.model.case import Series
from kernelwatch.report.timelines import Timeline, judged
from kernelwatch.store.history import read_histories
from kernelwatch.store.locations import Locations
from kernelwatch.store.rechecks import Recheck, read_rechecks


@dataclass(frozen=True)
class Question:
    """The changes between two commits that only a measurement can confirm or place."""

    before: str
    after: str
    changes: Sequence[Change]

    def __str__(self) -> str:
        return f"The step {self.before[:8]}..{self.after[:8]}"


class Rechecker:
    def __init__(
        self, folder: Path, environment: str, suite: Sequence[Series], commands: Commands
    ) -> None:
        """`folder` holds this machine's results."""
        self._folder, self._environment = folder, environment
        self._suite, self._commands = suite, commands

    def questions(self, project: Locations, branches: Iterable[Mainline]) -> list[Question]:
        """Newest first, but regressions before improvements and quarantined cases."""
        ours = {series for series in self._suite if series.can_regress}
        steps: defaultdict[tuple[str, str], dict[Series, Change]] = defaultdict(dict)
        rechecks = [e for e in read_rechecks(self._folder) if e.environment == self._environment]
        for timeline in self._timelines(project, branches):
            for change in reversed(timeline.changes):
                if change.series in ours and (ends := _ends_to_judge(change, timeline, rechecks)):
                    steps[ends][change.series] = change
        questions = [Question(*ends, list(changes.values())) for ends, changes in steps.items()]
        return sorted(questions, key=lambda q: all(c.quarantined or not c.worse for c in q.changes))

    def judge(self, question: Question, deadline: float) -> list[Recheck]:
        """Empty if the deadline came first. Raises UsageError if `bisect` could not measure."""
        earlier = {each.checked_at for each in read_rechecks(self._folder)}
        series = [change.series for change in question.changes]
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "bisect.json")
            command = self._commands.bisect(question.before, question.after, series)
            is_late = run_until([*command, f"--json={report}"], deadline) is None
            outcome = report.read_bytes() if report.exists() else b""
        rechecks = [each for each in read_rechecks(self._folder) if each.checked_at not in earlier]
        if not (rechecks or is_late):
            raise UsageError(json.loads(outcome)["summary"] if outcome else "bisect crashed")
        return rechecks

    def replace_outliers(
        self, question: Question, rechecks: Sequence[Recheck], deadline: float
    ) -> bool:
        """Measures again what only looked like a step, if it can. The evidence keeps both."""
        refuted = {(each.benchmark, each.params) for each in rechecks if each.verdict == "same"}
        suspects = (each for each in question.changes if not (each.confirmed or each.excuse))
        cases = {each.series.case for each in suspects if each.series.key in refuted}
        selected = [series for series in self._suite if series.case in cases]
        return not cases or run_until(self._commands.run(question.after, selected), deadline) == 0

    def _timelines(self, project: Locations, branches: Iterable[Mainline]) -> Iterator[Timeline]:
        histories = read_histories(self._folder, lambda _: None, project.settings.renames)
        for branch in branches:
            # Not the commits that were rewritten: they may be gone, and cannot be measured.
            positions = {commit.hash: at for at, commit in enumerate(branch.commits)}
            for history in (each for each in histories if each.environment == self._environment):
                ordered = history.reordered(positions)
                timeline = Timeline(ordered, (), branch.branch, positions, branch.commits)
                yield judged(timeline, project, branch.git, lambda _: None)


def _ends_to_judge(
    change: Change, timeline: Timeline, rechecks: Sequence[Recheck]
) -> tuple[str, str] | None:
    if change.wants_recheck and not change.confirmed:
        # More results will soon settle a small step in a short series, and at no cost.
        can_wait = len(change.track.measured) < FEWEST_RESULTS and not (
            change.worse and change.size >= math.log1p(BLOCKING_MULTIPLE * change.threshold)
        )
        return None if can_wait else (change.before.commit, change.after.commit)
    # A drift has no single culprit.
    is_wide = change.kind != "drift" and timeline.commits_between(*change.bounds) > 0
    is_due = is_wide and change.state == "open" and not _was_bisected(change, timeline, rechecks)
    return change.bounds if is_due or change.wants_recheck else None


def _was_bisected(change: Change, timeline: Timeline, rechecks: Sequence[Recheck]) -> bool:
    """Also while it was wider than now, if that found no single culprit."""
    places = timeline.places
    first, last = (places[commit] for commit in change.bounds)
    return change.proof is not None or any(
        (each.before, each.after) == change.bounds
        or (
            each.verdict in REGRESSIONS
            and places[each.before] <= first < last <= places[each.after]
        )
        for each in rechecks
        if (each.benchmark, each.params) == change.series.key
        if each.before in places and each.after in places
    )
