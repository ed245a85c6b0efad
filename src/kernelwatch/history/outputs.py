"""Finds the commits at which a case's outputs changed, and those at which they came back."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelwatch.compare.digests import output_differences
from kernelwatch.history.change import Change
from kernelwatch.history.provenance import NormalizedTrack
from kernelwatch.history.steps.detector import ChangePoint, Step
from kernelwatch.model.grouping import grouped
from kernelwatch.model.record import Origin
from kernelwatch.store.history import History

# Outputs that change at every commit would otherwise be held against all earlier ones.
_LOOK_BACK = 16


def find_output_changes(history: History, track: NormalizedTrack) -> Iterator[Change]:
    if track.series.metric != "value" or not track.series.can_regress:
        return
    found = {pair: track.provenance.between(*pair) for pair in _differing(track)}
    # Outputs that once moved by themselves may do so at any commit, so the gate has to confirm it.
    is_steady = not any(each.is_nothing and not each.hardware for each in found.values())
    for (before, after), difference in found.items():
        level = float(track.stored.values[before])
        around = history.results[before], history.results[after]
        yield Change(
            track.stored,
            Step((ChangePoint(before, after),), level, math.nan, 0.0, is_steady),
            0.0,
            *around,
            around,
            versions=(track.stored.versions[after],),
            kind="output",
            outputs=(track.provenance.origins[before], track.provenance.origins[after]),
            excuse="unchanged" if difference.sources is False else None,
            sources_differ=difference.sources,
        )


def _differing(track: NormalizedTrack) -> Iterator[tuple[int, int]]:
    """Holds each result against the last one before it that had the same inputs."""
    latest: dict[str, tuple[int, Origin]] = {}
    origins = track.provenance.origins
    for at in track.measured.tolist():
        if (new := origins[at]) and new.digest:
            before, old = latest.get(new.digest.inputs, (at, new))
            latest[new.digest.inputs] = at, new
            if old.digest is not new.digest and output_differences(old, new):
                yield before, at


def with_returns(oldest_first: Sequence[Change]) -> list[Change]:
    """Old outputs that come back fix all changes since, unless one of those was accepted."""
    kept = dict(enumerate(oldest_first))
    of_outputs = (at for at, each in kept.items() if each.kind == "output")
    for own in grouped(of_outputs, lambda at: kept[at].series).values():
        pending: list[int] = []
        for at in own:
            change = kept[at]
            # Two versions of a benchmark may both show the return.
            pending = [i for i in pending if kept[i].fixed_at in (None, change.after)]
            tried, new = pending[:1] + pending[-_LOOK_BACK:], change.outputs[1]
            undone = [i for i in tried if output_differences(kept[i].outputs[0], new) == []]
            if not undone:
                if change.worse:
                    pending = [] if change.state == "accepted" else [*pending, at]
                continue
            del kept[at]
            for i in pending[pending.index(undone[0]) :]:
                state = "fixed" if kept[i].state == "open" else kept[i].state
                kept[i] = replace(kept[i], fixed_at=change.after, state=state)
    return list(kept.values())


def with_marked_steps(history: History, changes: Sequence[Change]) -> list[Change]:
    """A gain that comes with other outputs is no plain gain."""
    others = grouped((e for e in changes if e.kind == "output"), lambda e: e.series.case)
    positions = history.positions

    def marked(step: Change) -> Change:
        first, last = (positions[each] for each in step.span)
        for each in others.get(step.series.case, ()):
            is_here = first < positions[each.after] and positions[each.before] < last
            if is_here and each.state != "noise":
                return replace(step, outputs=each.outputs)
        return step

    return [marked(each) if each.kind == "step" else each for each in changes]
