"""The FP8 benchmarks reject wrong kernels, and run through asv without a GPU."""

import math

import pytest
import torch

from benchmarks._common import WithoutOverlap
from benchmarks.fp8 import Gemm, Quantize
from benchmarks.fp8.decode import Chain
from llm_kernels import _overlap

ON_GPU = torch.cuda.is_available()
OURS = "triton" if ON_GPU else "torch"


def without_the_last_step(xq, wq, *scales):
    return xq[:, :-128], wq[:, :-128], *scales


def with_shifted_scales(xq, wq, x_scale, w_scale):
    return xq, wq, x_scale, w_scale.roll(1)


def two_percent_larger(xq, wq, x_scale, w_scale):
    return xq, wq, x_scale * 1.02, w_scale


def with_nan_in_the_last_row(xq, wq, x_scale, w_scale):
    x_scale[-1] = torch.nan
    return xq, wq, x_scale, w_scale


@pytest.mark.parametrize(
    "spoil",
    [without_the_last_step, with_shifted_scales, two_percent_larger, with_nan_in_the_last_row],
)
def test_the_check_rejects_a_wrong_product(spoil):
    case = Gemm()
    case.setup(OURS, 128, "8192x1024" if ON_GPU else "256x512")
    case.time_gemm()
    case.check()
    case.arguments = spoil(*case.arguments)
    case.time_gemm()
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda xq, scale: scale.mul_(1.0001),
        lambda xq, scale: xq.view(torch.uint8)[-1, -8:].bitwise_xor_(1),
    ],
    ids=["scale", "one step"],
)
def test_the_check_rejects_a_wrong_quantization(spoil):
    case = Quantize()
    case.setup(OURS, 128, 1024)
    case.time_quantize()
    case.check()
    spoil(*case.output)
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check()


@pytest.mark.parametrize(
    "spoil",
    [lambda case: case.w_scale.mul_(1.02), lambda case: case.x[-1, :128].zero_()],
    ids=["two percent larger", "a step of one row"],
)
def test_the_check_rejects_a_wrong_chain(spoil):
    case = Chain()
    case.setup(OURS, 32, "8192x1024" if ON_GPU else "256x512")
    case.time_chain()
    case.check()
    spoil(case)
    case.time_chain()
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check()


def test_a_case_without_overlap_leaves_it_on_for_the_next():
    case = type("Case", (WithoutOverlap, Quantize), {})()
    with pytest.raises(NotImplementedError):
        case.setup("torch" if ON_GPU else "cuda", 1, 128)
    assert _overlap._is_enabled
    case.setup(OURS, 1, 128)
    assert not _overlap._is_enabled
    case.teardown()
    assert _overlap._is_enabled


@pytest.mark.xdist_group("asv run")
def test_a_cpu_times_the_torch_path_and_says_what_it_skips(cpu_run):
    run = cpu_run("fp8")
    measured = {key for key, value in run.values.items() if not math.isnan(value)}
    for series in ("time_gemm", "track_gemm_tflops", "track_gemm_bandwidth", "track_error"):
        assert (f"fp8.Gemm.{series}", "'torch'", "128", "'256x512'") in measured
    assert ("fp8.Quantize.time_quantize", "'torch'", "128", "8192") in measured
    assert ("fp8.decode.Chain.time_chain", "'torch'", "32", "'256x512'") in measured
    assert {provider for _, provider, *_ in measured} == {"'torch'", "'bf16 matmul'"}
    assert run.printed_skips >= {"the cuda backend needs a GPU", "vLLM needs a GPU"}
