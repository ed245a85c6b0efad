"""The RMSNorm benchmarks reject wrong kernels, and run through asv without a GPU."""

import importlib
import math
import sys
from unittest import mock

import pytest
import torch

from benchmarks.rmsnorm import Tokens, Training


def spoil_last_row(output):
    output[-1, 7] = torch.nan


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("spoil", [spoil_last_row, lambda output: output.mul_(1.004)])
def test_the_check_rejects_a_slightly_wrong_output(residual, spoil):
    for index in range(1 + residual):
        case = Tokens()
        case.setup("F.rms_norm", residual, 128)
        case.time_forward()
        case.check()
        spoil(case.output[index] if residual else case.output)
        with pytest.raises(AssertionError, match="times the tolerance"):
            case.check()


@pytest.mark.parametrize("index", range(3), ids=["norm", "x's gradient", "weight's gradient"])
def test_the_check_rejects_a_slightly_wrong_gradient(index):
    case = Training()
    case.setup("F.rms_norm", 4096, 128)
    case.time_full()
    case.check()
    case.output[index].mul_(1.02)
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check()


@pytest.fixture
def full_sweep(monkeypatch):
    """A second import of the benchmarks, whose providers believe that there is a GPU."""
    monkeypatch.setenv("KERNELWATCH_FULL", "1")
    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.split(".")[0] == "benchmarks"]:
            del sys.modules[name]
        suite = importlib.import_module("benchmarks.rmsnorm")
        for module in (suite._providers, sys.modules["benchmarks._common"]):
            monkeypatch.setattr(module, "require_gpu", lambda what: None)
        yield suite


@pytest.mark.parametrize(
    ("provider", "package"),
    [("quack", "quack"), ("flashinfer", "flashinfer"), ("liger cute", "cutlass")],
)
def test_a_peer_of_the_full_sweep_is_skipped_where_it_is_missing(
    full_sweep, monkeypatch, provider, package
):
    assert provider in full_sweep.Tokens.params[0] and provider not in Tokens.params[0]
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(NotImplementedError, match=f"{package} is not installed"):
        full_sweep.Tokens().setup(provider, False, 1)


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("name", ["Tokens", "TokensWithoutOverlap", "ShapesWithoutOverlap"])
def test_flashinfer_overlaps_launches_only_where_we_do(full_sweep, name, residual):
    sys.modules["flashinfer"] = library = mock.Mock(["rmsnorm", "fused_add_rmsnorm"])
    benchmark = getattr(full_sweep, name)
    (provider,) = (each for each in benchmark.params[0] if "flashinfer" in each)
    case = benchmark()
    case.prepare(provider, residual, 1, 8, "fp16")
    case.time_forward()
    (call,) = library.method_calls
    assert call.kwargs == {"enable_pdl": name == "Tokens"} and provider in benchmark.peers


@pytest.mark.xdist_group("asv run")
def test_a_cpu_times_the_torch_path_and_says_what_it_skips(cpu_run):
    run = cpu_run("rmsnorm")
    times = {k[1:]: v for k, v in run.values.items() if k[0].endswith("time_forward")}
    measured = {params for params, value in times.items() if not math.isnan(value)}
    assert {provider for provider, *_ in measured} == {"'torch'", "'F.rms_norm'"}
    assert {tokens for *_, tokens in measured} == {"1", "128", "256"}
    assert run.values["rmsnorm.Training.time_full", "'torch'", "4096", "128"] > 0
    assert run.printed_skips >= {"the triton backend needs a GPU", "vLLM needs a GPU"}
