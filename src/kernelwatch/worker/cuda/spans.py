"""Device time between events on torch's current stream."""

import time
from collections.abc import Callable

import torch

from kernelwatch.model.record import GpuState
from kernelwatch.worker import cuda_driver
from kernelwatch.worker.cuda import bursts
from kernelwatch.worker.cuda.bursts import Action
from kernelwatch.worker.cuda.memory_traffic import persisting_bytes
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.cuda.rotation import l2_bytes
from kernelwatch.worker.stalls import median_with_stalls

_CYCLES_PER_SECOND = 2e9
# Even on an idle GPU, the first wait after a call can take tens of microseconds.
_CLEARLY_BUSY_SECONDS = 1e-4


def hold_stream(seconds: float) -> None:
    """Keeps the GPU busy for roughly this long, while the host queues what is to be timed."""
    torch.cuda._sleep(int(seconds * _CYCLES_PER_SECOND))


def l2_flusher() -> Action:
    # Evicts by reading: writing would leave dirty lines for the timed code to write back.
    buffer = torch.ones(l2_bytes(), dtype=torch.float32, device="cuda")
    return buffer.max


def unpin_lines() -> None:
    """No flush evicts what a kernel has made persist in L2."""
    if persisting_bytes():
        torch.cuda.synchronize()
        cuda_driver.call("cuCtxResetPersistingL2Cache")
        hold_stream(2e-4)


def span_seconds(timed: Action) -> float:
    """Takes a rough time for one run, to plan with. A slow host must not lengthen it."""
    hold_stream(5e-4)
    start, end = _between_events(timed)
    end.synchronize()
    return max(start.elapsed_time(end) / 1e3, 1e-6)


def outlasts_the_stream(call: Action) -> bool:
    """Says whether the GPU seems still at work once the current stream has finished the call."""
    return _wait_after_the_stream(call) > _CLEARLY_BUSY_SECONDS


def surely_outlasts_the_stream(ready_call: Callable[[], Action]) -> bool:
    """After a long call the driver itself can be slow to answer, but only work ends by waiting."""
    seconds = _wait_after_the_stream(ready_call())
    if seconds > _CLEARLY_BUSY_SECONDS:
        seconds -= _wait_after_the_stream(ready_call(), pause=2 * seconds)
    return seconds > _CLEARLY_BUSY_SECONDS


def _wait_after_the_stream(call: Action, pause: float = 0.0) -> float:
    stream = torch.cuda.current_stream()
    # The call may read its inputs on another stream than the one that made them.
    torch.cuda.synchronize()
    call()
    stream.synchronize()
    if pause:
        time.sleep(pause)
    waits = []
    for _ in range(2):
        started = time.perf_counter()
        torch.cuda.synchronize()
        waits.append(time.perf_counter() - started)
    return waits[0] - waits[1]


def median_span(
    prepare: Action, timed: Action, monitor: GpuMonitor, is_compute_bound: bool
) -> tuple[float, GpuState]:
    """Measures how long `timed` keeps the GPU busy. `prepare` runs before each span."""
    if is_compute_bound:
        bursts.rest()
    prepare()
    estimate = span_seconds(timed)
    warm, count = bursts.repetitions(estimate)
    pause = bursts.pause_before_each(estimate) if is_compute_bound else 0.0
    hold_stream(2e-4)
    spans = []
    for _ in range(warm + count):
        if pause:
            hold_stream(pause)
        prepare()
        spans.append(_between_events(timed))
    state = monitor.state()
    torch.cuda.synchronize()
    return median_with_stalls([a.elapsed_time(b) / 1e3 for a, b in spans[warm:]]), state


def _between_events(timed: Action) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    timed()
    end.record()
    return start, end
