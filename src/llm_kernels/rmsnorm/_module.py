"""RMSNorm as a layer of a model."""

import torch
from torch import Tensor, nn

from llm_kernels.rmsnorm import rms_norm


class RMSNorm(nn.Module):
    """`rms_norm` with a learned `weight`. It loads the state dict of a Llama-style norm."""

    def __init__(self, hidden: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden))
        self.eps = eps

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        # Under autocast, a 16-bit weight can meet an input of any other dtype.
        if weight.dtype != hidden_states.dtype:
            return rms_norm(hidden_states, weight.float(), self.eps)
        return rms_norm(hidden_states, weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"


class OffsetRMSNorm(RMSNorm):
    """Gemma's form, which scales by `1 + weight`. In 16 bits that sum would lose the weight."""

    def forward(self, hidden_states: Tensor) -> Tensor:
        return rms_norm(hidden_states, self.weight.float() + 1, self.eps)
