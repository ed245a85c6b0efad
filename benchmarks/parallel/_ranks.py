"""What the workloads on several ranks share."""

import torch

from .._common import FULL_SWEEP

# First among the parameters, so that one group of ranks serves many cases in a row.
WORLD_SIZES = [1, 2, 4, 8] if FULL_SWEEP else [1, 2]


def require_company_or_gpu(world_size: int) -> None:
    if world_size == 1 and not torch.cuda.is_available():
        raise NotImplementedError("a single rank is timed only on a GPU")
