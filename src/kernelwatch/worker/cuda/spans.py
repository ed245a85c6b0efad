"""Device time between events, and the host's time per eager call."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from kernelwatch.model.record import GpuState
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.cuda.rotation import Rotation, l2_bytes

Action = Callable[[], Any]

# A burst: it ends before the power limit starts to lower the clock.
_WARM_SECONDS = 0.003
_TIMED_SECONDS = 0.012
_FEWEST_REPETITIONS, _MOST_REPETITIONS = 5, 25
_REST_SECONDS, _REST_MULTIPLE = 0.1, 3
_HOST_CALLS, _HOST_BATCH, _HOST_SECONDS = 192, 64, 0.015
_CYCLES_PER_SECOND = 2e9
# Waiting for an idle GPU takes a few microseconds.
_CLEARLY_BUSY_SECONDS = 3e-5


def hold_stream(seconds: float) -> None:
    """Keeps the GPU busy for roughly this long, while the host queues what is to be timed."""
    torch.cuda._sleep(int(seconds * _CYCLES_PER_SECOND))


def rest() -> None:
    """Lets the power drawn by earlier work drain away, so that every burst starts alike."""
    torch.cuda.synchronize()
    time.sleep(_REST_SECONDS)


def l2_flusher() -> Action:
    # Evicts by reading: writing would leave dirty lines for the timed code to write back.
    buffer = torch.ones(l2_bytes(), dtype=torch.float32, device="cuda")
    return buffer.max


def span_seconds(timed: Action) -> float:
    """A rough time for one run, to plan with."""
    hold_stream(1e-4)
    start, end = _between_events(timed)
    end.synchronize()
    return max(start.elapsed_time(end) / 1e3, 1e-6)


def outlasts_the_stream(call: Action) -> bool:
    """Whether the GPU is still at work after the call, once the current stream has finished."""
    stream = torch.cuda.current_stream()
    # The call may read its inputs on another stream than the one that made them.
    torch.cuda.synchronize()
    call()
    stream.synchronize()
    waits = []
    for _ in range(2):
        started = time.perf_counter()
        torch.cuda.synchronize()
        waits.append(time.perf_counter() - started)
    return waits[0] - waits[1] > _CLEARLY_BUSY_SECONDS


def repetitions(estimate: float) -> tuple[int, int]:
    """How often something that takes about this long runs to warm up, and then to be timed."""
    warm = min(int(_WARM_SECONDS / estimate), _MOST_REPETITIONS)
    count = min(max(math.ceil(_TIMED_SECONDS / estimate), _FEWEST_REPETITIONS), _MOST_REPETITIONS)
    return warm, count


def median_span(
    prepare: Action, timed: Action, monitor: GpuMonitor, is_compute_bound: bool
) -> tuple[float, GpuState]:
    """Seconds that `timed` keeps the GPU busy. `prepare` runs before each span, outside it."""
    if is_compute_bound:
        rest()
    prepare()
    estimate = span_seconds(timed)
    warm, count = repetitions(estimate)
    # Spans too long to share one burst would run into the power limit, each process differently.
    rests = is_compute_bound and estimate * _FEWEST_REPETITIONS > _TIMED_SECONDS
    hold_stream(2e-4)
    spans = []
    for _ in range(warm + count):
        if rests:
            hold_stream(min(_REST_MULTIPLE * estimate, _REST_SECONDS))
        prepare()
        spans.append(_between_events(timed))
    state = monitor.state()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in spans[warm:]) / 1e3, state


def host_seconds_per_call(rotation: Rotation, restore: Action) -> float:
    """In batches too short to fill the launch queue, so the host never waits for the GPU."""
    calls = [instance.call for instance in rotation.instances[:_HOST_BATCH]]
    times: list[float] = []
    deadline = time.perf_counter() + _HOST_SECONDS
    while len(times) < _HOST_CALLS and (len(times) < 3 or time.perf_counter() < deadline):
        restore()
        for call in calls:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        torch.cuda.synchronize()
    return statistics.median(times)


def _between_events(timed: Action) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    timed()
    end.record()
    return start, end
