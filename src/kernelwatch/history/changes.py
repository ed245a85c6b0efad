"""Turns the series of a history into changes: at which commit, and whose doing."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernelwatch.compare.thresholds import threshold_for
from kernelwatch.compare.verdicts import alpha_among
from kernelwatch.history.attribution import Peers, attribute
from kernelwatch.history.change import Change
from kernelwatch.history.failures import find_failures
from kernelwatch.history.jumps import candidate_jumps, judged_jump, with_jumps
from kernelwatch.history.localization import credible_change_points, span_of
from kernelwatch.history.outputs import find_output_changes
from kernelwatch.history.provenance import NormalizedTrack, Provenance
from kernelwatch.history.rechecks import Rechecks
from kernelwatch.history.sources import UNKNOWN_SOURCES, Sources
from kernelwatch.history.steps.detector import DEFAULT_THRESHOLD, ChangePoint, Step
from kernelwatch.history.steps.drift import find_drift
from kernelwatch.history.steps.outlier_runs import outlier_runs, steps_despite_outlier_runs
from kernelwatch.model.grouping import grouped
from kernelwatch.model.settings import Settings
from kernelwatch.store.history import History, Track


def find_changes(
    history: History,
    settings: Settings,
    sources: Sources = UNKNOWN_SOURCES,
    rechecks: Rechecks | None = None,
) -> list[Change]:
    """Returns the changes of every kind, oldest commit first. They have no states yet."""
    series = list(_normalized(history, settings, sources))
    steps = _steps(history, series, settings, rechecks)
    peers = Peers(series)
    changes = list(find_failures(history, sources))
    credible = credible_change_points(steps, len(history.results))
    for track in series:
        own = list(_as_changes(history, track, steps[track], credible[track], peers))
        changes += [*own, *_drift(history, track, own, peers), *find_output_changes(history, track)]
    if rechecks:
        changes = [part for change in changes for part in rechecks.applied(change)]
    return sorted(changes, key=lambda change: history.positions[change.after])


def with_rates(history: History, changes: Sequence[Change]) -> Iterator[Change]:
    """Yields each commit's changes, and then the same changes in the rates that restate them."""
    restating = (track for track in history.tracks if track.series.judged_by != track.series)
    rates = grouped(restating, lambda track: track.series.judged_by)
    for result, own in grouped(changes, lambda change: change.after).items():
        yield from own
        index = history.positions[result]
        for change in (each for each in own if each.is_move and each.step.old and each.step.new):
            for rate in rates.get(change.series, ()):
                # A script's own metric may be a time itself.
                power = -1 if rate.series.benchmark.higher_is_better else 1
                value, time = rate.values[index], change.track.values[index]
                if math.isfinite(value) and time > 0:
                    levels = change.step.old, change.step.new
                    old, new = (float(value * (each / time) ** power) for each in levels)
                    yield replace(change, track=rate, step=replace(change.step, old=old, new=new))


def _normalized(
    history: History, settings: Settings, sources: Sources
) -> Iterator[NormalizedTrack]:
    """A rate is left to the time that it restates."""
    stored = {track.series for track in history.tracks}
    for whole in history.tracks:
        if whole.series.judged_by != whole.series and whole.series.judged_by in stored:
            continue
        for track in whole.by_version():
            provenance = Provenance(history, track, sources)
            latest = provenance.origins[track.measured[-1]]
            threshold = threshold_for(track.series, latest, settings, DEFAULT_THRESHOLD)
            yield NormalizedTrack.of(track, threshold, provenance)


def _steps(
    history: History, series: list[NormalizedTrack], settings: Settings, rechecks: Rechecks | None
) -> dict[NormalizedTrack, list[Step]]:
    times = [each.values for each in series if each.series.benchmark.unit == "seconds"]
    outliers = outlier_runs(np.reshape(times, (len(times), len(history.results))))
    jumps = _judged_jumps(history, series, settings)
    superseded = _superseded([each.stored for each in series])
    found = {}
    for each in series:
        steps = steps_despite_outlier_runs(each.values, each.threshold, outliers)
        proven = rechecks.jumps(each) if rechecks else []
        steps = with_jumps(each, with_jumps(each, steps, jumps[each]), proven)
        # No later result will ever confirm a step at the end of an old version.
        found[each] = [step for step in steps if step.confirmed or each.stored not in superseded]
    return found


