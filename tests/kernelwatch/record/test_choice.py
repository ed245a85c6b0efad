"""What is kept, and what is said of the rest. A made-up CUPTI stands in for the GPU."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelwatch.model.recording import Cost, RecordedCase, Recording, Refusal
from kernelwatch.record.choice import Choice
from kernelwatch.record.processes import mismatch
from kernelwatch.record.source import file_of
from kernelwatch.worker.cuda.cupti import KernelActivity
from kernelwatch.worker.recording import meter, tensors


def recording(**seconds):
    cases = (
        RecordedCase(k, f"kit.{k}", [], [], [Cost(9, s) for s in v]) for k, v in seconds.items()
    )
    return Recording({case.name: case for case in cases})


def test_it_keeps_95_percent_by_gpu_time_without_the_first_calls_compiling():
    choice = Choice(recording(often=[1] * 70, once=[26], tuned=[500, 1, 1], small=[1], host=[0]))
    assert [case.name for case in choice.cases] == ["often", "once"]
    report = "\n".join(choice.report())
    assert "Kept 2 cases: 96s (96.0%) of the packages' GPU time." in report
    assert "Left out 3 smaller cases: 4s (4.0%), in kit.host, kit.small, kit.tuned." in report


@pytest.mark.parametrize(("seconds", "threshold"), [(1.3e-6, 0.05), (4e-6, 0.02), (7e-6, None)])
def test_a_change_of_one_tick_of_the_clock_is_below_the_threshold(seconds, threshold):
    case = RecordedCase("Short", "kit.f", ["pass"], ["pass"], [Cost(9, seconds)])
    exec(file_of([case], {}), scope := {})
    assert getattr(scope["Short"], "threshold", None) == threshold


def test_it_keeps_at_most_50():
    choice = Choice(recording(**{f"c{number}": [1] for number in range(200)}))
    assert "Kept 50 cases: 50s (25.0%)" in "\n".join(choice.report())


def test_what_cannot_be_rebuilt_counts_against_the_share():
    found = recording(large=[50], middle=[9], small=[1])
    found.refusals["kit.lost", "why"] = Refusal([Cost(0, 40)], is_outermost=True)
    found.refusals["kit.model", "why"] = Refusal([Cost(0, 900)], has_cases=True)
    (choice := Choice(found)).faults["large"] = "it failed"
    report = "\n".join(choice.report())
    assert "Kept 2 cases: 10s (10.0%)" in report
    assert "Left out large, 50s (50.0%): it failed." in report
    assert "Left out 1 call of kit.lost, 40s (40.0%): why." in report


@pytest.fixture
def gpu(monkeypatch):
    """Every operation of torch is a kernel of one microsecond."""
    open_lists, launched = [], []

    class Launches(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            launched.append(name := function.__name__.partition(".")[0].encode())
            for each in open_lists if not function.is_view else ():
                start = 1000 * len(launched)
                each.append(KernelActivity(name=name, start=start, end=start + 1000))
            return function(*args, **kwargs or {})

    @contextlib.contextmanager
    def listening():
        assert not open_lists
        # Another thread has launched this, and it has not ended.
        open_lists.append([KernelActivity(name=b"prefetch")])
        yield open_lists[0]
        open_lists.clear()

    cuda = SimpleNamespace(is_initialized=lambda: True, is_current_stream_capturing=lambda: False)
    cuda.synchronize = lambda: None
    monkeypatch.setattr(meter, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(meter, "_cupti", lambda: SimpleNamespace(recording=listening))
    with Launches():
        yield cuda


def test_a_call_is_charged_its_own_kernels_forward_and_backward(kit, record, gpu):
    def program():
        x = torch.randn(2, requires_grad=True).exp()
        kit.with_model(torch.nn.Tanh(), kit.pair(x, x.detach())[1].log()).sum().backward()

    found = record(program)
    costs = {case.function: case.costs[0] for case in found.cases.values()}
    assert costs["kit.pair"].kernels == {"mul", "sin", "cos"}
    assert costs["kit.pair"].gpu_seconds == pytest.approx(6e-6)
    assert costs["kit.scale"].gpu_seconds == pytest.approx(2e-6)
    assert [each.costs[0].kernels for each in found.refusals.values()] == [{"tanh"}]

    name, case = next(iter(found.cases.items()))
    (again,) = record(lambda: found.run(name)).cases.values()
    assert (again.name, mismatch(case, [again.costs[0].kernels])) == (name, None)
    assert "(lacks cos, sin; adds exp)" in mismatch(case, [["mul", "exp"]])


def test_nothing_waits_for_the_gpu_while_a_graph_is_captured(kit, record, gpu):
    gpu.is_current_stream_capturing, gpu.synchronize = lambda: True, pytest.fail
    found = record(lambda: kit.scale(torch.ones(1)))
    ((_, reason),) = found.refusals
    assert "CUDA graph" in reason


def test_a_run_on_the_cpu_of_a_machine_with_a_gpu_is_replayed_on_the_cpu(kit, record, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    tensors.device_of.cache_clear()
    try:
        with torch.autocast("cpu"):
            found = record(lambda: kit.scale(torch.randn(2)))
    finally:
        tensors.device_of.cache_clear()
    (case,) = found.cases.values()
    assert "DEVICE" not in str([case.setup, case.call]) and 'autocast("cpu"' in case.call[0]


def test_the_share_says_what_it_does_not_count():
    recording = Recording({"Norm": RecordedCase("Norm", "kit.norm", [], [], [Cost(1, 6)])})
    recording.refusals["kit.layer", "why"] = Refusal([Cost(1, 9)], has_cases=True)
    assert "GPU time, not counting 9s in calls" in "".join(Choice(recording).report())
