"""Estimates the ratio of two sets of per-process values, with a confidence interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

# From this many processes on, the highest and lowest fifth are trimmed as possible outliers.
_TRIM_FROM = 6
_TRIMMED_SHARE = 0.2
# Values form two modes when the gap between them is this many times the spread within them.
_MODE_GAP = 10
_SAME_MODE_SHARES_P = 0.01


@dataclass(frozen=True)
class Interval:
    """The ratio after / before, with bounds that each hold with probability 1 - alpha."""

    ratio: float
    low: float
    high: float

    def inverse(self) -> "Interval":
        return Interval(*(1 / r if r > 0 else math.inf for r in (self.ratio, self.high, self.low)))


@dataclass(frozen=True)
class _Estimate:
    size: float
    variance: float
    freedom: float


def is_within(ratio: float, tolerance: float) -> bool:
    return 1 / (1 + tolerance) < ratio < 1 + tolerance


def ratio_interval(before: Sequence[float], after: Sequence[float], alpha: float) -> Interval:
    """Computes Welch's interval on logarithms, or Yuen's trimmed form given enough processes."""
    if min(*before, *after) > 0:
        old, new = sorted(map(math.log, before)), sorted(map(math.log, after))
        difference = _within_modes(old, new) or _difference(old, new)
        return Interval(*(math.exp(min(bound, 700)) for bound in _bounds(difference, alpha)))
    # Zero and negative values have no logarithm: take the change relative to the old size.
    scale = abs(statistics.median(before))
    changes = _bounds(_difference(sorted(before), sorted(after)), alpha)
    return Interval(
        *(1 + (c / scale if scale else c and math.copysign(math.inf, c)) for c in changes)
    )


def _bounds(difference: _Estimate, alpha: float) -> tuple[float, float, float]:
    margin = difference.variance**0.5
    if 0 < margin < math.inf:
        # Imported late: it is a fifth of the start of a command, and many never get here.
        from scipy import special

        margin *= -float(special.stdtrit(difference.freedom, alpha))
    return difference.size, difference.size - margin, difference.size + margin


def _difference(old: list[float], new: list[float]) -> _Estimate:
    first, second = _centre(old), _centre(new)
    size = second.size - first.size
    if (len(old) == 1) != (len(new) == 1):
        # A lone process is taken to vary as the other side's do.
        several, count = (second, len(new)) if len(old) == 1 else (first, len(old))
        return _Estimate(size, several.variance * (count + 1), several.freedom)
    variance = first.variance + second.variance
    freedom = 1.0
    if 0 < variance < math.inf:
        freedom /= sum((side.variance / variance) ** 2 / side.freedom for side in (first, second))
    return _Estimate(size, variance, freedom)


def _centre(ordered: list[float]) -> _Estimate:
    """Returns the trimmed mean, and the variance of that estimate."""
    count = len(ordered)
    if count == 1:
        return _Estimate(ordered[0], math.inf, 1)
    cut = int(count * _TRIMMED_SHARE) if count >= _TRIM_FROM else 0
    kept = ordered[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    variance = statistics.variance(winsorised) * (count - 1) / (len(kept) * (len(kept) - 1))
    return _Estimate(statistics.mean(kept), variance, len(kept) - 1)


def _within_modes(old: list[float], new: list[float]) -> _Estimate | None:
    """Compares like with like when processes land on one of two distinct speeds.

    Returns None unless both commits visit both speeds, about equally often.
    """
    pooled = sorted(old + new)
    if len(pooled) < 2 * _TRIM_FROM:
        return None
    gap, edge = max((b - a, a) for a, b in pairwise(pooled))
    modes = [
        ([v for v in old if (v > edge) == slow], [v for v in new if (v > edge) == slow])
        for slow in (False, True)
    ]
    if not all(a and b for a, b in modes):
        return None
    groups = [group for mode in modes for group in mode]
    freedom = len(pooled) - len(groups)
    variance = sum(statistics.pvariance(group) * len(group) for group in groups) / freedom
    if gap < _MODE_GAP * variance**0.5 or _share_p_value(groups) < _SAME_MODE_SHARES_P:
        return None
    weights = [1 / (1 / len(a) + 1 / len(b)) for a, b in modes]
    shifts = [statistics.mean(b) - statistics.mean(a) for a, b in modes]
    return _Estimate(statistics.fmean(shifts, weights), variance / sum(weights), freedom)


def _share_p_value(groups: list[list[float]]) -> float:
    """Does Fisher's exact test. scipy.stats has it, but would add a second to most gates."""
    old_fast, new_fast, old_slow, new_slow = map(len, groups)
    old, new, fast = old_fast + old_slow, new_fast + new_slow, old_fast + new_fast
    ways = [math.comb(old, count) * math.comb(new, fast - count) for count in range(fast + 1)]
    return sum(each for each in ways if each <= ways[old_fast]) / sum(ways)
