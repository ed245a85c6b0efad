"""Times single calls between CUDA events, for code that a graph cannot replay."""

from kernelwatch.model.sample import Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker.cuda import bursts, spans
from kernelwatch.worker.suites.instance import InstanceFactory
from kernelwatch.worker.timers.device import Device
from kernelwatch.worker.timers.timer import timed_alone, without_collection


class EventsTimer:
    def __init__(self, device: Device) -> None:
        self._device = device

    @without_collection()
    def measure(self, make: InstanceFactory, task: Time) -> Sample:
        calls, sample = self._device.checked_case(make, task)
        host_seconds = bursts.host_seconds_per_call(lambda: [calls.ready().call])

        def prepare() -> None:
            spans.unpin_lines()
            calls.restore()
            self._device.flush()
            # Long enough for the host to queue the whole call before the GPU starts on it.
            spans.hold_stream(min(2 * host_seconds + 2e-4, 0.02))

        seconds, state = spans.median_span(
            prepare,
            lambda: calls.instance.call(),
            self._device.monitor,
            sample.calibration.bound == "compute",
        )
        return timed_alone(sample, "events", seconds, host_seconds, state)
