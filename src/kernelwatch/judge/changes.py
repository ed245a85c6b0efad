"""Turns the steps in a history's series into changes: at which commit, and whose doing."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kernelwatch.config.settings import Settings
from kernelwatch.judge.causes import NO_CAUSE, causes, setup_differences
from kernelwatch.judge.launches import matched
from kernelwatch.judge.pair import compare
from kernelwatch.judge.peers import peers_cause, shared_move
from kernelwatch.judge.steps.detector import DEFAULT_THRESHOLD, FEWEST_RESULTS, Place, Step
from kernelwatch.judge.steps.strays import steps_despite_strays, stray_runs
from kernelwatch.judge.thresholds import threshold_for
from kernelwatch.judge.timer_revisions import is_within_shift, may_be_the_timers
from kernelwatch.judge.verdicts import alpha_among
from kernelwatch.model.case import Series
from kernelwatch.store.history import History, Result, Track

_SPAN_COVERAGE = 0.9
_PEER_WINDOW = 9
_RECOVERY_SIGMAS = 3


@dataclass(frozen=True)
class Change:
    track: Track  # at one version of its benchmark
    step: Step
    threshold: float
    before: Result
    after: Result
    span: tuple[Result, Result]  # `before` and `after`, or wider where noise blurs the place
    places: int  # how many within `span` are credible
    peer_ratio: float | None  # how the peers moved, if they moved alike
    by_machine: bool  # by other hardware, or by a revision of kernelwatch's timer

    @property
    def series(self) -> Series:
        return self.track.series

    @property
    def worse(self) -> bool:
        return (self.step.new < self.step.old) == self.series.benchmark.higher_is_better

    @property
    def size(self) -> float:
        # Rounded, so that equal changes keep the order of their parameters.
        ratio = self.step.ratio
        return round(abs(math.log(ratio)), 6) if ratio and ratio > 0 else math.inf


def find_changes(history: History, settings: Settings) -> list[Change]:
    """Every step, oldest commit first. A rate is left to the time that it restates."""
    stored = {track.series for track in history.tracks}
    tracks = [
        part
        for track in history.tracks
        if track.series.judged_by == track.series or track.series.judged_by not in stored
        for part in track.by_version()
    ]
    if not tracks:
        return []
    thresholds = _thresholds(history, tracks, settings)
    times = [track.values for track in tracks if track.series.benchmark.unit == "seconds"]
    strays = stray_runs(np.reshape(times, (len(times), len(history.results))))
    superseded = _superseded(tracks)
    found = [
        (track, step)
        for track in tracks
        for step in steps_despite_strays(track.values, thresholds[track], strays)
        # No later result will ever confirm a step at the end of an old version.
        if step.confirmed or track not in superseded
    ]
    found += _early_steps(history, [track for track in tracks if track not in superseded], settings)
    placed = zip(found, _pooled_places(found, len(history.results)), strict=True)
    bounds: defaultdict[Track, list[int]] = defaultdict(lambda: [0, len(history.results)])
    for track, step in found:
        bounds[track].append(step.places[0].after)

    peers: defaultdict[Series, list[Track]] = defaultdict(list)
    for track in (each for each in tracks if each.series.case.is_peer):
        peers[track.series].append(track)
    changes = []
    for (track, step), places in sorted(placed, key=lambda pair: pair[1][0].after):
        around = history.results[places[0].before], history.results[places[0].after]
        first = history.results[min(place.before for place in places)]
        last = history.results[max(place.after for place in places)]
        threshold = thresholds[track]
        peer_ratio = _peer_ratio(track.series, step, threshold, peers, bounds[track])
        by_machine = bool(peer_ratio) and _hardware_changed(history, track.series, first, last)
        by_machine = by_machine or _is_the_timers(history, track.series, step, *around)
        changes.append(
            Change(
                track, step, threshold, *around, (first, last), len(places), peer_ratio, by_machine
            )
        )
    return changes


def with_rates(history: History, changes: Sequence[Change]) -> Iterator[Change]:
    """Each change, and after those of its commit the same ones in the rates that restate them."""
    rates = defaultdict(list)
    for track in history.tracks:
        if track.series.judged_by != track.series:
            rates[track.series.judged_by].append(track)
    by_result = defaultdict(list)
    for change in changes:
        by_result[change.after].append(change)
    for result, own in by_result.items():
        yield from own
        index = history.positions[result]
        for change in (each for each in own if each.step.old and each.step.new):
            for rate in rates[change.series]:
                if math.isfinite(work := float(rate.values[index] * change.track.values[index])):
                    step = replace(
                        change.step, old=work / change.step.old, new=work / change.step.new
                    )
                    yield replace(change, track=rate, step=step)


def explain(change: Change, history: History) -> list[str]:
    before, after = change.span if change.by_machine else (change.before, change.after)
    old, new = (history.point(change.series, result).record for result in (before, after))
    notes = causes(old, new) if old and new else setup_differences(before.setup, after.setup)
    if _is_the_timers(history, change.series, change.step, change.before, change.after):
        notes.append("the timer's revision accounts for a move this small: not a regression")
    elif change.by_machine:
        notes.append("the hardware changed and the peers moved alike: not a regression")
    elif change.peer_ratio is not None and not change.series.case.is_peer:
        notes.append(peers_cause(change.peer_ratio))
    return notes or ([NO_CAUSE] if old and new else [])


def open_regressions(changes: Sequence[Change]) -> list[Change]:
    """Those after which the series never came back. Moves of the machine shift the way back."""
    by_track = defaultdict(list)
    for change in changes:
        by_track[change.track].append(change)
    return [
        change
        for own in by_track.values()
        for position, change in enumerate(own)
        if change.worse and not change.by_machine and not _undone(change, own[position + 1 :])
    ]


def _undone(regression: Change, later: Sequence[Change]) -> bool:
    step = regression.step
    size = step.new - step.old
    noise = max(regression.threshold * abs(step.old), _RECOVERY_SIGMAS * step.error)
    good = step.old + math.copysign(min(noise, abs(size) / 2), size)
    for change in later:
        if change.by_machine:
            good *= change.step.ratio or 1
        elif (change.step.new - good) * size <= 0:
            return True
    return False


def _thresholds(history: History, tracks: list[Track], settings: Settings) -> dict[Track, float]:
    """By how each was measured last. In order of result, so that each file is read once."""
    latest = {track: track.measured[-1] for track in tracks}
    return {
        track: threshold_for(
            track.series,
            history.point(track.series, history.results[latest[track]]).record,
            settings,
            without_evidence=DEFAULT_THRESHOLD,
        )
        for track in sorted(tracks, key=latest.__getitem__)
    }


def _early_steps(
    history: History, tracks: list[Track], settings: Settings
) -> Iterator[tuple[Track, Step]]:
    """A series too short to show its own noise is judged as `asv compare` would judge it."""
    pairs = defaultdict(list)
    for track in tracks:
        if len(measured := track.measured) < FEWEST_RESULTS:
            for pair in pairwise(measured):
                pairs[pair].append(track)
    present = np.array([t.present for t in history.tracks if t.series.can_regress], bool)
    for pair, members in sorted(pairs.items()):
        alpha = alpha_among(int(present[:, list(pair)].any(axis=1).sum()) if len(present) else 0)
        for track in members:
            before, after = (history.point(track.series, history.results[i]) for i in pair)
            if compare(track.series, before, after, settings, alpha).status in ("slower", "faster"):
                old, new = track.values[list(pair)].tolist()
                yield track, Step((Place(*pair),), old, new, error=0.0, confirmed=False)


def _superseded(tracks: Sequence[Track]) -> set[Track]:
    """Those whose benchmark has since been measured in another version."""
    ends = {track: track.measured[-1] for track in tracks}
    newest = {t.series.benchmark: t.versions[ends[t]] for t in sorted(ends, key=ends.__getitem__)}
    return {t for t in tracks if t.versions[ends[t]] != newest[t.series.benchmark]}


def _pooled_places(found: Sequence[tuple[Track, Step]], result_count: int) -> list[list[Place]]:
    """Each step's credible places, likeliest first.

    One commit often moves many cases, and noise scatters their steps over its neighbours. So a
    commit gains weight by the other cases' steps on it, beyond the number that chance explains.
    """
    cases_at = defaultdict(set)
    for track, step in found:
        cases_at[step.places[0].after].add(track.series.case)
    rate = sum(map(len, cases_at.values())) / result_count
    by_chance = rate + 4 * math.sqrt(rate)

    pooled = []
    for track, step in found:
        weights = {}
        for place in step.places:
            others = len(cases_at[place.after]) - (track.series.case in cases_at[place.after])
            weights[place] = place.odds * (1 + max(others - by_chance, 0) / rate)
        ranked = sorted(weights, key=weights.__getitem__, reverse=True)
        covered = np.cumsum([weights[place] for place in ranked])
        pooled.append(ranked[: np.searchsorted(covered, _SPAN_COVERAGE * covered[-1]) + 1])
    return pooled


def _peer_ratio(
    series: Series,
    step: Step,
    threshold: float,
    peers: dict[Series, list[Track]],
    bounds: list[int],
) -> float | None:
    if step.old <= 0 or step.new <= 0:
        return None
    split = step.places[0].after
    start = max(bound for bound in bounds if bound < split)
    end = min(bound for bound in bounds if bound > split)

    def move_of(peer: Series) -> float | None:
        for track in peers[peer]:
            old, new = track.values[start:split], track.values[split:end]
            old, new = old[old > 0][-_PEER_WINDOW:], new[new > 0][:_PEER_WINDOW]
            if len(old) and len(new):
                return float(np.median(new) / np.median(old))
        return None

    slack = max(threshold, 3 * step.error / step.old)
    return shared_move(series, step.new / step.old, slack, peers, move_of)


def _is_the_timers(
    history: History, series: Series, step: Step, before: Result, after: Result
) -> bool:
    # Reading evidence is slow, and most steps are too large anyway.
    if not (step.ratio and is_within_shift(step.ratio)):
        return False
    old, new = (history.point(series, result).record for result in (before, after))
    if not (old and new and may_be_the_timers(series, old, new, step.ratio)):
        return False
    return not any(each.differs for each in matched(old.launches or (), new.launches or ()))


def _hardware_changed(history: History, series: Series, before: Result, after: Result) -> bool:
    """By the evidence, or by what asv noted about the machine."""
    records = [history.point(series, result).record for result in (before, after)]
    if len({(r.system.gpu, r.system.gpu_uuid, r.system.cpu) for r in records if r}) > 1:
        return True
    shared = before.setup.keys() & after.setup.keys() & {"gpu", "cpu"}
    return any(before.setup[key] != after.setup[key] for key in shared)
