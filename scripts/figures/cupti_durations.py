"""Kernel durations as CUPTI reports them: a yardstick that shares no code with the tracker."""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

_ROTATION_BYTES = 1e9
_MOST_CALLS = 200
_PASSES = 7


def kernel_seconds(
    make: Callable[[], Any], call: Callable[[Any], Any], eager: bool = False
) -> float:
    """Summed kernel durations per call, back to back over distinct inputs; the median pass."""
    instances = [make()]
    count = min(_MOST_CALLS, max(4, int(_ROTATION_BYTES / instances[0].bytes_moved)))
    instances += [make() for _ in range(count - 1)]

    def call_each() -> None:
        for instance in instances:
            call(instance)

    def queued_calls() -> None:
        # The host gets ahead, so that no kernel waits for it.
        torch.cuda._sleep(count * 200_000)
        call_each()

    call_each()
    one_pass = queued_calls
    if not eager:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call_each()
        one_pass = graph.replay
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(_PASSES):
            one_pass()
        torch.cuda.synchronize()
    events = profiler.profiler.kineto_results.events()
    on_gpu = [e for e in events if e.device_type().name == "CUDA" and "spin_kernel" not in e.name()]
    durations = [event.duration_ns() for event in sorted(on_gpu, key=lambda e: e.start_ns())]
    size, lost = divmod(len(durations), _PASSES)
    if lost or not size:
        raise RuntimeError(f"CUPTI reported {len(durations)} kernels for {_PASSES} equal passes")
    totals = [sum(durations[start : start + size]) for start in range(0, len(durations), size)]
    return statistics.median(totals) / count / 1e9
