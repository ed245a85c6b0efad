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

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        # Under autocast, a 16-bit weight can meet an input of any other dtype.
        if weight.dtype != hidden_states.dtype:
            return rms_norm(hidden_states, weight.float(), self.eps)
        return rms_norm(hidden_states, weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"
