"""Reads the GPU's state from NVML. Nothing here changes it."""

from collections.abc import Callable
from typing import Any

import pynvml

from kernelwatch.model.record import GpuState

# NVML's clock event reasons, less "idle", which holds back nothing that runs.
_THROTTLE_REASONS = {
    pynvml.nvmlClocksEventReasonApplicationsClocksSetting: "application clocks",
    pynvml.nvmlClocksEventReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksEventReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksEventReasonSyncBoost: "sync boost",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "software thermal",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "hardware thermal",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power brake",
    pynvml.nvmlClocksEventReasonDisplayClockSetting: "display clocks",
}


class GpuMonitor:
    """It finds its GPU by UUID, since NVML's numbering ignores CUDA_VISIBLE_DEVICES."""

    def __init__(self, uuid: str) -> None:
        _ask(pynvml.nvmlInit)
        self._handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)

    def driver(self) -> str | None:
        version: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)
        return version

    def process_count(self) -> int | None:
        """Counts the GPU's compute processes, and so the caller too if it has a context."""
        if self._handle is None:
            return None
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        return None if processes is None else len(processes)

    def state(self) -> GpuState:
        """Call it while this process has work on the GPU."""
        if self._handle is None:
            return GpuState()
        clock = _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM)
        bits = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle) or 0
        processes = self.process_count()
        return GpuState(
            sm_clock_mhz=clock,
            throttle_reasons=tuple(name for bit, name in _THROTTLE_REASONS.items() if bits & bit),
            # Counted, not matched by id: in a container NVML may report the host's ids.
            other_processes=processes - 1 if processes else None,
        )


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
