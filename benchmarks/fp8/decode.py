"""The start of a decoder's layer: a norm, the quantiser and a product, each fed by the last."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .._checks import check_form, check_within
from .._common import FULL_SWEEP, WithoutOverlap, device, import_peer, require_gpu
from ..rmsnorm import _providers as norms
from . import _CPU_WEIGHTS, _LLAMA_70B, _oracle, _providers

_EPS = 1e-5
# Rounding the activations to e4m3 costs 2.7%, but leaves the product's size as it is.
_MOST_NOISE, _MOST_BIAS = 0.035, 0.01


class Chain:
    """RMSNorm of bf16 activations, their quantisation, and the product with fast accumulation.

    provider: our backends cuda, triton and torch (on a CPU only), or a peer. "vllm fused" has one
        kernel for the norm and the quantiser.
    tokens: M, the rows of the activations.
    weights: N x K.
    """

    param_names = ["provider", "tokens", "weights"]
    peers = ("vllm", "vllm fused")
    params = [
        ["cuda", *["triton"] * FULL_SWEEP, "torch", *peers],
        [1, 32, 128] if FULL_SWEEP else [32],
        [*(_LLAMA_70B if FULL_SWEEP else _LLAMA_70B[:1]), _CPU_WEIGHTS],
    ]
    mutates = ()

    def setup(self, provider: str, tokens: int, weights: str) -> None:
        if (weights == _CPU_WEIGHTS) == torch.cuda.is_available():
            raise NotImplementedError(f"{_CPU_WEIGHTS} is for a CPU, and the others for a GPU")
        self.multiply = _providers.gemm(provider.split()[0], True)
        self.normalise_and_quantize = _first_steps(provider)
        n, k = map(int, weights.split("x"))
        self.source = _oracle.product(tokens, n, k, device())
        x, wq, w_scale = self.source.original[0], *self.source.quantized[1::2]
        self.x, self.wq, self.w_scale = x.clone(), wq.clone(), w_scale.clone()
        self.gains = torch.linspace(0.5, 1.5, k, device=device()).bfloat16()
        self.bytes_moved = self.wq.nbytes + self.x.nbytes + 2 * tokens * n

    def time_chain(self, *params: object) -> None:
        xq, x_scale = self.normalise_and_quantize(self.x, self.gains)
        self.output = self.multiply(xq, self.wq, x_scale.view(-1), self.w_scale)

    def check(self) -> None:
        x, (_, wq, _, w_scale) = self.source.original[0].double(), self.source.quantized
        normalised = x / (x.square().mean(1, keepdim=True) + _EPS).sqrt() * self.gains.double()
        exact = normalised @ wq.double().T * w_scale
        check_form("the product", self.output, torch.bfloat16, exact.shape)
        error, size = self.output.double() - exact, exact.norm(dim=1)
        check_within("a row of the product", error.norm(dim=1), size * _MOST_NOISE)
        check_within("a row's size", (error * exact).sum(1), size.square() * _MOST_BIAS)


if FULL_SWEEP:

    class ChainWithoutOverlap(WithoutOverlap, Chain):
        """The same without programmatic dependent launch, which the peers do not use."""


@functools.cache
def _first_steps(provider: str) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    if provider == "vllm fused":
        require_gpu("vLLM")
        fused = import_peer("vllm._custom_ops").rms_norm_dynamic_per_token_quant
        return lambda x, gains: fused(x, gains, _EPS, torch.float8_e4m3fn)
    normalise, quantize = norms.load(provider, False), _providers.quantizer(provider)
    return lambda x, gains: quantize(normalise(x, gains, _EPS))
