"""Confirms a step from two neighbouring results, by their processes and a change of the code.

The move must pass the test of `asv compare` and exceed four times the series' noise. Without a new
signature, or on the host's clock, it must also reach two thresholds and have no like spike nearby.
"""

import bisect
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernelwatch.compare.agreement import is_host_timed
from kernelwatch.compare.pair import compare
from kernelwatch.history.provenance import NormalizedTrack
from kernelwatch.history.steps.detector import FEWEST_RESULTS, ChangePoint, Step
from kernelwatch.history.steps.gpu_offsets import LARGEST_GPU_OFFSET
from kernelwatch.history.steps.noise import OUTLIER_SIGMAS, Floats
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import Point
from kernelwatch.model.settings import Settings

_LEVEL_WINDOW = 9
_JUMPS_FOR_NOISE = 7
_MEDIAN_JUMP_IN_SIGMAS = 0.6745 * math.sqrt(2)
_NEARBY = 100
# Most commits change the package, so without a new signature a move must be larger to be clear.
_THRESHOLDS_WITHOUT_SIGNATURE, _LEAST_WITHOUT_SIGNATURE = 2, 0.03


@dataclass(frozen=True)
class Jump:
    """A move between neighbouring results that is at least as large as the threshold."""

    track: NormalizedTrack
    before: int
    after: int
    size: float  # the logarithm of the ratio
    is_recurring: bool  # whether results nearby jump that way, and straight back


def candidate_jumps(track: NormalizedTrack) -> Iterator[Jump]:
    """Yields the jumps that the values and their origins allow, without reading any evidence."""
    measured = track.measured
    sizes = _log_ratios(track.values[measured])
    least = max(math.log1p(track.threshold), OUTLIER_SIGMAS * _noise(track, sizes))
    for at in np.flatnonzero(np.abs(sizes) >= least).tolist():
        before, after = measured[at : at + 2].tolist()
        difference = track.provenance.between(before, after)
        has_evidence = all(track.provenance.origins[index] for index in (before, after))
        may_be_code = difference.sources is not False and difference.signature is not False
        if len(measured) < FEWEST_RESULTS or (has_evidence and may_be_code):
            yield Jump(track, before, after, float(sizes[at]), _is_recurring(sizes, at))


def judged_jump(jump: Jump, settings: Settings, alpha: Callable[[int, int], float]) -> Step | None:
    """A clear jump is a confirmed step. In a series too short to show noise, any is suspected."""
    track, ends = jump.track, (jump.before, jump.after)
    before, after = map(track.provenance.point, ends)
    verdict = compare(track.series, before, after, settings, alpha(*ends)).verdict
    if verdict is None or verdict.kind not in ("slower", "faster"):
        return None
    is_clear = _is_clear(jump, before, after)
    if not is_clear and len(track.measured) >= FEWEST_RESULTS:
        return None
    old, new = track.values[list(ends)].tolist()
    return Step((ChangePoint(*ends),), old, new, error=0.0, confirmed=is_clear)


def with_jumps(track: NormalizedTrack, steps: Sequence[Step], jumps: Sequence[Step]) -> list[Step]:
    """A jump confirms and places the step that it explains. Any other is added if it lasted."""
    if not jumps:
        return list(steps)
    found = list(steps)
    added = []
    for jump in jumps:
        if (step := next((each for each in found if _explains(jump, each)), None)) is None:
            added.append(jump)
        elif jump.confirmed:
            found[found.index(step)] = Step(jump.candidates, step.old, step.new, step.error, True)
    bounds = sorted({0, len(track.values), *(each.start for each in found + added)})
    taken = {each.start for each in found}
    lasting = (_as_levels(track, jump, bounds) for jump in added)
    found += (step for step in lasting if step and step.start not in taken)
    return sorted(found, key=lambda step: step.start)


def _log_ratios(values: Floats) -> Floats:
    if values.min() > 0:
        return np.diff(np.log(values))
    scale = np.minimum(np.abs(values[:-1]), np.abs(values[1:])).clip(min=1e-300)
    with np.errstate(over="ignore"):
        relative = (np.abs(np.diff(values)) / scale).clip(max=1e300)
    return np.asarray(np.sign(np.diff(values)) * np.log1p(relative))


