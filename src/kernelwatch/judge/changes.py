"""Turns the steps in a history's series into changes: at which commit, and whose doing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernelwatch.judge.steps.detector import DEFAULT_THRESHOLD, Place, Step, find_steps
from kernelwatch.judge.steps.noise import Mask
from kernelwatch.judge.steps.strays import stray_runs
from kernelwatch.model.metrics import HOST_TIMED
from kernelwatch.store.history import CaseHistory, History
from kernelwatch.store.result_file import Run

HardwareChanged = Callable[[CaseHistory, Run, Run], bool]

_SPAN_COVERAGE = 0.9
_NEARBY = 20
_PEER_WINDOW = 9
# New hardware does not scale all kernels alike: ours may move this much further than the peers.
_PEER_LEEWAY = 1.2


@dataclass(frozen=True)
class Change:
    series: CaseHistory
    step: Step
    before: Run
    after: Run
    span: tuple[Run, Run]
    """`before` and `after`, or further apart where noise blurs the step's place."""
    places: int
    """How many places within `span` are credible."""
    peer_ratio: float | None
    """How the peers moved, if they moved alike."""
    by_machine: bool

    @property
    def worse(self) -> bool:
        return (self.step.new < self.step.old) == self.series.benchmark.higher_is_better


def find_changes(history: History, hardware_changed: HardwareChanged) -> list[Change]:
    """Every step of every series, oldest commit first."""
    if not history.series or not history.runs:
        return []
    strays = _strays(history)
    superseded = _superseded(history.series)
    found = [
        (series, step)
        for series in history.series
        for step in _steps(series, strays)
        # No later result will ever confirm a step at the end of an old version.
        if step.confirmed or series not in superseded
    ]
    placed = zip(found, _pooled_places(found, len(history.runs)), strict=True)
    bounds: defaultdict[CaseHistory, list[int]] = defaultdict(lambda: [0, len(history.runs)])
    for series, step in found:
        bounds[series].append(step.places[0].after)

    peers = [series for series in history.series if series.is_peer]
    changes = []
    for (series, step), places in sorted(placed, key=lambda pair: pair[1][0].after):
        before, after = history.runs[places[0].before], history.runs[places[0].after]
        first = history.runs[min(place.before for place in places)]
        last = history.runs[max(place.after for place in places)]
        peer_ratio = _peer_ratio(series, step, _controls(series, peers), bounds[series])
        by_machine = peer_ratio is not None and hardware_changed(series, first, last)
        changes.append(
            Change(series, step, before, after, (first, last), len(places), peer_ratio, by_machine)
        )
    return changes


def threshold_of(series: CaseHistory) -> float:
    if series.benchmark.threshold is not None:
        return series.benchmark.threshold
    return HOST_TIMED if series.benchmark.metric == "host_time" else DEFAULT_THRESHOLD


def _strays(history: History) -> Mask:
    times = [series.values for series in history.series if series.benchmark.unit == "seconds"]
    return stray_runs(np.reshape(times, (len(times), len(history.runs))))


def _steps(series: CaseHistory, strays: Mask) -> list[Step]:
    """The steps that show through all runs, and the finer ones seen on the usual host alone."""
    steps = find_steps(series.values, threshold_of(series))
    if not strays.any():
        return steps
    visits = set(_visits_to_other_hosts(series, steps, strays))
    steps = [step for step in steps if step not in visits]
    finer = find_steps(np.where(strays, np.nan, series.values), threshold_of(series))
    return steps + [
        step for step in finer if step.confirmed and not any(_same(step, each) for each in steps)
    ]


def _visits_to_other_hosts(series: CaseHistory, steps: list[Step], strays: Mask) -> Iterator[Step]:
    for there, back in pairwise(steps):
        visit = strays[there.places[0].after : back.places[0].after]
        returns = abs(back.new - there.old) < abs(there.new - there.old) / 2
        if returns and len(visit) < _NEARBY and visit.all():
            yield from (there, back)
    for step in steps:
        start = step.places[0].after
        if not step.confirmed and strays[start:].all():
            earlier = series.values[:start]
            lately = earlier[np.isfinite(earlier)][-2 * _NEARBY :]
            if lately.min() <= step.new <= lately.max():
                yield step


