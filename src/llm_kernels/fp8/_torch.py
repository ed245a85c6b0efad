"""Both operations in PyTorch: the definition that the kernels implement, and the CPU's backend."""

import torch
from torch import Tensor

from llm_kernels.fp8._problems import FP8, LARGEST_FP8, SMALLEST_MAGNITUDE


@torch.no_grad()
def quantize_rowwise(x: Tensor, bounds: Tensor | None, bound: float) -> tuple[Tensor, Tensor]:
    wide = x.float()
    largest = wide.abs().amax(-1) if x.shape[-1] else wide.new_zeros(x.shape[:-1])
    largest = largest.clamp(max=bound) if bounds is None else largest.minimum(bounds.reshape(()))
    # By a tensor: given a number, a GPU multiplies by its reciprocal.
    scale = largest.clamp(min=SMALLEST_MAGNITUDE) / wide.new_full((), LARGEST_FP8)
    xq = (wide / scale.unsqueeze(-1)).clamp_(-LARGEST_FP8, LARGEST_FP8)
    return xq.to(FP8, memory_format=torch.contiguous_format), scale.contiguous()


def fp8_gemm(
    xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor | None
) -> Tensor:
    # Autocast would round the sums to 16 bits before they are scaled.
    with torch.autocast(xq.device.type, enabled=False):
        y = xq.float() @ wq.float().T
    y.mul_(x_scale.reshape(*xq.shape[:-1], 1)).mul_(w_scale.flatten())
    return (y if bias is None else y.add_(bias)).bfloat16().contiguous()
