"""Inputs for the FP8 tests, and their float64 results."""

import pytest
import torch

from llm_kernels.fp8._configs import CudaConfig, TritonConfig
from llm_kernels.fp8._problems import Gpu

H100 = Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132, 3.35e12)
FP8 = torch.float8_e4m3fn
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NOT_HOPPER = DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0)

HOPPER = [pytest.mark.gpu, pytest.mark.skipif(NOT_HOPPER, reason="needs compute capability 9.0")]
KERNEL_BACKENDS = ["triton", pytest.param("cuda", marks=HOPPER)]
every_backend = pytest.mark.parametrize("backend", ["torch", *KERNEL_BACKENDS])
kernel_backends = pytest.mark.parametrize("backend", KERNEL_BACKENDS)

# Between them, every path through gemm.cu.
CUDA_CONFIGS = [
    CudaConfig(8, 56, swap=True, stages=6, burst=2, evict_first=True),
    CudaConfig(16, 88, swap=True, stages=16, burst=4, stagger=True),
    CudaConfig(8, 16, swap=True, cluster_k=8, stages=3),
    CudaConfig(32, 200, swap=True, cluster_k=3, stages=3, stagger=True),
    CudaConfig(128, 112, swap=True, cluster_n=2, stages=4, burst=2),
    CudaConfig(64, 64, swap=True, cluster_m=2, stages=5),
    CudaConfig(64, 40, stages=4),
    CudaConfig(64, 48, cluster_k=4, stages=2),
    CudaConfig(128, 64, cluster_n=4, stages=4, evict_first=True),
    CudaConfig(128, 128, cluster_k=2, stages=3),
    CudaConfig(128, 160, cluster_n=2, stages=5, group=2),
    CudaConfig(128, 208, cluster_m=2, stages=4, evict_first=True),
    CudaConfig(256, 128, cluster_m=2, stages=4, group=3),
    CudaConfig(128, 128, cluster_m=2, turns=2, stages=6),
    CudaConfig(192, 96, cluster_n=2, turns=2, stages=5, group=3),
    CudaConfig(64, 40, turns=2, stages=3),
]
TRITON_CONFIGS = [
    TritonConfig(16, 64, 256, swap=True),
    TritonConfig(32, 64, swap=True, split_k=3),
    TritonConfig(128, 128, warps=8, group=2),
    TritonConfig(64, 128, 64, split_k=2),
]


def normal(*shape, dtype=torch.bfloat16, seed=0):
    generator = torch.Generator(DEVICE).manual_seed(seed)
    return torch.randn(shape, generator=generator, device=DEVICE).to(dtype)


def whole(*shape, most, seed):
    generator = torch.Generator(DEVICE).manual_seed(seed)
    return torch.randint(-most, most + 1, shape, generator=generator, device=DEVICE).float()


def exact_operands(*leading, n, k):
    """xq, wq, their scales and a bias, on which no step but the last rounds, in any order."""
    return (
        whole(*leading, k, most=2, seed=1).to(FP8),
        whole(n, k, most=2, seed=2).to(FP8),
        (whole(*leading, most=3, seed=3) + 4) / 4,
        (whole(n, most=3, seed=4) + 4) / 8,
        whole(n, most=50, seed=5).bfloat16(),
    )


def product(xq, wq, x_scale, w_scale, bias=None):
    y = xq.double() @ wq.double().T * x_scale.double()[..., None] * w_scale.double()
    return y if bias is None else y + bias.double()


def assert_exact(y, *operands):
    torch.testing.assert_close(y, product(*operands).bfloat16(), rtol=0, atol=0, equal_nan=True)


def relative_error(y, exact):
    return ((y.double() - exact).norm() / exact.norm()).item()
