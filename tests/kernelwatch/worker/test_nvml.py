"""The monitor on a made-up NVML, which has one whole GPU and one that MIG has divided."""

import pynvml
import pytest

from kernelwatch.model.record import GpuState
from kernelwatch.worker.cuda.nvml import GpuMonitor


@pytest.fixture
def reasons(monkeypatch):
    """An instance has processes of its own, but only its card has a clock."""
    reasons = {"whole": 0, "divided": pynvml.nvmlClocksEventReasonSwPowerCap}
    answers = {
        "GetHandleByUUID": {"GPU-a": "whole", "GPU-b": "divided", "MIG-c": "instance"},
        "GetDeviceHandleFromMigDeviceHandle": {"instance": "divided"},
        "GetComputeRunningProcesses": {"whole": [1], "divided": [1, 2, 3], "instance": [1, 2]},
        "GetClockInfo": {"whole": 1980, "divided": 1410},
        "GetCurrentClocksEventReasons": reasons,
    }

    def query(known):
        def answer(key, *_):
            if key not in known:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
            return known[key]

        return answer

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    for name, known in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", query(known))
    return reasons


@pytest.mark.usefixtures("reasons")
def test_a_mig_instance_has_its_own_processes_and_the_clock_of_its_card():
    assert GpuMonitor("GPU-a").state() == GpuState(1980, (), 0)
    assert GpuMonitor("GPU-c").state() == GpuState(1410, ("power cap",), 1)
    assert GpuMonitor("GPU-unknown").state() == GpuState()


def test_no_throttle_reason_but_idleness_is_left_out(reasons):
    reasons["whole"] = pynvml.nvmlClocksEventReasonGpuIdle | 0x200 | 0x400 | 0x1000
    named = GpuMonitor("GPU-a").state().throttle_reasons
    assert named == ("board limit", "reliability", "reason 0x1000")


@pytest.mark.gpu
def test_the_real_gpu_is_found():
    import torch

    torch.zeros(1, device="cuda")
    assert GpuMonitor(f"GPU-{torch.cuda.get_device_properties().uuid}").state().sm_clock_mhz
