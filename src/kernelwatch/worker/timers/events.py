"""Times single calls between CUDA events, for code that a graph cannot replay."""

from kernelwatch.model.sample import Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker.cuda import spans
from kernelwatch.worker.suites.instance import InstanceFactory
from kernelwatch.worker.timers.device import Device
from kernelwatch.worker.timers.host_time import host_values
from kernelwatch.worker.timers.timer import timed_alone, without_collection


class EventsTimer:
    def __init__(self, device: Device) -> None:
        self._device = device

    @without_collection()
    def measure(self, make: InstanceFactory, task: Time) -> Sample:
        calls, sample = self._device.checked_case(make, task)
        on_the_host = host_values(lambda: [calls.ready().call], task.wants_pace)

        def prepare() -> None:
            spans.unpin_lines()
            calls.restore()
            self._device.flush()
            # Long enough for the host to queue the whole call before the GPU starts on it.
            spans.hold_stream(min(2 * on_the_host["host_time"] + 2e-4, 0.02))

        seconds, state = spans.median_span(
            prepare,
            lambda: calls.instance.call(),
            self._device.monitor,
            sample.calibration.bound == "compute",
        )
        return timed_alone(sample, "events", seconds, on_the_host, state)
