"""Times single steps across ranks."""

import gc
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.distributed as dist

PERCENTILES = (50, 90, 95, 99, 99.9)


def step_metrics(seconds: Sequence[float]) -> dict[str, float]:
    """The mean and the percentiles, in milliseconds."""
    times = 1e3 * np.asarray(seconds)
    percentiles = {f"step_times_{p}": float(np.percentile(times, p)) for p in PERCENTILES}
    return {"step_times": float(times.mean()), **percentiles}


def time_steps(step: Callable[[], object], count: int, device: torch.device) -> list[float]:
    """For each step, the seconds of its slowest rank. The ranks start each step together."""
    token = torch.zeros(1, device=device)
    synchronize = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    seconds = []
    gc.disable()
    try:
        for _ in range(count):
            dist.all_reduce(token)
            synchronize()
            started = time.perf_counter()
            step()
            synchronize()
            seconds.append(time.perf_counter() - started)
    finally:
        gc.enable()
    return largest_over_ranks(seconds, device)


def largest_over_ranks(numbers: Sequence[float], device: torch.device) -> list[float]:
    """NaN counts as infinite: a maximum may lose it."""
    own = torch.tensor(numbers, dtype=torch.float64, device=device).nan_to_num(torch.inf, torch.inf)
    dist.all_reduce(own, dist.ReduceOp.MAX)
    return own.tolist()
