"""Wrong arguments and unfit GPUs get an error that names the cause."""

import pytest
import torch

from llm_kernels import explain_fp8_gemm, fp8_gemm, quantize_rowwise
from llm_kernels.fp8 import _dispatch
from llm_kernels.fp8._problems import Gpu
from tests.llm_kernels.fp8.operands import DEVICE, exact_operands, normal

NAMES = "xq", "wq", "x_scale", "w_scale", "bias"


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("xq", lambda t: t.bfloat16(), TypeError, "xq has dtype torch.bfloat16; .*e4m3fn"),
        ("xq", lambda t: None, TypeError, "xq must be a tensor, got NoneType"),
        ("xq", lambda t: t[0, 0], ValueError, r"xq has shape \(\)"),
        ("wq", lambda t: t.float().to(torch.float8_e5m2), TypeError, "wq has dtype .*e5m2"),
        ("wq", lambda t: t.T, ValueError, r"wq \(32, 24\); .* the same K"),
        ("wq", lambda t: t[None], ValueError, r"\[N, K\]"),
        ("wq", lambda t: t.to("meta"), ValueError, "wq is on device meta"),
        ("x_scale", lambda t: t[:1], ValueError, r"x_scale has shape \(1,\).*each row: \(4,\)"),
        ("x_scale", lambda t: 0.5, TypeError, "x_scale must be a tensor, got float"),
        ("x_scale", lambda t: t.to("meta"), ValueError, "x_scale is on device meta"),
        ("w_scale", lambda t: t.half(), TypeError, "w_scale has dtype torch.float16"),
        ("w_scale", lambda t: t.view(2, 12), ValueError, r"w_scale has shape \(2, 12\)"),
        ("bias", lambda t: t[:4], ValueError, r"bias has shape \(4,\).*needs \(24,\)"),
        ("bias", lambda t: t.half(), TypeError, "bias has dtype torch.float16"),
        ("bias", lambda t: t.to("meta"), ValueError, "bias is on device meta"),
        ("fast_accum", lambda _: "no", TypeError, "fast_accum must be True or False"),
        ("backend", lambda _: "cutlass", ValueError, "backend must be .* got 'cutlass'"),
    ],
)
def test_a_wrong_argument_of_the_gemm(name, spoil, error, message):
    arguments = dict(zip(NAMES, exact_operands(4, n=24, k=32), strict=True))
    # First a right call, whose plan must not let the wrong one through.
    fp8_gemm(**arguments)
    with pytest.raises(error, match=message):
        fp8_gemm(**arguments | {name: spoil(arguments.get(name))})


@pytest.mark.parametrize(
    ("name", "wrong", "error", "message"),
    [
        ("x", [1.0], TypeError, "x must be a tensor, got list"),
        ("x", torch.ones(4, 8).double(), TypeError, "x has dtype torch.float64"),
        ("x", torch.ones(()), ValueError, "needs a last dimension"),
        ("scale_ub", 0, ValueError, "scale_ub must be positive, got 0"),
        ("scale_ub", float("nan"), ValueError, "scale_ub must be positive, got nan"),
        ("scale_ub", "1200", TypeError, "scale_ub must be a number, a tensor or None"),
        ("scale_ub", torch.ones(2, device=DEVICE), ValueError, "must hold one element"),
        ("scale_ub", torch.ones(1).half(), TypeError, "scale_ub has dtype torch.float16"),
        ("scale_ub", torch.ones(1, device="meta"), ValueError, "scale_ub is on device meta"),
        ("backend", ["cuda"], ValueError, "backend must be"),
    ],
)
def test_a_wrong_argument_of_the_quantizer(name, wrong, error, message):
    arguments = {"x": normal(4, 8), "scale_ub": 2.0}
    quantize_rowwise(**arguments)
    with pytest.raises(error, match=message):
        quantize_rowwise(**arguments | {name: wrong})


def test_a_wrong_size_to_explain():
    with pytest.raises(ValueError, match="m must be from 1"):
        explain_fp8_gemm(0, 8, 16)
    with pytest.raises(TypeError, match="k must be an integer"):
        explain_fp8_gemm(1, 8, 16.0)


def test_a_named_backend_never_falls_back():
    operands = [each.cpu() for each in exact_operands(4, n=24, k=32)]
    with pytest.raises(ValueError, match="needs a CUDA device"):
        fp8_gemm(*operands, backend="cuda")
    with pytest.raises(ValueError, match="needs a CUDA device"):
        quantize_rowwise(operands[-1], backend="cuda")


@pytest.mark.parametrize("choose", [_dispatch.gemm_backend, _dispatch.quantize_backend])
def test_a_gpu_without_fp8(pretend_gpu, choose):
    device = pretend_gpu(Gpu("NVIDIA A100", (8, 0), 108, 2e12))
    for backend in (None, "triton", "cuda"):
        with pytest.raises(ValueError, match=r"FP8 needs .* 8\.9 .* NVIDIA A100 has 8\.0"):
            choose(backend, device)
    assert choose("torch", device) == "torch"


@pytest.mark.parametrize("capability", [(8, 9), (10, 0)])
def test_other_fp8_gpus_get_the_triton_gemm(pretend_gpu, capability):
    device = pretend_gpu(Gpu("Another GPU", capability, 142, 1e12))
    assert explain_fp8_gemm(16, 1280, 8192, device=device)["backend"] == "triton"
    with pytest.raises(ValueError, match=r"needs compute capability 9\.0"):
        explain_fp8_gemm(16, 1280, 8192, backend="cuda", device=device)
