"""Kernel durations as CUPTI reports them: a yardstick that shares no code with the tracker."""

import itertools
import statistics
import time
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
    """Returns the kernels' time per call, back to back over distinct inputs, in the median pass."""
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
    kernels = [event for event in _on_the_gpu(profiler) if not _is_pause(event)]
    # A kernel that overlaps the one before it counts from that one's end.
    ends = itertools.accumulate((event.end_ns() for event in kernels), max, initial=0)
    durations = [
        max(event.end_ns() - max(event.start_ns(), end), 0)
        for event, end in zip(kernels, ends, strict=False)
    ]
    size, lost = divmod(len(durations), _PASSES)
    if lost or not size:
        raise RuntimeError(f"CUPTI reported {len(durations)} kernels for {_PASSES} equal passes")
    totals = [sum(durations[start : start + size]) for start in range(0, len(durations), size)]
    return statistics.median(totals) / count / 1e9


def single_call_seconds(call: Callable[[], Any]) -> float:
    """Sums one call's durations on any stream, with a cold cache, for the median call."""
    evicting = torch.ones(2**26, device="cuda")
    call()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(3 * _PASSES):
            # Pauses mark where the call begins and ends.
            for step in evicting.sum, _pause, call, _pause:
                step()
                torch.cuda.synchronize()
                # For a library that launches from a thread of its own.
                time.sleep(1e-3 * (step is call))
    groups = itertools.groupby(_on_the_gpu(profiler), _is_pause)
    totals = [sum(e.duration_ns() for e in events) for is_pause, events in groups if not is_pause]
    if len(totals) != 6 * _PASSES:
        raise RuntimeError(
            f"CUPTI reported {len(totals)} groups of kernels for {3 * _PASSES} calls"
        )
    return statistics.median(totals[1::2]) / 1e9


def _pause() -> None:
    torch.cuda._sleep(1000)


def _is_pause(event: Any) -> bool:
    return "spin_kernel" in event.name()


def _on_the_gpu(profiler: profile) -> list[Any]:
    events = profiler.profiler.kineto_results.events()
    return sorted((e for e in events if e.device_type().name == "CUDA"), key=lambda e: e.start_ns())
