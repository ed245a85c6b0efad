"""Answers a `Trace`: calls a case a few times, and reports what the calls launched."""

import statistics
from dataclasses import replace

from kernelwatch.model.inspection import Inspection, Multiprocessor
from kernelwatch.model.tasks import Trace
from kernelwatch.worker import accelerators, cuda_driver, turns
from kernelwatch.worker.cuda.memory_traffic import flush_cache
from kernelwatch.worker.cuda.tracing import TracedCall, Tracer
from kernelwatch.worker.repeated_calls import RepeatedCalls
from kernelwatch.worker.suites.instance import InstanceFactory, one_at_a_time

# Two show whether every call launches the same. More steady the times.
_FEWEST_CALLS, _MOST_CALLS, _ENOUGH_SECONDS = 2, 5, 0.05
# Several processes may be inspecting at once.
_KEPT_SHARE_OF_MEMORY = 0.03


class Inspector:
    """A process has one, which it makes before it uses CUDA."""

    def __init__(self) -> None:
        self._tracer = Tracer()

    def inspect(self, make: InstanceFactory, task: Trace) -> Inspection:
        self._tracer.begin_case()
        with_times = "times" in task.wanted and task.case.benchmark.is_timed
        traces = self._traces(make, task, with_times)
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
        is_elsewhere = task.timed_by == "events" and bool(last.streams - self._current_stream())
        found = Inspection(tuple(launches), unknown, uses_other_streams=is_elsewhere)
        if "machine_code" not in task.wanted:
            return found
        code = {key: cubin.machine_code(symbol) for key, (symbol, cubin) in last.cubins.items()}
        return replace(found, machine_code=code, multiprocessor=_multiprocessor())

    def leave_the_default_stream(self) -> None:
        """The timers do so too. Work on it would otherwise pass for the current stream's."""
        import torch

        torch.cuda.synchronize()
        if torch.cuda.current_stream() == torch.cuda.default_stream():
            torch.cuda.set_stream(torch.cuda.Stream())

    def end_case(self) -> None:
        """Call this after the case's teardown."""
        if accelerators.torch_build() != "cuda":
            return
        import torch

        from kernelwatch.worker.cuda.rotation import memory_bytes

        if torch.cuda.memory_reserved() > _KEPT_SHARE_OF_MEMORY * memory_bytes():
            torch.cuda.empty_cache()

    def _traces(self, make: InstanceFactory, task: Trace, with_times: bool) -> list[TracedCall]:
        if not task.case.benchmark.is_timed:
            # A `track_` method may be slow. Its first call has one-off work, if it has any.
            make = one_at_a_time(make)
            first = self._tracer.trace(make().call)
            is_done = not first.launches and task.case.world_size is None
            return [first if is_done else self._tracer.trace(make().call)]
        # All ranks must make the same number of calls. They are timed with a warm cache.
        is_cold = with_times and task.case.world_size is None
        calls, traces, seconds = _past_one_off_work(make), [], 0.0
        if with_times:
            turns.take()
        for _ in range(_MOST_CALLS if is_cold else _FEWEST_CALLS):
            call = calls.ready().call
            if is_cold:
                flush_cache()
            traces.append(self._tracer.trace(call))
            seconds += sum(launch.seconds or 0 for launch in traces[-1].launches)
            if len(traces) >= _FEWEST_CALLS and seconds > _ENOUGH_SECONDS:
                break
        return traces

    def _current_stream(self) -> set[int]:
        """Returns CUPTI's number for it."""
        from kernelwatch.worker.cuda.spans import hold_stream

        return self._tracer.trace(lambda: hold_stream(1e-6)).streams


def call_for_profiler(make: InstanceFactory) -> Inspection:
    """Marks one call for the profiler that this process runs under."""
    call = _past_one_off_work(make).ready().call
    cuda_driver.call_in_each_context("cuProfilerStart")
    call()
    accelerators.gpu_wait()()
    cuda_driver.call_in_each_context("cuProfilerStop")
    return Inspection()


def _past_one_off_work(make: InstanceFactory) -> RepeatedCalls:
    calls = RepeatedCalls(make)
    calls.instance.call()
    calls.second_call(lambda call: call())
    return calls


def _multiprocessor() -> Multiprocessor:
    # Their numbers in CUdevice_attribute.
    attributes = 39, 106, 82, 81, 111
    threads, blocks, registers, shared, reserved = map(cuda_driver.attribute, attributes)
    return Multiprocessor(threads, blocks, registers, shared, reserved)
