"""Estimates how noisy a series is along its length, and which of its points are outliers."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, median_filter, percentile_filter

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

OUTLIER_SIGMAS = 4.0
# An upper quartile rather than a median: timings that keep landing on a second value are noise.
_PERCENTILE = 75
_PERCENTILE_IN_SIGMAS = 1.1503 * np.sqrt(2)  # of the absolute difference of two normal values
_WINDOW = 61


def local_noise(values: Floats, floor: float) -> Floats:
    """Estimates each point's standard deviation from differences, which steps barely move."""
    jumps = np.abs(np.diff(values)) / _PERCENTILE_IN_SIGMAS
    overall = float(np.percentile(jumps, _PERCENTILE, method="lower"))
    noise = np.full(len(values), overall)
    if len(jumps) > _WINDOW:
        nearby = percentile_filter(jumps, _PERCENTILE, size=_WINDOW, mode="reflect")
        nearby = np.append(nearby, nearby[-1])
        # A window's estimate is itself noisy, so it counts only where it clearly differs.
        noise = np.where((nearby > 1.5 * overall) | (nearby < overall / 2), nearby, noise)
        # At the edge of a noisy stretch, half the window is quiet.
        noise = maximum_filter1d(noise, _WINDOW // 3)
    # Variances too far apart would break the fit's factorisation.
    return noise.clip(min=max(floor, 1e-5 * noise.max()))


def inliers(values: Floats, noise: Floats) -> Indices:
    """Returns all points but spikes of one or two. The edges of steps and both ends stay."""
    kept = np.arange(len(values))
    while True:
        middle = median_filter(values[kept], size=5, mode="nearest")
        close = np.abs(values[kept] - middle) <= OUTLIER_SIGMAS * noise[kept]
        if close.all():
            break
        kept = kept[close]
    # Between a spike and a step, an ordinary point looked like a spike itself.
    following = np.searchsorted(kept, np.arange(len(values)))
    sides = middle[following], middle[np.maximum(following - 1, 0)]
    distances = np.minimum(*(np.abs(values - side) for side in sides))
    return np.flatnonzero(distances <= OUTLIER_SIGMAS * noise)
