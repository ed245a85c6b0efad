"""Launches every kind of a workload's CUDA kernels, for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --report-api-errors no \\
    python scripts/trials/sanitize_cuda.py rmsnorm

API errors are off because cuda-bindings probes the driver for functions that it may lack.
"""

import argparse
import itertools
import os
import sys
from pathlib import Path

# One allocation per tensor, so that a stray access cannot land inside torch's cached blocks.
os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

import torch

from llm_kernels import fused_add_rms_norm, grpo_loss, quantize_rowwise, rms_norm, rms_norm_quantize
from llm_kernels.fp8._configs import CudaConfig
from llm_kernels.fp8._dispatch import gemm_launcher
from llm_kernels.fp8._problems import Gemm, Shape

sys.path.append(str(Path(__file__).resolve().parents[2]))

from tests.llm_kernels.fp8.operands import CUDA_CONFIGS

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
FEW_ROWS = [(5, hidden) for hidden in (1, 8, 123, 128, 1000, 3584, 5120, 8191, 32768, 65536)]
SHAPES = [*FEW_ROWS, (140, 5120), (270, 2560), (270, 5120), (270, 601), (140, 8192)]
# Enough turns for the backward pass to reuse its stages.
SHAPES += [(700, 4096), (30000, 128), (140, 16384)]
# One block, clusters, and a row that no cluster holds.
LOGITS = [(torch.bfloat16, size) for size in (1, 1001, 50257, 128256, 500009)]
LOGITS += [(torch.float32, 32000)]
QUANTIZED = [(5, 123), (5, 128), (5, 3584), (3, 65536), (270, 1032)]
# Ragged on every side, and long enough for every ring to go around, also where K is split.
PRODUCT = Shape(70, 264, 3216)
# At least three tiles for each block, so that its warpgroups take turns.
MANY_TILES = Shape(3100, 2504, 272)


def rmsnorm() -> int:
    for dtype, shape in itertools.product(DTYPES, SHAPES):
        x, residual, weight = (torch.randn(s).to(dtype).cuda() for s in (shape, shape, shape[1]))
        leaves = x.clone().requires_grad_(), weight.clone().requires_grad_()
        y = rms_norm(*leaves, backend="cuda")
        outputs = (
            y,
            *torch.autograd.grad(y, leaves, residual),
            *fused_add_rms_norm(x, residual, weight, backend="cuda"),
        )
        # Copying them back is what makes initcheck look at every element.
        assert all(output.cpu().isfinite().all() for output in outputs)
    return 4 * len(DTYPES) * len(SHAPES)


def norm_quantize() -> int:
    for dtype, shape in itertools.product(DTYPES, SHAPES):
        x, residual, weight = (torch.randn(s).to(dtype).cuda() for s in (shape, shape, shape[1]))
        for given in (None, residual):
            outputs = rms_norm_quantize(x, weight, residual=given, backend="cuda")
            assert all(output.cpu().float().isfinite().all() for output in outputs)
    return 2 * len(DTYPES) * len(SHAPES)


def grpo() -> int:
    for (dtype, vocabulary), inplace in itertools.product(LOGITS, (False, "forward")):
        logits = torch.randn(2, 4, vocabulary).to(dtype).cuda().requires_grad_()
        ids = torch.tensor([[0, vocabulary - 1, -100], [vocabulary // 2, 0, 0]]).cuda()
        options = {"beta": 0, "reduce": True, "grad_scale": 1.0, "inplace": inplace}
        advantages = torch.ones(2).cuda()
        loss, _ = grpo_loss(
            logits, None, None, ids, advantages, ids >= 0, **options, backend="cuda"
        )
        assert torch.autograd.grad(loss, logits)[0].cpu().isfinite().all()
    return 2 * len(LOGITS)


def fp8() -> int:
    # Operands are made and results checked on the CPU, so that only our kernels are watched.
    for shape in QUANTIZED:
        x = torch.randn(shape).bfloat16()
        xq, scale = quantize_rowwise(x.cuda(), backend="cuda")
        assert torch.equal(xq.cpu().float(), quantize_rowwise(x)[0].float()) and scale.cpu().all()

    in_turns = [config for config in CUDA_CONFIGS if config.turns > 1]
    return len(QUANTIZED) + _products(PRODUCT, CUDA_CONFIGS) + _products(MANY_TILES, in_turns)


def _products(shape: Shape, configs: list[CudaConfig]) -> int:
    m, n, k = shape
    (xq, x_scale), (wq, w_scale) = (quantize_rowwise(torch.randn(rows, k)) for rows in (m, n))
    operands = xq, wq, x_scale, w_scale, torch.randn(n)
    exact = xq.float() @ wq.float().T * x_scale[:, None] * w_scale + operands[-1]
    on_gpu = [each.cuda() for each in operands]
    for config, fast_accum in itertools.product(configs, (True, False)):
        # initcheck does not see the copy engine's stores, so a missed element shows as NaN instead.
        y = torch.full((m, n), torch.nan, dtype=torch.bfloat16).cuda()
        gemm_launcher(Gemm(shape, k, k, torch.float32, fast_accum, y.device), config)(y, *on_gpu)
        assert (y.cpu() - exact).norm() < 0.01 * exact.norm(), config
    return 2 * len(configs)


if __name__ == "__main__":
    workloads = {each.__name__: each for each in (rmsnorm, norm_quantize, grpo, fp8)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=workloads)
    print(workloads[parser.parse_args().workload](), "launches")