def _judged_jumps(
    history: History, series: list[NormalizedTrack], settings: Settings
) -> Mapping[NormalizedTrack, list[Step]]:
    present = np.array([t.present for t in history.tracks if t.series.can_regress], bool)

    @functools.cache
    def alpha(*pair: int) -> float:
        """Returns the error rate that `asv compare` would use for these two results."""
        return alpha_among(int(present[:, list(pair)].any(axis=1).sum()) if len(present) else 0)

    jumps = [jump for each in series for jump in candidate_jumps(each)]
    judged = defaultdict(list)
    # In order of result, so that each file is read once.
    for jump in sorted(jumps, key=lambda each: (each.after, each.before)):
        if step := judged_jump(jump, settings, alpha):
            judged[jump.track].append(step)
    return judged


def _superseded(tracks: Sequence[Track]) -> set[Track]:
    ends = {track: int(np.flatnonzero(np.isfinite(track.values))[-1]) for track in tracks}
    newest = {t.series.benchmark: ends[t] for t in sorted(ends, key=ends.__getitem__)}
    latest = (t for t in tracks if ends[t] == newest[t.series.benchmark])
    current = {(t.series.benchmark, t.versions[0]) for t in latest}
    return {t for t in tracks if (t.series.benchmark, t.versions[0]) not in current}


def _as_changes(
    history: History,
    track: NormalizedTrack,
    steps: list[Step],
    credible: list[list[ChangePoint]],
    peers: Peers,
) -> Iterator[Change]:
    results = history.results
    bounds = [0, len(results), *(step.start for step in steps)]
    for step, candidates in zip(steps, credible, strict=True):
        old = slice(max(bound for bound in bounds if bound < step.start), step.start)
        new = slice(step.start, min(bound for bound in bounds if bound > step.start))
        peer_ratio = peers.moved_alike(track, step, old, new)
        before, after = candidates[0].before, candidates[0].after
        first, last = span_of(candidates)
        yield Change(
            track.stored,
            # Only the gate can tell the commit's doing from that of an edit that kept the version.
            replace(step, confirmed=False)
            if track.provenance.inputs_changed(before, after)
            else step,
            track.threshold,
            results[before],
            results[after],
            (results[first], results[last]),
            len(candidates),
            (track.stored.versions[after],),
            peer_ratio=peer_ratio,
            excuse=attribute(track, step, candidates, peer_ratio is not None, old, new),
            sources_differ=track.provenance.between(before, after).sources,
        )


def _drift(
    history: History, track: NormalizedTrack, steps: Sequence[Change], peers: Peers
) -> Iterator[Change]:
    measured, series = track.measured, track.series
    values = track.values[measured]
    if series.case.is_peer or values.min() <= 0 or any(not c.step.ratio for c in steps):
        return
    sign = -1 if series.benchmark.higher_is_better else 1
    costs = sign * np.log(values)
    for change in steps:
        costs[measured >= change.step.start] -= sign * math.log(change.step.ratio or 1)
    if (drift := find_drift(costs, track.threshold)) is None:
        return
    best, clear, latest = (int(measured[at]) for at in (drift.best, drift.clear, -1))
    old = float(np.median(values[drift.best - 1 : drift.best + 2]))
    new = old * math.exp(sign * drift.loss)
    step = Step((ChangePoint(best, clear),), old, new, old * drift.error, confirmed=True)
    until_best, lately = slice(0, best + 1), slice(int(measured[-3]), latest + 1)
    peer_ratio = peers.moved_alike(track, step, until_best, lately)
    difference = track.provenance.between(best, latest)
    around = history.results[best], history.results[clear]
    yield Change(
        track.stored,
        step,
        track.threshold,
        *around,
        (around[0], history.results[latest]),
        versions=(track.stored.versions[clear],),
        kind="drift",
        peer_ratio=peer_ratio,
        excuse="unchanged" if difference.is_nothing else "machine" if peer_ratio else None,
        sources_differ=difference.sources,
    )
