"""Launches every kind of FP8 CUDA kernel, for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --report-api-errors no python scripts/fp8_sanitize.py

API errors are off because cuda-bindings probes the driver for functions that it may lack.
"""

import itertools
import os
import sys

# One allocation per tensor, so that a stray access cannot land inside torch's cached blocks.
os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

import torch
from stored_run import PROJECT

from llm_kernels import quantize_rowwise
from llm_kernels.fp8._dispatch import gemm_launcher
from llm_kernels.fp8._problems import Gemm, Shape

sys.path.append(str(PROJECT))

from tests.llm_kernels.fp8.operands import CUDA_CONFIGS

ROWS = [(5, 123), (5, 128), (5, 3584), (3, 65536), (270, 1032)]
# Ragged on every side, and long enough for most rings to go around.
SHAPE = Shape(70, 264, 912)


def main() -> None:
    # Operands are made and results checked on the CPU, so that only our kernels are watched.
    for shape in ROWS:
        x = torch.randn(shape).bfloat16()
        xq, scale = quantize_rowwise(x.cuda(), backend="cuda")
        assert torch.equal(xq.cpu().float(), quantize_rowwise(x)[0].float()) and scale.cpu().all()

    m, n, k = SHAPE
    (xq, x_scale), (wq, w_scale) = (quantize_rowwise(torch.randn(rows, k)) for rows in (m, n))
    operands = xq, wq, x_scale, w_scale, torch.randn(n)
    exact = xq.float() @ wq.float().T * x_scale[:, None] * w_scale + operands[-1]
    on_gpu = [each.cuda() for each in operands]
    for config, fast_accum in itertools.product(CUDA_CONFIGS, (True, False)):
        y = torch.empty(m, n, dtype=torch.bfloat16, device="cuda")
        gemm_launcher(Gemm(SHAPE, k, k, torch.float32, fast_accum, y.device), config)(y, *on_gpu)
        assert (y.cpu() - exact).norm() < 0.01 * exact.norm(), config
    print(len(ROWS) + 2 * len(CUDA_CONFIGS), "launches")


if __name__ == "__main__":
    main()
