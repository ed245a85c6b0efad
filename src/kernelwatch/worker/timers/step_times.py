"""Sums up the times of single steps."""

from collections.abc import Sequence

import numpy as np

from kernelwatch.model.metrics import STEP_PERCENTILES


def step_metrics(seconds: Sequence[float]) -> dict[str, float]:
    """Returns the mean and the percentiles, in milliseconds."""
    times = 1e3 * np.asarray(seconds)
    percentiles = {name: float(np.percentile(times, p)) for name, p in STEP_PERCENTILES.items()}
    return {"step_times": float(times.mean()), **percentiles}
