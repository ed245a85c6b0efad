"""RMSNorm and the rowwise FP8 quantiser in one call, in bf16."""

import torch

from .._common import FULL_SWEEP, WithoutOverlap, device, require_gpu
from ..rmsnorm._oracle import inputs
from . import _oracle, _providers

_EPS = 1e-5
_HIDDEN = 4096
_MOST_CPU_TOKENS = 128
_TOKENS = [1, 16, 128, 512, 1024, 4096, 16384] if FULL_SWEEP else [128, 16384]
_RESIDUAL = [False, True] if FULL_SWEEP else [True]


class Tokens:
    """The norm of rows of 4096 elements, eps 1e-5, as FP8 rows and their scales.

    provider: our backends triton, cuda and torch (on a CPU only), or vLLM's fused kernel.
    residual: whether a residual is added first, in place.
    tokens: the number of rows.
    """

    param_names = ["provider", "residual", "tokens"]
    params = [["triton", "cuda", "torch", "vllm"], _RESIDUAL, _TOKENS]
    peers = ("vllm",)

    def setup(self, provider: str, residual: bool, tokens: int) -> None:
        self.kernel = _providers.load(provider)
        if tokens > _MOST_CPU_TOKENS:
            require_gpu("a shape this large")
        self.source = inputs(tokens, _HIDDEN, torch.bfloat16, device())
        self.x, self.weight = self.source.x.clone(), self.source.weight.clone()
        self.residual = self.source.residual.clone() if residual else None
        self.mutates = ("residual",) if residual else ()
        # A row is read in 16 bits and written in 8, and a residual is read and written in 16.
        self.bytes_moved = (7 if residual else 3) * self.x.numel() + self.weight.nbytes + 4 * tokens

    def time_forward(self, *params: object) -> None:
        self.output = self.kernel(self.x, self.weight, _EPS, residual=self.residual)

    def check(self) -> None:
        _oracle.check(*self.output[:2], self.residual, self.source, _EPS)


if FULL_SWEEP:

    class TokensWithoutOverlap(WithoutOverlap, Tokens):
        """Tokens without programmatic dependent launch, which vLLM does not use."""

    class Copy:
        """A bare copy that moves the same bytes as the cases of Tokens: their yardstick.

        residual: whether it stands for the form with a residual.
        tokens: the number of rows.
        """

        param_names = Tokens.param_names
        params = [["Tensor.copy_"], _RESIDUAL, _TOKENS]
        peers = ("Tensor.copy_",)

        def setup(self, provider: str, residual: bool, tokens: int) -> None:
            require_gpu("the copy yardstick")
            columns = (7 if residual else 3) * _HIDDEN // 4
            self.source = torch.randn(tokens, columns, dtype=torch.bfloat16, device="cuda")
            self.target = torch.empty_like(self.source)
            self.bytes_moved = 2 * self.source.nbytes

        def time_copy(self, *params: object) -> None:
            self.target.copy_(self.source)
