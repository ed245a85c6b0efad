"""What a few processes of one small benchmark say about the machine."""

import statistics

from kernelwatch.compare.thresholds import threshold_for
from kernelwatch.doctor.check import Check
from kernelwatch.model.case import Series
from kernelwatch.model.record import Record
from kernelwatch.model.settings import Settings
from kernelwatch.model.units import counted, format_value

_THROTTLE_REMEDIES = {
    "application clocks": "Keep the clock setting the same for every run, or undo it: "
    "nvidia-smi --reset-gpu-clocks.",
    "power cap": "A light load should not reach it: compare the limit with the default in "
    "nvidia-smi -q -d POWER.",
    "hardware slowdown": "Check the cooling and the power supply.",
    "software thermal": "Check the cooling: nvidia-smi -q -d TEMPERATURE.",
    "hardware thermal": "Check the cooling: nvidia-smi -q -d TEMPERATURE.",
    "power brake": "Check the power supply.",
}
_OTHER_THROTTLE_REMEDY = "See nvidia-smi -q -d PERFORMANCE."


def check_other_processes(probe: Record) -> Check:
    counts = [s.other_processes for s in probe.gpu_states if s.other_processes is not None]
    if not counts:
        remedy = "Keep other work off this GPU yourself: no run would notice it."
        return Check("processes", "warning", "NVML does not list the GPU's processes", remedy)
    if most := max(counts):
        finding = f"{counted(most, 'other process', 'other processes')} on the GPU"
        remedy = "Stop what nvidia-smi lists, or choose an idle GPU with CUDA_VISIBLE_DEVICES."
        return Check("processes", "problem", finding, remedy)
    return Check("processes", "ok", "no other process on the GPU")


def check_throttling(probe: Record) -> Check:
    clocks = sorted({state.sm_clock_mhz for state in probe.gpu_states if state.sm_clock_mhz})
    if not clocks:
        remedy = "Watch nvidia-smi -q -d PERFORMANCE during a run."
        return Check("throttling", "warning", "NVML does not tell the GPU's clock", remedy)
    span = f"{clocks[0]} to {clocks[-1]}" if len(clocks) > 1 else clocks[0]
    clock = f"SM clock {span} MHz"
    reasons = sorted({reason for state in probe.gpu_states for reason in state.throttle_reasons})
    if not reasons:
        return Check("throttling", "ok", f"none under a light load, {clock}")
    remedies = dict.fromkeys(_THROTTLE_REMEDIES.get(r, _OTHER_THROTTLE_REMEDY) for r in reasons)
    return Check("throttling", "warning", f"{', '.join(reasons)}; {clock}", " ".join(remedies))


def check_noise(probe: Record) -> Check:
    if probe.status != "ok":
        remedy = "No benchmark will do better: repair torch or the driver, or free GPU memory."
        return Check("noise", "problem", f"an addition could not be timed: {probe.reason}", remedy)
    times = probe.values["value"]
    median = statistics.median(times)
    noise = statistics.stdev(times) / median
    threshold = threshold_for(Series.of(*probe.key, {}), probe, Settings())
    finding = (
        f"{noise:.2%} between {len(times)} processes ({format_value(median, 'seconds')} for an "
        f"addition, {probe.method} timer); the threshold is {threshold:.0%}"
    )
    if noise <= threshold:
        return Check("noise", "ok", finding)
    remedy = 'Stop other work on this machine, or raise "gate_rounds" or "thresholds": the gate '
    remedy += "may otherwise reach no verdict."
    return Check("noise", "warning", finding, remedy)