def _same(one: Step, other: Step) -> bool:
    here, there = one.places[0], other.places[0]
    apart = max(here.before - there.after, there.before - here.after)
    return (one.new > one.old) == (other.new > other.old) and apart < _NEARBY


def _superseded(all_series: Sequence[CaseHistory]) -> set[CaseHistory]:
    """The series whose benchmark has since been measured in another version."""
    ends = {each: np.flatnonzero(np.isfinite(each.values)).max(initial=-1) for each in all_series}
    newest = {each.benchmark.name: each.version for each in sorted(ends, key=ends.__getitem__)}
    return {each for each in all_series if each.version != newest[each.benchmark.name]}


def _pooled_places(found: Sequence[tuple[CaseHistory, Step]], run_count: int) -> list[list[Place]]:
    """Each step's credible places, likeliest first.

    One commit often moves many cases, and noise scatters their steps over its neighbours. So a
    commit gains weight by the other cases' steps on it, beyond the number that chance explains.
    """
    cases_at = defaultdict(set)
    for series, step in found:
        cases_at[step.places[0].after].add((series.benchmark.method, series.params))
    rate = sum(map(len, cases_at.values())) / run_count
    by_chance = rate + 4 * math.sqrt(rate)

    pooled = []
    for series, step in found:
        weights = {}
        for place in step.places:
            others = cases_at[place.after] - {(series.benchmark.method, series.params)}
            weights[place] = place.odds * (1 + max(len(others) - by_chance, 0) / rate)
        ranked = sorted(weights, key=weights.__getitem__, reverse=True)
        covered = np.cumsum([weights[place] for place in ranked])
        pooled.append(ranked[: np.searchsorted(covered, _SPAN_COVERAGE * covered[-1]) + 1])
    return pooled


def _controls(series: CaseHistory, peers: Sequence[CaseHistory]) -> list[list[CaseHistory]]:
    """Groups of peers to compare a series with, the closest first."""
    if series.is_peer:
        return [[series]]
    ours = series.benchmark
    kind = ours.unit, ours.metric
    same_metric = [peer for peer in peers if (peer.benchmark.unit, peer.benchmark.metric) == kind]
    same_benchmark = [peer for peer in same_metric if peer.benchmark.name == ours.name]
    same_shape = [peer for peer in same_benchmark if _shape(peer) == _shape(series)]
    return [same_shape, same_benchmark, same_metric]


def _shape(series: CaseHistory) -> list[str]:
    named = zip(series.benchmark.param_names, series.params, strict=False)
    return [value for name, value in named if name != "provider"]


def _peer_ratio(
    series: CaseHistory, step: Step, controls: list[list[CaseHistory]], bounds: Sequence[int]
) -> float | None:
    """How the closest peers moved across a step, if that accounts for it."""
    if step.old <= 0 or step.new <= 0:
        return None
    split = step.places[0].after
    start = max(bound for bound in bounds if bound < split)
    end = min(bound for bound in bounds if bound > split)
    for group in controls:
        shifts = [shift for peer in group if (shift := _shift(peer, start, split, end)) is not None]
        if shifts:
            ours, theirs = math.log(step.new / step.old), float(np.median(shifts))
            along = theirs if ours > 0 else -theirs
            slack = max(threshold_of(series), 3 * step.error / step.old)
            alike = abs(ours) <= min(2 * along, _PEER_LEEWAY * along + slack)
            return math.exp(theirs) if alike else None
    return None


def _shift(series: CaseHistory, start: int, split: int, end: int) -> float | None:
    """The logarithm of the ratio across `split`."""
    old, new = series.values[start:split], series.values[split:end]
    old, new = old[old > 0][-_PEER_WINDOW:], new[new > 0][:_PEER_WINDOW]
    return math.log(np.median(new)) - math.log(np.median(old)) if len(old) and len(new) else None
