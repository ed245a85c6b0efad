"""FP8 matrix products with a scale for each row, and the quantiser that feeds them."""

import torch

from .._common import FULL_SWEEP, WithoutOverlap, device, require_gpu
from . import _oracle, _providers

# N x K
_LLAMA_70B = ["1280x8192", "8192x1024", "7168x8192", "8192x3584"]
_LLAMA_405B = ["13312x6656", "13312x16384", "16384x6656", "16384x16384"]
_CPU_WEIGHTS = "256x512"
_LONGEST, _WEIGHTS_OF_LONGEST = 16384, "8192x3584"
_FULL_SHAPES = [[1, 16, 32, 64, 128, 2048, _LONGEST], [*_LLAMA_70B, *_LLAMA_405B, _CPU_WEIGHTS]]
_MOST_CPU_TOKENS = 128


class _Gemm:
    param_names = ["provider", "tokens", "weights"]
    peers = ("torch._scaled_mm", "vllm", "bf16 matmul")

    def prepare(self, provider: str, tokens: int, weights: str, fast_accum: bool) -> None:
        if weights != _CPU_WEIGHTS or tokens > _MOST_CPU_TOKENS:
            require_gpu("a shape this large")
        if weights == _CPU_WEIGHTS and torch.cuda.is_available():
            raise NotImplementedError("this shape is timed only where there is no GPU")
        if tokens == _LONGEST and weights != _WEIGHTS_OF_LONGEST:
            raise NotImplementedError(f"{tokens} tokens are timed on {_WEIGHTS_OF_LONGEST} only")
        self.kernel, self.fast_accum = _providers.gemm(provider, fast_accum), fast_accum
        n, k = map(int, weights.split("x"))
        self.source = _oracle.product(tokens, n, k, device())
        self.is_quantized = provider != "bf16 matmul"
        operands = self.source.quantized if self.is_quantized else self.source.original
        self.x, self.w, *scales = (tensor.clone() for tensor in operands)
        self.arguments = (self.x, self.w, *scales)
        self.mutates = ()
        self.flops = 2 * tokens * n * k
        self.bytes_moved = sum(tensor.nbytes for tensor in self.arguments) + 2 * tokens * n

    def time_gemm(self, *params: object) -> None:
        self.output = self.kernel(*self.arguments)

    def check(self) -> None:
        _oracle.check_product(self.output, self.source, self.is_quantized, self.fast_accum)

    def track_error(self, *params: object) -> float:
        """Root-mean-square error against float64 on the same inputs, relative to the output."""
        return _oracle.product_error(self.kernel(*self.arguments), self.source, self.is_quantized)

    track_error.unit = "relative"
    # The inputs are seeded and the kernels deterministic.
    track_error.rounds = 2


class Gemm(_Gemm):
    """The product with fast accumulation on Llama's weights, from decode to prefill sizes.

    provider: our backends cuda, triton and torch (on a CPU only), or a peer.
    tokens: M, the rows of the activations.
    weights: N x K.
    """

    params = [
        ["cuda", "triton", "torch", *_Gemm.peers],
        *(
            _FULL_SHAPES
            if FULL_SWEEP
            else [[1, 128, 2048], [*_LLAMA_70B[:3], "16384x6656", _CPU_WEIGHTS]]
        ),
    ]

    def setup(self, provider: str, tokens: int, weights: str) -> None:
        self.prepare(provider, tokens, weights, fast_accum=True)

    def track_error_against_bf16(self, *params: object) -> float:
        """The same against the exact product of the bf16 operands, so with quantisation's share."""
        return _oracle.product_error(self.kernel(*self.arguments), self.source, False)

    track_error_against_bf16.unit = "relative"
    track_error_against_bf16.rounds = 2


class OffTile(_Gemm):
    """The product with fast accumulation, on shapes that no table lists and no tile divides.

    provider: our cuda backend, or a peer.
    tokens: M, the rows of the activations.
    weights: N x K.
    """

    params = [
        ["cuda", "torch._scaled_mm", "vllm"],
        [48, 300, 1000, 3000] if FULL_SWEEP else [300],
        ["4096x14336", "13312x6656"],
    ]

    def setup(self, provider: str, tokens: int, weights: str) -> None:
        self.prepare(provider, tokens, weights, fast_accum=True)


class PreciseGemm(_Gemm):
    """The product with precise accumulation, which vLLM's kernels do not offer.

    provider: our backends cuda and triton, or a peer.
    tokens: M, the rows of the activations.
    weights: N x K.
    """

    params = [
        ["cuda", "triton", "torch._scaled_mm"],
        *(_FULL_SHAPES if FULL_SWEEP else [[1, 128, 2048], ["7168x8192"]]),
    ]

    def setup(self, provider: str, tokens: int, weights: str) -> None:
        self.prepare(provider, tokens, weights, fast_accum=False)


class Quantize:
    """Rowwise quantisation of bf16 activations to e4m3.

    provider: our backends cuda, triton and torch (on a CPU only), or a peer.
    tokens: the number of rows.
    hidden: their length.
    """

    param_names = ["provider", "tokens", "hidden"]
    params = [
        ["cuda", "triton", "torch", "vllm"],
        [1, 128, 2048, _LONGEST],
        [1024, 3584, 6656, 8192, 16384] if FULL_SWEEP else [8192],
    ]
    peers = ("vllm",)

    def setup(self, provider: str, tokens: int, hidden: int) -> None:
        self.kernel = _providers.quantizer(provider)
        if tokens > _MOST_CPU_TOKENS:
            require_gpu("a shape this large")
        self.x = _oracle.activations(tokens, hidden, device()).clone()
        self.mutates = ()
        self.bytes_moved = 3 * self.x.numel() + 4 * tokens

    def time_quantize(self, *params: object) -> None:
        self.output = self.kernel(self.x)

    def check(self) -> None:
        _oracle.check_quantized(*self.output, self.x)

    def track_error(self, *params: object) -> float:
        """Root-mean-square error of the dequantised values, relative to the input."""
        return _oracle.quantization_error(*self.kernel(self.x), self.x)

    track_error.unit = "relative"
    track_error.rounds = 2


class Copy:
    """A bare copy that moves the same bytes as the large cases of Quantize: their yardstick.

    tokens: the number of rows.
    hidden: their length.
    """

    param_names = Quantize.param_names
    params = [["Tensor.copy_"], [2048, _LONGEST], Quantize.params[2]]
    peers = ("Tensor.copy_",)

    def setup(self, provider: str, tokens: int, hidden: int) -> None:
        require_gpu("the copy yardstick")
        self.source = torch.randn(3 * tokens * hidden // 4, dtype=torch.bfloat16, device="cuda")
        self.target = torch.empty_like(self.source)
        self.bytes_moved = 2 * self.source.nbytes

    def time_copy(self, *params: object) -> None:
        self.target.copy_(self.source)


if FULL_SWEEP:

    class GemmWithoutOverlap(WithoutOverlap, Gemm):
        """Gemm without programmatic dependent launch, which the peers do not use."""

    class QuantizeWithoutOverlap(WithoutOverlap, Quantize):
        """Quantize without programmatic dependent launch, which the peer does not use."""
