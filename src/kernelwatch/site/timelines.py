"""Puts each machine's results in the order of each published branch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git
from kernelwatch.git.history import Mainline, read_branch
from kernelwatch.model.grouping import grouped
from kernelwatch.report.timelines import Timeline
from kernelwatch.store.history import History
from kernelwatch.store.locations import Locations


@dataclass(frozen=True)
class ProjectInfo:
    name: str
    locations: Locations
    git: Git
    branches: tuple[str, ...]
    commit_url: str = ""  # a commit's page is this followed by its hash
    commits: frozenset[str] | None = None  # if given, only these are published


def timelines(
    project: ProjectInfo, histories: Sequence[History], notes: list[str]
) -> list[Timeline]:
    """The timelines lack their changes. What is left out, and why, goes to `notes`."""
    read = (read_branch(project.git, name) for name in project.branches)
    # Two names for one commit, such as main and HEAD, are one branch.
    by_tip = grouped(filter(None, read), lambda branch: branch.commits[-1].hash)
    branches = [first for first, *_ in by_tip.values()]

    if project.commits is not None:
        histories = [_only(history, project.commits) for history in histories]
    if branches and project.git.is_shallow():
        _refuse_to_drop_history(branches[0], histories)
    return [
        found for each in histories if each.results for found in _ordered(each, branches, notes)
    ]


def branch_of(timeline: Timeline) -> str | None:
    return timeline.order if timeline.commits else None


def machine_key(timeline: Timeline) -> str:
    history = timeline.history
    return "/".join(filter(None, (history.machine, history.environment, branch_of(timeline))))


def describe_commit(timeline: Timeline, commit: str) -> dict[str, Any]:
    """A commit that a bisection found has no result, and one that is off the branch no subject."""
    if known := timeline.commit(commit):
        return {"hash": commit, "date": known.date, "subject": known.subject}
    result = next(each for each in timeline.history.results if each.commit == commit)
    return {"hash": commit, "date": result.date, "subject": ""}


def _only(history: History, commits: frozenset[str]) -> History:
    return history.reordered({c: at for at, c in enumerate(history.dates) if c in commits})


def _refuse_to_drop_history(branch: Mainline, histories: Sequence[History]) -> None:
    start, results = branch.commits[0].date, (r for each in histories for r in each.results)
    cut_off = {r.commit for r in results if r.commit not in branch.reachable and r.date <= start}
    if cut_off:
        raise UsageError(
            f"This clone is shallow and lacks {len(cut_off)} of the measured commits. Run "
            "`git fetch --unshallow`, or set `fetch-depth: 0` on actions/checkout, and publish "
            "again."
        )


def _ordered(history: History, branches: list[Mainline], notes: list[str]) -> Iterator[Timeline]:
    place = f"{history.machine}, {history.environment}"
    shown: set[str] = set()
    for branch in branches:
        positions = branch.positions(history.dates, history.trees)
        if any(0 <= position < len(branch.commits) for position in positions.values()):
            shown.update(positions)
            yield Timeline.along(branch, history, positions)
    names = ", ".join(branch.branch for branch in branches) or "a git branch"
    if not shown:
        notes.append(f"{place}: no measured commit is on {names}; ordered by author date")
        yield Timeline(history, (), "date")
    elif left_out := len(history.results) - len(shown):
        notes.append(
            f"{place}: left out {left_out} of {len(history.results)} results, "
            f"whose commits are not on {names}"
        )
