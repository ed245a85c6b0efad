"""Has `bisect` judge the history's suspected steps and narrow its wide ones, each of them once."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.bisection.procedure import bisect
from kernelwatch.ci.catch_up.commits import Commits
from kernelwatch.ci.catch_up.summary import Summary
from kernelwatch.compare.pair import REGRESSIONS
from kernelwatch.compare.verdicts import BLOCKING_MULTIPLE
from kernelwatch.git.history import Mainline
from kernelwatch.history.change import Change
from kernelwatch.history.steps.detector import FEWEST_RESULTS
from kernelwatch.model.case import Series
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.report.progress import Progress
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


def questions(
    folder: Path,
    environment: str,
    suite: Sequence[Series],
    project: Locations,
    branches: Iterable[Mainline],
) -> list[Question]:
    """Lists them newest first, but regressions before improvements and quarantined cases.

    `folder` holds this machine's results.
    """
    ours = {(series, series.benchmark.version) for series in suite if series.can_regress}
    steps: defaultdict[tuple[str, str], dict[Series, Change]] = defaultdict(dict)
    rechecks = [each for each in read_rechecks(folder) if each.environment == environment]
    for timeline in _timelines(folder, environment, project, branches):
        for change in reversed(timeline.changes):
            # The gate can speak only for the version that the suite has now.
            is_ours = (change.series, change.versions[0]) in ours
            if is_ours and (ends := _ends_to_judge(change, timeline, rechecks)):
                steps[ends][change.series] = change
    found = [Question(*ends, list(changes.values())) for ends, changes in steps.items()]
    return sorted(found, key=lambda q: all(c.quarantined or not c.worse for c in q.changes))


def recheck(question: Question, commits: Commits, summary: Summary) -> None:
    """Bisects the step, and measures again what only looked like one. The evidence keeps both."""
    names = (f"^{re.escape(change.series.name)}$" for change in question.changes)
    ends, bench = (question.before, question.after), CasePatterns(names, "--bench")
    with Progress() as progress:
        found = bisect(commits.project, *ends, bench, progress)
    rechecks = [each.as_recheck(commits.environment.name) for each in found.to_keep]
    summary.rechecks += rechecks
    refuted = {(each.benchmark, each.params) for each in rechecks if each.verdict == "same"}
    suspects = (each for each in question.changes if not (each.confirmed or each.excuse))
    if outliers := {each.series.case for each in suspects if each.series.key in refuted}:
        series = [each for each in commits.series if each.case in outliers]
        if any(each.status == "failed" for each in commits.measure(question.after, series)):
            summary.notes.append(f"{question} is an outlier, but replacing it did not succeed")


def _timelines(
    folder: Path, environment: str, project: Locations, branches: Iterable[Mainline]
) -> Iterator[Timeline]:
    histories = read_histories(folder, lambda _: None, project.settings.renames)
    for branch in branches:
        # Not the commits that were rewritten: they may be gone, and cannot be measured.
        positions = {commit.hash: at for at, commit in enumerate(branch.commits)}
        for history in (each for each in histories if each.environment == environment):
            timeline = Timeline.along(branch, history, positions)
            yield judged(timeline, project, branch.git, lambda _: None)


def _ends_to_judge(
    change: Change, timeline: Timeline, rechecks: Sequence[Recheck]
) -> tuple[str, str] | None:
    if change.wants_recheck and not change.confirmed:
        # More results will soon settle a small step in a short series, and at no cost.
        is_large = change.worse and change.size >= math.log1p(BLOCKING_MULTIPLE * change.threshold)
        can_wait = len(change.track.measured) < FEWEST_RESULTS and not is_large
        return None if can_wait else (change.before.commit, change.after.commit)
    # A drift has no single culprit.
    is_wide = change.kind != "drift" and timeline.commits_between(*change.bounds) > 0
    is_due = is_wide and change.state == "open" and not _was_bisected(change, timeline, rechecks)
    return change.bounds if is_due or change.wants_recheck else None


def _was_bisected(change: Change, timeline: Timeline, rechecks: Sequence[Recheck]) -> bool:
    """A bisection of a wider range counts too, if it found no single culprit."""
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
        if each.counts_for(change.versions[0])
        if each.before in places and each.after in places
    )
