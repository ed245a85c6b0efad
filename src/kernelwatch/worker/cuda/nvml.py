"""Reads the GPU's state from NVML. Nothing here changes it."""

from collections.abc import Callable
from typing import Any

import pynvml

from kernelwatch.model.record import GpuState

_THROTTLE_REASONS = {
    pynvml.nvmlClocksEventReasonApplicationsClocksSetting: "application clocks",
    pynvml.nvmlClocksEventReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksEventReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksEventReasonSyncBoost: "sync boost",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "software thermal",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "hardware thermal",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power brake",
    pynvml.nvmlClocksEventReasonDisplayClockSetting: "display clocks",
    # Older releases of pynvml have no names for these.
    0x200: "board limit",
    0x400: "reliability",
}
_SLOWED = 0.97


class GpuMonitor:
    """It finds its GPU by UUID, since NVML's numbering ignores CUDA_VISIBLE_DEVICES."""

    def __init__(self, uuid: str) -> None:
        _ask(pynvml.nvmlInit)
        self._handle = self._card = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)
        if self._handle is None:
            # CUDA tells only the number, which NVML prefixes otherwise for a MIG instance.
            self._handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid.replace("GPU-", "MIG-"))
            if self._handle is not None:
                # Its processes are its own, but its clock is the card's.
                card = _ask(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, self._handle)
                self._card = self._handle if card is None else card

    def driver(self) -> str | None:
        version: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)
        return version

    def memory_bytes(self) -> int | None:
        memory = (
            None if self._handle is None else _ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle)
        )
        return None if memory is None else int(memory.total)

    def process_count(self) -> int | None:
        """Counts the GPU's compute processes, and so the caller too if it has a context."""
        if self._handle is None:
            return None
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        return None if processes is None else len(processes)

    def is_slowed(self, state: GpuState) -> bool:
        """Says whether the power limit held the clock clearly below its highest."""
        if "power cap" not in (state.throttle_reasons or ()) or not state.sm_clock_mhz:
            return False
        highest = _ask(pynvml.nvmlDeviceGetMaxClockInfo, self._card, pynvml.NVML_CLOCK_SM)
        return bool(highest and state.sm_clock_mhz < _SLOWED * highest)

    def state(self) -> GpuState:
        """Call it while this process has work on the GPU."""
        if self._handle is None:
            return GpuState()
        clock = _ask(pynvml.nvmlDeviceGetClockInfo, self._card, pynvml.NVML_CLOCK_SM)
        bits = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._card) or 0
        processes = self.process_count()
        return GpuState(
            sm_clock_mhz=clock,
            throttle_reasons=_throttle_reasons(bits),
            # Counted, not matched by id: in a container NVML may report the host's ids.
            other_processes=processes - 1 if processes else None,
        )


def _throttle_reasons(bits: int) -> tuple[str, ...]:
    """Idleness is left out, since it holds back nothing that runs."""
    bits &= ~pynvml.nvmlClocksEventReasonGpuIdle
    present = (1 << place for place in range(bits.bit_length()) if bits >> place & 1)
    return tuple(_THROTTLE_REASONS.get(bit, f"reason {bit:#x}") for bit in present)


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
