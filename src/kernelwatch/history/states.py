"""Decides whether a regression is open, accepted, noise or fixed.

A series is fixed once a later step, or three quarters of its latest results, bring it within its
threshold of the old level and at least half of the way back. An accepted drift opens again when it
has grown by another threshold. Accepted outputs are the right ones, so going back is a regression.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernelwatch.errors import UsageError
from kernelwatch.git.trees import ACCEPT_TRAILER
from kernelwatch.history.change import Change, State
from kernelwatch.history.outputs import with_marked_steps, with_returns
from kernelwatch.history.rechecks import is_refuted
from kernelwatch.history.removals import Removals
from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.patterns import CaseNames
from kernelwatch.model.settings import Settings
from kernelwatch.model.versions import may_be_same
from kernelwatch.store.history import History, Result
from kernelwatch.store.triage import Decision

_RECOVERY_SIGMAS = 3
_FEWEST_FOR_A_LEVEL, _LEVEL_WINDOW = 3, 25
_REFUTED = "The gate measured both commits again, and did not find it."
_REMOVED = "The case is no longer in the suite."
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
        is_suite_edited: Callable[[str, str], bool] = lambda *_: True,
    ) -> None:
        """`trailers` gives the patterns that the commits of a range accept."""
        self._runs_on = history.machine, history.environment
        self.order = order or {result.commit: at for result, at in history.positions.items()}
        self._trailers = functools.cache(trailers)
        self._is_removed = functools.cache(Removals(history, is_suite_edited).has)
        current = settings.renames.current
        self._decisions = grouped(decisions, lambda each: (current(each.benchmark), each.params))

    def applied(self, change: Change) -> Change:
        """Gives the change its state and a note that says why, but leaves a fix to the caller."""
        for each in reversed(self._decisions.get(change.series.key, ())):
            if self._covers(each, change):
                state = STATE_AFTER[each.action]
                return replace(change, state=state, note=each.note, decided_at=each.decided_at)
        if is_refuted(change):
            return replace(change, state="noise", note=_REFUTED)
        if change.kind in ("step", "output") and (pattern := self._accepting_trailer(change)):
            return replace(change, state="accepted", note=f"{ACCEPT_TRAILER}: {pattern}")
        if not change.fixed_at and self._is_removed(change.series):
            return replace(change, state="accepted", note=_REMOVED)
        return replace(change, state="open")

    def _covers(self, decision: Decision, change: Change) -> bool:
        is_here = (decision.machine, decision.environment) == self._runs_on
        if decision.kind != change.kind or (decision.action == "noise" and not is_here):
            return False
        is_seen = any(may_be_same(each, change.versions[0]) for each in decision.versions)
        # What was accepted may show in another version of the benchmark, but no larger.
        is_new = decision.action == "noise" or (decision.ratio and _has_grown(decision, change))
        if decision.versions and not is_seen and is_new:
            return False
        if change.kind == "drift":
            return is_here and self._overlaps(decision, change) and not _has_grown(decision, change)
        return decision.after == change.commit or (is_here and self._overlaps(decision, change))

    def _overlaps(self, decision: Decision, change: Change) -> bool:
        """More results, or a bisection, may have moved the change since."""
        commits = [decision.before, decision.after, *change.bounds]
        if not all(commit in self.order for commit in commits):
            return False
        start, end, first, last = (self.order[commit] for commit in commits)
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
        if change.is_move:
            later = _later_steps(history, change, steps.get(change.series, ()))
            fixed_at = _recovery_of(history, change, later)
        change = triage.applied(replace(change, fixed_at=fixed_at))
        return replace(
            change,
            state="fixed" if fixed_at and change.state != "noise" else change.state,
            quarantined=settings.quarantined.matches(change.series),
        )

    changes = with_returns(list(map(settled, changes)))
    return _once_each(with_marked_steps(history, changes), triage.order)


def _once_each(changes: Sequence[Change], order: Mapping[str, int]) -> list[Change]:
    """Of the versions of a benchmark that show one change, the most pressing stands for all."""
    spans = [range(order[each.since], order[each.commit]) for each in changes]

    def rank(at: int) -> tuple[int, ...]:
        change = changes[at]
        is_listed = may_be_same(change.versions[0], change.series.benchmark.version)
        doubts = change.state != "open", bool(change.excuse), not change.confirmed
        return *doubts, len(spans[at]), not is_listed

    kept: dict[int, Change] = {}
    ranked = sorted(range(len(changes)), key=rank)
    alike = grouped(ranked, lambda at: (changes[at].series, changes[at].kind, changes[at].worse))
    for group in alike.values():
        for at in group:
            version, span = changes[at].versions[0], spans[at]
            others = (i for i in group if i in kept and kept[i].versions[0] != version)
            twins = [i for i in others if span.start < spans[i].stop and spans[i].start < span.stop]
            shown = {i: replace(kept[i], versions=(*kept[i].versions, version)) for i in twins}
            kept |= shown or {at: changes[at]}
    return [kept[at] for at in sorted(kept)]


def _later_steps(history: History, change: Change, steps: Sequence[Change]) -> Iterator[Change]:
    """Follows the change's version of the benchmark to its last result, and then the next one."""
    positions, last = history.positions, change
    # The culprits of one step share their place.
    own = next((at for at, each in enumerate(steps) if each is change), len(steps))
    for at, step in enumerate(steps):
        if step.track is last.track:
            follows = at > own or positions[step.after] > positions[last.after]
        else:
            is_beyond = positions[step.after] > last.track.measured[-1]
            follows = is_beyond and positions[step.before] >= positions[last.after]
        if follows:
            yield (last := step)


def _recovery_of(history: History, regression: Change, later: Iterable[Change]) -> Result | None:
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


def _has_grown(decision: Decision, change: Change) -> bool:
    """Tells whether it has grown by another threshold, and beyond its noise, since the decision."""
    slack = max(change.threshold, _RECOVERY_SIGMAS * change.step.error / (change.step.old or 1))
    decided = abs(math.log(decision.ratio)) if decision.ratio and decision.ratio > 0 else 0.0
    return change.size - decided >= math.log1p(slack)


def _names(pattern: str, series: Series) -> bool:
    try:
        return CaseNames([pattern], ACCEPT_TRAILER).matches(series)
    except UsageError:
        # It is too late to correct the message of a merged commit.
        return False
