"""Answers an `Inspect`: calls a case a few times, and reports what the calls launched."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import torch
from cuda.bindings import driver

from kernelwatch.model.inspection import Inspection, Multiprocessor
from kernelwatch.model.messages import Inspect
from kernelwatch.worker.cuda.launches import checked
from kernelwatch.worker.cuda.rotation import Rotation, memory_bytes
from kernelwatch.worker.cuda.spans import Action, hold_stream, l2_flusher
from kernelwatch.worker.cuda.tracing import Trace, Tracer
from kernelwatch.worker.suites.instance import InstanceFactory, one_at_a_time

# Two show whether every call launches the same. More steady the times.
_FEWEST_CALLS, _MOST_CALLS, _ENOUGH_SECONDS = 2, 5, 0.05
# Several processes may be inspecting at once.
_KEPT_SHARE_OF_MEMORY = 0.03


class Inspector:
    """One per process, made before the process uses CUDA."""

    def __init__(self) -> None:
        self._tracer = Tracer()

    def inspect(self, make: InstanceFactory, request: Inspect) -> Inspection:
        self._tracer.begin_case()
        with_times = "times" in request.wanted and request.case.benchmark.is_timed
        traces = self._traces(one_at_a_time(make), request, with_times)
        last = traces[-1]
        untimed = [[replace(each, seconds=None) for each in trace.launches] for trace in traces]
        launches, unknown = untimed[-1], last.doubt
        if any(each != launches for each in untimed):
            traces, unknown = [last], "its launches differ from call to call"
        if with_times:
            launches = [
                replace(same[0], seconds=round(statistics.median(k.seconds or 0 for k in same), 9))
                for same in zip(*(trace.launches for trace in traces), strict=True)
            ]
        strays = request.timed_by == "events" and bool(last.streams - self._current_stream())
        found = Inspection(tuple(launches), unknown, uses_other_streams=strays)
        if "machine_code" not in request.wanted:
            return found
        code = {key: cubin.machine_code(symbol) for key, (symbol, cubin) in last.cubins.items()}
        return replace(found, machine_code=code, multiprocessor=_multiprocessor())

    def leave_the_default_stream(self) -> None:
        """As the timers do. Otherwise work on it would pass for work on the current stream."""
        torch.cuda.synchronize()
        if torch.cuda.current_stream() == torch.cuda.default_stream():
            torch.cuda.set_stream(torch.cuda.Stream())

    def end_case(self) -> None:
        """After its teardown."""
        if torch.cuda.memory_reserved() > _KEPT_SHARE_OF_MEMORY * memory_bytes():
            torch.cuda.empty_cache()

    def _traces(self, make: InstanceFactory, request: Inspect, with_times: bool) -> list[Trace]:
        if not request.case.benchmark.is_timed:
            # A `track_` method may be slow. Its first call has one-off work, if it has any.
            first = self._tracer.trace(make().call)
            is_done = not first.launches and request.case.world_size is None
            return [first if is_done else self._tracer.trace(make().call)]
        # All ranks must make the same number of calls. They are timed with a warm cache.
        is_cold = with_times and request.case.world_size is None
        traces, seconds = [], 0.0
        for call in itertools.islice(ready_calls(make), _MOST_CALLS if is_cold else _FEWEST_CALLS):
            if is_cold:
                self._flush()
            traces.append(self._tracer.trace(call))
            seconds += sum(launch.seconds or 0 for launch in traces[-1].launches)
            if len(traces) >= _FEWEST_CALLS and seconds > _ENOUGH_SECONDS:
                break
        return traces

    def _current_stream(self) -> set[int]:
        """Under CUPTI's number for it."""
        return self._tracer.trace(lambda: hold_stream(1e-6)).streams

    @cached_property
    def _flush(self) -> Action:
        return l2_flusher()


def ready_calls(make: InstanceFactory) -> Iterator[Action]:
    """Calls that meet the inputs that `setup` made, after the one-off work of the first calls."""
    first, inputs = make(), Rotation()
    inputs.add(first)
    # A call may read its inputs on another stream than the one that wrote them.
    torch.cuda.synchronize()
    first.call()
    torch.cuda.synchronize()
    inputs.restore()
    torch.cuda.synchronize()
    try:
        first.call()
    except (torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except Exception:
        # Legal in asv, which runs `setup` before every call.
        while True:
            yield make().call
    while True:
        torch.cuda.synchronize()
        inputs.restore()
        yield first.call


def call_for_profiler(make: InstanceFactory) -> Inspection:
    """Marks one call for the profiler that this process runs under."""
    call = next(ready_calls(make))
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        call()
        torch.cuda.synchronize()
    return Inspection()


def _multiprocessor() -> Multiprocessor:
    def limit(name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(attribute, torch.cuda.current_device())))

    shared = ("THREADS", "BLOCKS", "REGISTERS", "SHARED_MEMORY")
    names = [
        *(f"MAX_{each}_PER_MULTIPROCESSOR" for each in shared),
        "RESERVED_SHARED_MEMORY_PER_BLOCK",
    ]
    return Multiprocessor(*map(limit, names))
