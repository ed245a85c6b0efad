"""A history in its final order, with its changes and their states."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git, GitError
from kernelwatch.git.history import Commit, Identity, Mainline, as_pushed
from kernelwatch.git.trees import accepted_patterns
from kernelwatch.history.change import Change, Regression, regressions_in
from kernelwatch.history.changes import find_changes
from kernelwatch.history.rechecks import Rechecks
from kernelwatch.history.sources import UNKNOWN_SOURCES, Sources, read_sources
from kernelwatch.history.states import Triage, with_states
from kernelwatch.store.files import Warn
from kernelwatch.store.history import History, Result
from kernelwatch.store.locations import Locations
from kernelwatch.store.rechecks import read_rechecks
from kernelwatch.store.triage import Decision, read_decisions


@dataclass(frozen=True)
class Timeline:
    """`positions` index `commits`, which are those of the branch that `order` names."""

    history: History
    changes: Sequence[Change]
    order: str
    positions: Mapping[str, int] = field(default_factory=dict)
    commits: Sequence[Commit] = ()
    sources: Sources = UNKNOWN_SOURCES
    git: Git | None = None

    @classmethod
    def along(cls, branch: Mainline, history: History, positions: Mapping[str, int]) -> "Timeline":
        return cls(history.reordered(positions), (), branch.branch, positions, branch.commits)

    @cached_property
    def regressions(self) -> list[Regression]:
        return regressions_in(self.changes)

    @cached_property
    def places(self) -> Mapping[str, int]:
        """Maps every commit on the timeline, measured or not, to its position."""
        if not self.commits:
            return {result.commit: at for at, result in enumerate(self.history.results)}
        return {**{commit.hash: at for at, commit in enumerate(self.commits)}, **self.positions}

    def position(self, result: Result) -> int | None:
        position = self.positions.get(result.commit, -1)
        return position if 0 <= position < len(self.commits) else None

    def commit(self, commit: str) -> Commit | None:
        """Returns the commit, its successor if it was rewritten, or None if neither is here."""
        position = self.places.get(commit, -1)
        return self.commits[position] if 0 <= position < len(self.commits) else None

    def current_hash(self, commit: str) -> str:
        """A commit that was rewritten goes by the hash of its successor."""
        return found.hash if (found := self.commit(commit)) else commit

    def commits_between(self, since: str, commit: str) -> int:
        """Counts the other commits that could be the culprit."""
        is_known = self.commit(since) and self.commit(commit)
        return self.places[commit] - self.places[since] - 1 if is_known else 0


def judged(timeline: Timeline, project: Locations, git: Git | None, warn: Warn) -> Timeline:
    history, settings = timeline.history, project.settings
    sources = read_sources(git, project.layout, history.environment, history.dates)
    folders = dict.fromkeys(result.path.parent for result in history.results)
    stored = (recheck for folder in folders for recheck in read_rechecks(folder))
    rechecks = Rechecks(history, stored, timeline.places, settings.renames)

    def trailers(since: str, commit: str) -> list[str]:
        ends = timeline.current_hash(since), timeline.current_hash(commit)
        try:
            return accepted_patterns(git, *ends) if git and all(map(str.isalnum, ends)) else []
        except GitError:
            return []

    def is_suite_edited(*commits: str) -> bool:
        arguments = *map(timeline.current_hash, commits), "--", *map(str, project.layout.suite)
        # git also fails for a suite outside the repository, of which nothing is known.
        return not (git and git.succeeds("diff", "--quiet", "--end-of-options", *arguments))

    decisions = _following_rewrites(read_decisions(project.results, warn), timeline, git)
    triage = Triage(history, settings, decisions, timeline.places, trailers, is_suite_edited)
    found = find_changes(history, settings, sources, rechecks)
    changes = with_states(history, found, settings, triage)
    return replace(timeline, changes=changes, sources=sources, git=git)


def _following_rewrites(
    decisions: Iterable[Decision], timeline: Timeline, git: Git | None
) -> Iterator[Decision]:
    """Repeats a decision for the commit that its own has become. Noise is about a result."""
    commits, dates = timeline.commits, timeline.history.dates
    index_of = cache(lambda identity: git and identity.index_in(git, commits))
    for each in decisions:
        yield each
        is_gone = (commit := timeline.commit(each.after)) is None or commit.hash != each.after
        identity = each.identity or Identity(int(dates.get(each.after, -1)))
        if is_gone and each.action != "noise" and (at := index_of(identity)):
            yield replace(each, before=commits[at - 1].hash, after=commits[at].hash)


def read_timelines(
    project: Locations,
    warn: Warn,
    repository: Path | None = None,
    branch: str | None = None,
    order: str = "history",
    only_pushed: bool = False,
) -> list[Timeline]:
    histories = project.histories(warn)
    mainline = project.mainline(histories, repository, branch)
    if mainline is None and (repository or branch) and order == "history":
        wanted = f"the branch {branch} and " if branch else ""
        place = repository or "this folder"
        raise UsageError(f"no git repository at {place} has {wanted}any of the measured commits")
    if mainline and only_pushed:
        mainline = as_pushed(mainline, project.branch)
    git = mainline.git if mainline else None
    return [judged(_ordered(each, mainline, order, warn), project, git, warn) for each in histories]


def _ordered(history: History, mainline: Mainline | None, order: str, warn: Warn) -> Timeline:
    if order == "measured":
        results = sorted(history.results, key=lambda result: result.started_at or result.date)
        positions = {result.commit: position for position, result in enumerate(results)}
        return Timeline(history.reordered(positions), (), "run time")
    positions = mainline.positions(history.dates, history.trees) if mainline else {}
    if order == "date" or not mainline or not positions:
        return Timeline(history, (), "date")
    if len(positions) < len(history.results):
        warn(
            f"{history.machine}, {history.environment}: left out "
            f"{len(history.results) - len(positions)} of {len(history.results)} results, whose "
            f"commits are not on {mainline.branch}; --order date takes them all"
        )
    return Timeline.along(mainline, history, positions)
