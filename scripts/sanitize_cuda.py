"""Launches every variant of the CUDA kernels once, for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --error-exitcode 1 python scripts/sanitize_cuda.py
"""

import itertools
import os

# One allocation per tensor, so that a stray access cannot land inside torch's cached blocks.
os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

import torch

from llm_kernels import fused_add_rms_norm, rms_norm

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
HIDDEN_SIZES = (1, 8, 123, 128, 1000, 3584, 5120, 8191, 16384, 65536)


def main() -> None:
    for dtype, hidden in itertools.product(DTYPES, HIDDEN_SIZES):
        x, residual, weight = (
            torch.randn(s).to(dtype).cuda() for s in ((5, hidden), (5, hidden), hidden)
        )
        outputs = (
            rms_norm(x, weight, backend="cuda"),
            *fused_add_rms_norm(x, residual, weight, backend="cuda"),
        )
        # Copying them back is what makes initcheck look at every element.
        assert all(output.cpu().isfinite().all() for output in outputs)
    print(2 * len(DTYPES) * len(HIDDEN_SIZES), "launches")


if __name__ == "__main__":
    main()
