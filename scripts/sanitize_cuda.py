"""Launches every variant of the CUDA kernels once, for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --report-api-errors no python scripts/sanitize_cuda.py

API errors are off because cuda-bindings probes the driver for functions that it may lack.
"""

import itertools
import os

# One allocation per tensor, so that a stray access cannot land inside torch's cached blocks.
os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

import torch

from llm_kernels import fused_add_rms_norm, rms_norm

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
FEW_ROWS = [(5, hidden) for hidden in (1, 8, 123, 128, 1000, 3584, 5120, 8191, 32768, 65536)]
SHAPES = [*FEW_ROWS, (140, 5120), (270, 2560), (270, 5120), (270, 601), (140, 8192)]
# Enough turns for the backward pass to reuse its stages.
SHAPES += [(700, 4096), (30000, 128), (140, 16384)]


def main() -> None:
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
    print(4 * len(DTYPES) * len(SHAPES), "launches")


if __name__ == "__main__":
    main()