def _noise(track: NormalizedTrack, sizes: Floats) -> float:
    """Jumps at a new signature are left out, or a kernel that is edited often would seem noisy."""
    origins = (track.provenance.origins[index] for index in track.measured.tolist())
    signatures = [origin and origin.signature for origin in origins]
    quiet = sizes[[not (old and new) or old == new for old, new in pairwise(signatures)]]
    if len(quiet) < _JUMPS_FOR_NOISE:
        return 0.0
    return float(np.median(np.abs(quiet))) / _MEDIAN_JUMP_IN_SIGMAS


def _is_recurring(sizes: Floats, at: int) -> bool:
    nearby = np.arange(max(at - _NEARBY, 0), min(at + _NEARBY, len(sizes) - 1))
    nearby = nearby[(nearby != at) & (nearby != at - 1)]
    there, back = sizes[nearby], sizes[nearby + 1]
    is_spike = (there * back < 0) & (np.minimum(np.abs(there), np.abs(back)) > abs(sizes[at]) / 2)
    return bool(is_spike.any())


def _is_clear(jump: Jump, before: Point, after: Point) -> bool:
    track, series = jump.track, jump.track.series
    difference = track.provenance.between(jump.before, jump.after)
    if difference.sources is False or difference.hardware or not (before.record and after.record):
        return False
    processes = [process_values(each, series.metric) for each in (before.record, after.record)]
    is_repeated = max(map(len, processes)) > 1 or _is_borne_out(jump)
    if not (before.is_whole and after.is_whole and is_repeated):
        return False
    is_other_gpu = track.gpu_ids[jump.before] != track.gpu_ids[jump.after]
    if is_other_gpu and abs(jump.size) < LARGEST_GPU_OFFSET:
        return False
    code_changed = track.provenance.code_changed(jump.before, jump.after)
    if code_changed and not is_host_timed(series, after.record):
        return True
    if not (code_changed or (code_changed is None and difference.sources)):
        return False
    if all(len(set(each)) == 1 < len(each) for each in processes):
        return True
    least = max(_THRESHOLDS_WITHOUT_SIGNATURE * track.threshold, _LEAST_WITHOUT_SIGNATURE)
    return abs(jump.size) >= math.log1p(least) and not jump.is_recurring


def _is_borne_out(jump: Jump) -> bool:
    """catch-up gives a result only one process if it matches its neighbour on the far side."""
    track, measured = jump.track, jump.track.measured.tolist()
    at = measured.index(jump.before)
    return any(
        track.provenance.between(*pair).signature is False
        and abs(_log_ratios(track.values[pair])[0]) < math.log1p(track.threshold)
        for pair in (measured[max(at - 1, 0) : at + 1], measured[at + 1 : at + 3])
        if len(pair) == 2
    )


def _explains(jump: Step, step: Step) -> bool:
    same_way = (jump.new > jump.old) == (step.new > step.old)
    return same_way and any(point.after == jump.start for point in step.candidates)


def _as_levels(track: NormalizedTrack, jump: Step, bounds: list[int]) -> Step | None:
    """Sizes a jump by the results on either side, which may show that it was an outlier."""
    split = jump.start
    at = bisect.bisect_left(bounds, split)
    earlier, later = (
        [value for value in track.values[start:end].tolist() if math.isfinite(value)]
        for start, end in ((bounds[at - 1], split), (split, bounds[at + 1]))
    )
    # Of two middle values, each level takes the one nearer to the other level.
    high, low = statistics.median_high, statistics.median_low
    rises = jump.new > jump.old
    old = (high if rises else low)(earlier[-_LEVEL_WINDOW:])
    new = (low if rises else high)(later[:_LEVEL_WINDOW])
    if (new > old) != rises or abs(new - old) < track.threshold * min(abs(old), abs(new)):
        return None
    return Step(jump.candidates, old, new, 0.0, jump.confirmed)
