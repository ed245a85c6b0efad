"""Decides whether a regression is open, accepted, noise or fixed."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernelwatch.errors import UsageError
from kernelwatch.git.trees import ACCEPT_TRAILER
from kernelwatch.history.change import Change, State
from kernelwatch.history.rechecks import is_refuted
from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.patterns import CaseNames
from kernelwatch.model.settings import Settings
from kernelwatch.store.history import History, Result
from kernelwatch.store.triage import Decision

_RECOVERY_SIGMAS = 3
_FEWEST_FOR_A_LEVEL, _LEVEL_WINDOW = 3, 25
_REFUTED = "The gate measured both commits again, and did not find it."
_REMOVED = "The benchmark is no longer in the suite."
STATE_AFTER: dict[str, State] = {"accept": "accepted", "noise": "noise", "reopen": "open"}


class Triage:
    """All that people have said about one history's regressions."""

    def __init__(
        self,
        history: History,
        settings: Settings,
        decisions: Iterable[Decision] = (),
        order: Mapping[str, int] | None = None,
        trailers: Callable[[str, str], Sequence[str]] = lambda *_: (),
    ) -> None:
        """`trailers` gives the patterns that the commits of a range accept."""
        self._runs_on, self._order = (history.machine, history.environment), order or {}
        self._trailers = functools.cache(trailers)
        self._is_listed = any(track.series.benchmark.entry for track in history.tracks)
        current = settings.renames.current
        self._decisions = grouped(decisions, lambda each: (current(each.benchmark), each.params))

    def applied(self, change: Change) -> Change:
        """Gives the change its state and a note that says why, without regard to a fix."""
        for each in reversed(self._decisions.get(change.series.key, ())):
            if self._covers(each, change):
                state = STATE_AFTER[each.action]
                return replace(change, state=state, note=each.note, decided_at=each.decided_at)
        if is_refuted(change):
            return replace(change, state="noise", note=_REFUTED)
        if change.kind == "step" and (pattern := self._accepting_trailer(change)):
            return replace(change, state="accepted", note=f"{ACCEPT_TRAILER}: {pattern}")
        if self._is_listed and not change.series.benchmark.entry:
            return replace(change, state="accepted", note=_REMOVED)
        return replace(change, state="open")

    def _covers(self, decision: Decision, change: Change) -> bool:
        is_here = (decision.machine, decision.environment) == self._runs_on
        if decision.kind != change.kind or (decision.action == "noise" and not is_here):
            return False
        if change.kind == "drift":
            return is_here and self._overlaps(decision, change) and not _has_grown(decision, change)
        return decision.after == change.commit or (is_here and self._overlaps(decision, change))

    def _overlaps(self, decision: Decision, change: Change) -> bool:
        """More results, or a bisection, may have moved the change since."""
        commits = [decision.before, decision.after, *change.bounds]
        if not all(commit in self._order for commit in commits):
            return False
        start, end, first, last = (self._order[commit] for commit in commits)
        return start < last and first < end

    def _accepting_trailer(self, change: Change) -> str | None:
        texts = self._trailers(*change.bounds)
        return next((text for text in texts if _names(text, change.series)), None)


def with_states(
    history: History, changes: Sequence[Change], settings: Settings, triage: Triage
) -> list[Change]:
    steps = grouped((each for each in changes if each.kind == "step"), lambda each: each.series)

    def settled(change: Change) -> Change:
        if not change.is_regression:
            return change
        fixed_at = change.fixed_at
        if change.kind != "failure":
            position, own = history.positions[change.after], steps.get(change.series, ())
            later = [each for each in own if history.positions[each.after] > position]
            fixed_at = _recovery_of(history, change, later)
        change = triage.applied(change)
        return replace(
            change,
            state="fixed" if fixed_at and change.state != "noise" else change.state,
            fixed_at=fixed_at,
            quarantined=settings.quarantined.matches(change.series),
        )

    return list(map(settled, changes))


def _recovery_of(history: History, regression: Change, later: Sequence[Change]) -> Result | None:
    """Finds where the series came back. A move that is no commit's doing shifts the old level."""
    step, track = regression.step, regression.track
    size = step.new - step.old
    noise = max(regression.threshold * abs(step.old), _RECOVERY_SIGMAS * step.error)
    margin = math.copysign(min(noise, abs(size) / 2), size)
    good, level, start = step.old + margin, step.new, history.positions[regression.after]
    for change in later:
        if change.track is not track and level:
            # The numbers of a new version of the benchmark go on from those of the old one.
            good *= change.step.old / level
        track, level, start = change.track, change.step.new, history.positions[change.after]
        is_back = (level - good) * size <= 0
        # A move that nothing explains counts only if it lands on the very level.
        is_just_back = change.excuse == "unchanged" and abs(level - good) <= 2 * abs(margin)
        if is_back and (is_just_back or not change.excuse):
            return change.after
        if change.excuse:
            good *= change.step.ratio or 1
    if regression.kind == "drift":
        return None
    # It may also have crept back.
    since = start + np.flatnonzero(np.isfinite(track.values[start:]))
    are_back = (track.values[since] - good) * size <= 0
    latest = are_back[-_LEVEL_WINDOW:]
    if len(latest) < _FEWEST_FOR_A_LEVEL or latest.mean() < 0.75:
        return None
    lead = np.cumsum(np.where(are_back, 1, -1))
    # The result after which the most are back.
    first = int(np.argmin(np.append(0, lead)))
    return history.results[int(since[first])]


def _has_grown(decision: Decision, drift: Change) -> bool:
    """Tells whether it has grown by another threshold, and beyond its noise, since the decision."""
    slack = max(drift.threshold, _RECOVERY_SIGMAS * drift.step.error / drift.step.old)
    decided = abs(math.log(decision.ratio)) if decision.ratio and decision.ratio > 0 else 0.0
    return drift.size - decided >= math.log1p(slack)


def _names(pattern: str, series: Series) -> bool:
    try:
        return CaseNames([pattern], ACCEPT_TRAILER).matches(series)
    except UsageError:
        # It is too late to correct the message of a merged commit.
        return False
