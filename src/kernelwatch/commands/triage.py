"""Accept a commit's regressions, call them noise, or open them again.

Any commit that a step spans will do, and a commit of a merged branch stands for its merge. The
latest decision counts, on every machine that shows the regression. An acceptance also follows a
reworded or rebased commit, and covers machines and versions that show no larger regression later.

Exit 0: the decision is written. 2: no regression matches, and nothing was written.
"""

import argparse
import functools
import time
from collections.abc import Sequence
from typing import get_args

from kernelwatch.commands.changes import add_history_arguments, timelines_of
from kernelwatch.errors import UsageError, writing
from kernelwatch.git.history import Identity, commit_named, descendants
from kernelwatch.history.change import Change, worst_first
from kernelwatch.history.states import STATE_AFTER
from kernelwatch.model.patterns import CaseNames
from kernelwatch.model.units import counted, listed
from kernelwatch.report.changes import size_of
from kernelwatch.report.terminal import printable, show
from kernelwatch.report.timelines import Timeline
from kernelwatch.store.history import without_cycle_collection
from kernelwatch.store.locations import Locations, find_project
from kernelwatch.store.triage import Action, Decision, add_decisions, read_decisions

_LONGEST_NOTE = 2000
_SHORTEST_HASH = 4
_ROWS_SHOWN = 12

Found = list[tuple[Timeline, Change]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("commit", metavar="COMMIT", help="the commit that `kernelwatch changes` blames")
    add("action", choices=get_args(Action))
    about = "only these cases: a regular expression or a case's name (may be repeated)"
    add("--bench", "-b", metavar="CASE", action="append", default=[], help=about)
    add("--note", metavar="TEXT", default="", help="why; it is shown with the regression")
    add_history_arguments(parser)


@without_cycle_collection()
def run(args: argparse.Namespace) -> int:
    if len(args.note) > _LONGEST_NOTE:
        raise UsageError(f"--note may have {_LONGEST_NOTE} characters, not {len(args.note)}")
    patterns, project = CaseNames(args.bench, "--bench"), find_project(args.results)
    timelines = timelines_of(project, args)
    commit = _resolved(args.commit, timelines)
    found = _selected(_blamed_on(commit, timelines), patterns, commit)
    if args.action == "reopen" and all(change.fixed_at for _, change in found):
        raise UsageError(f"there is nothing to reopen at {commit[:8]}: the series have returned")
    with writing(project.results):
        add_decisions(project.results, _decisions(found, args.action, args.note, project))

    state = STATE_AFTER[args.action]
    show(f"Marked {counted(len(found), 'regression')} at {commit[:8]} as {state}:")
    for timeline, change in found[:_ROWS_SHOWN]:
        place = f" on {timeline.history.machine}" if len(timelines) > 1 else ""
        fix = f", fixed at {change.fixed_at.commit[:8]}" if change.fixed_at else ""
        show(printable(f"  {size_of(change):>7}  {change.series.long_name}{place}{fix}"))
    if len(found) > _ROWS_SHOWN:
        show(f"  and {len(found) - _ROWS_SHOWN} more")
    show("`kernelwatch results store` shares this with the runner and the site.")
    return 0


def _resolved(name: str, timelines: Sequence[Timeline]) -> str:
    """A measured commit may be gone from the repository, and there may be no repository."""
    known = {commit for timeline in timelines for commit in timeline.places}
    for timeline in timelines:
        if timeline.git and (commit := commit_named(timeline.git, name)):
            if commit in known or not timeline.commits:
                return commit
            # A bisection names a commit within a merged branch, and the history its merge.
            later = descendants(timeline.git, commit, timeline.commits[-1].hash)
            return next((each for each in later if each in known), commit)
    matches = [each for each in known if each.startswith(name.lower())]
    if len(matches) == 1 and len(name) >= _SHORTEST_HASH:
        return matches[0]
    problem = "is too short to name one commit" if matches else "is no commit of this history"
    raise UsageError(f"{name!r} {problem}")


def _blamed_on(commit: str, timelines: Sequence[Timeline]) -> Found:
    """Finds the regressions listed at the commit, or else those of which it may be the culprit."""

    def is_here(timeline: Timeline, change: Change) -> bool:
        return timeline.places[change.commit] == timeline.places[commit]

    regressions = [(t, change) for t in timelines for change in t.changes if change.state]
    placed = [(t, change) for t, change in regressions if commit in t.places]
    exact = [(t, c) for t, c in placed if is_here(t, c)]
    around = [
        (t, c)
        for t, c in placed
        if c.kind != "drift" and t.places[c.since] < t.places[commit] <= t.places[c.commit]
    ]
    # A machine that measures fewer commits lists the same regression at a later one.
    known = {change.series.key for _, change in exact}
    later = [(t, c) for t, c in around if c.series.key in known and not is_here(t, c)]
    if found := exact + later or around:
        return sorted(found, key=lambda pair: worst_first(pair[1]))
    others = dict.fromkeys(c.commit[:8] for _, c in reversed(regressions) if c.state == "open")
    hint = f"open ones are at {listed(others)}" if others else "none is open"
    raise UsageError(f"there is no regression at {commit[:8]}; {hint}")


def _selected(found: Found, patterns: CaseNames, commit: str) -> Found:
    if unmatched := patterns.unmatched(change.series for _, change in found):
        names = listed(dict.fromkeys(change.series.name for _, change in found))
        raise UsageError(
            f"--bench {unmatched[0]!r} matches no regression at {commit[:8]}, which has {names}"
        )
    return [(t, change) for t, change in found if not patterns or patterns.matches(change.series)]


def _decisions(found: Found, action: Action, note: str, project: Locations) -> list[Decision]:
    # Whoever decided last may have had a clock that runs ahead of ours.
    earlier = (each.decided_at + 0.001 for each in read_decisions(project.results, lambda _: None))
    now = max([time.time(), *earlier])
    identity = functools.cache(lambda git, commit: git and commit and Identity.of(git, commit))
    return [
        Decision(
            timeline.history.machine,
            timeline.history.environment,
            *change.series.key,
            change.kind,
            change.since,
            change.commit,
            change.step.ratio,
            action,
            note,
            now,
            change.versions,
            identity(timeline.git, timeline.commit(change.commit)),
        )
        for timeline, change in found
    ]
