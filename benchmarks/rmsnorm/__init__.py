"""RMSNorm, with and without the fused residual addition."""

from collections.abc import Callable

import torch

from .._common import FULL_SWEEP, WithoutOverlap, device, gradients, require_gpu
from . import _gradient_oracle, _oracle, _providers

_EPS = 1e-5
_MOST_CPU_ELEMENTS = 256 * 5120
_PROVIDERS = ["triton", "cuda", "torch", "vllm", "F.rms_norm"]
_CUTE_PEERS = ["liger cute", "quack"]
# FlashInfer is the one peer that overlaps launches, so it is told when not to.
_FULL_PROVIDERS, _PROVIDERS_WITHOUT_OVERLAP = (
    [*_PROVIDERS, "liger", "torch.compile", *_CUTE_PEERS, flashinfer]
    for flashinfer in ("flashinfer", "flashinfer alone")
)

_SHAPES = ["bf16 4096x4096"]
_FULL_SHAPES = [
    *_SHAPES,
    "bf16 1x4096",
    "bf16 256x8192",
    "bf16 16384x8192",
    "bf16 2048x65536",
    "fp16 4096x128",
    "bf16 131072x128",
]
_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class _RMSNorm:
    peers = ("vllm", "F.rms_norm", "liger", "torch.compile")
    peers += (*_CUTE_PEERS, "flashinfer", "flashinfer alone")

    def prepare(self, provider: str, fused: bool, tokens: int, hidden: int, dtype: str) -> None:
        self.kernel: Callable[..., object] = _providers.load(provider, fused)
        if tokens * hidden > _MOST_CPU_ELEMENTS:
            require_gpu("a shape this large")
        self.source = _oracle.inputs(tokens, hidden, _DTYPES[dtype], device())
        self.x, self.weight = self.source.x.clone(), self.source.weight.clone()
        if fused:
            self.residual = self.source.residual.clone()
            self.arguments = (self.x, self.residual, self.weight, _EPS)
        else:
            self.arguments = (self.x, self.weight, _EPS)
        self.mutates = ("x", "residual") if fused else ()
        self.bytes_moved = (4 if fused else 2) * self.x.nbytes + self.weight.nbytes

    def time_forward(self, *params: object) -> None:
        self.output = self.kernel(*self.arguments)

    def check(self) -> None:
        _oracle.check(self.output, self.source, _EPS)

    def track_error(self, *params: object) -> float:
        """Root-mean-square error against float64, relative to the output's size."""
        return _oracle.relative_error(self.kernel(*self.arguments), self.source, _EPS)

    track_error.unit = "relative"
    # The inputs are seeded and the kernels deterministic.
    track_error.rounds = 2


class Tokens(_RMSNorm):
    """RMSNorm of fp16 rows of 5120 elements, eps 1e-5, from decode to prefill sizes.

    provider: our backends triton, cuda and torch (on a CPU only), or a peer.
    residual: whether a residual is added first, and both results are written in place.
    tokens: the number of rows.
    """

    param_names = ["provider", "residual", "tokens"]
    params = [
        _FULL_PROVIDERS if FULL_SWEEP else _PROVIDERS,
        [False, True],
        [1, *range(128, 1025, 128), 16384],
    ]

    def setup(self, provider: str, residual: bool, tokens: int) -> None:
        self.prepare(provider, residual, tokens, 5120, "fp16")


class Shapes(_RMSNorm):
    """RMSNorm at other widths and in bf16, eps 1e-5.

    provider: our backends triton, cuda and torch (on a CPU only), or a peer.
    residual: whether a residual is added first, and both results are written in place.
    shape: the dtype, then tokens x hidden size.
    """

    param_names = ["provider", "residual", "shape"]
    params = [
        _FULL_PROVIDERS if FULL_SWEEP else _PROVIDERS,
        [False, True],
        _FULL_SHAPES if FULL_SWEEP else _SHAPES,
    ]

    def setup(self, provider: str, residual: bool, shape: str) -> None:
        dtype, size = shape.split()
        tokens, hidden = map(int, size.split("x"))
        self.prepare(provider, residual, tokens, hidden, dtype)


class Training:
    """RMSNorm's forward and backward pass through autograd, in bf16, eps 1e-5.

    provider: our backends triton, cuda and torch (on a CPU only), or a peer.
    hidden: the number of elements in a row.
    tokens: the number of rows.
    """

    param_names = ["provider", "hidden", "tokens"]
    peers = ("liger", "torch.compile", "F.rms_norm", *_CUTE_PEERS)
    params = [
        ["triton", "cuda", "torch", *(peers if FULL_SWEEP else ["liger"])],
        [4096, 5120, 8192] if FULL_SWEEP else [4096],
        [128, 1024, 4096, 16384] if FULL_SWEEP else [128, 4096, 16384],
    ]
    # Liger writes x's gradient over it.
    mutates = ("upstream",)

    def setup(self, provider: str, hidden: int, tokens: int) -> None:
        self.kernel = _providers.load(provider, False)
        if tokens * hidden > _MOST_CPU_ELEMENTS:
            require_gpu("a shape this large")
        self.source = _gradient_oracle.inputs(tokens, hidden, torch.bfloat16, device())
        self.x = self.source.x.clone().requires_grad_()
        self.weight = self.source.weight.clone().requires_grad_()
        self.upstream = self.source.upstream.clone()
        self.bytes_moved = 5 * self.x.nbytes + 3 * self.weight.nbytes

    def time_full(self, *params: object) -> None:
        y = self.kernel(self.x, self.weight, _EPS)
        self.output = y.detach(), *gradients(y, (self.x, self.weight), self.upstream)

    def check(self) -> None:
        _gradient_oracle.check(*self.output, self.source, _EPS)


class Copy:
    """A bare copy that moves the same bytes as the cases of Tokens: their yardstick.

    residual: whether it stands for the fused form, which moves twice as much.
    tokens: the number of rows.
    """

    param_names = ["provider", "residual", "tokens"]
    params = [["Tensor.copy_"], [False, True], Tokens.params[2] if FULL_SWEEP else [16384]]
    peers = ("Tensor.copy_",)

    def setup(self, provider: str, residual: bool, tokens: int) -> None:
        require_gpu("the copy yardstick")
        rows = tokens * (2 if residual else 1)
        self.source = torch.randn(rows, 5120, dtype=torch.float16, device="cuda")
        self.target = torch.empty_like(self.source)
        self.bytes_moved = 2 * self.source.nbytes

    def time_copy(self, *params: object) -> None:
        self.target.copy_(self.source)


if FULL_SWEEP:

    class CopyOfShape:
        """A bare copy that moves the same bytes as the large cases of Shapes: their yardstick.

        residual: whether it stands for the fused form, which moves twice as much.
        shape: the dtype, then tokens x hidden size.
        """

        param_names = Shapes.param_names
        params = [*Copy.params[:2], ["bf16 16384x8192", "bf16 2048x65536"]]
        peers = Copy.peers

        def setup(self, provider: str, residual: bool, shape: str) -> None:
            require_gpu("the copy yardstick")
            tokens, hidden = map(int, shape.split()[1].split("x"))
            # Two copies for the fused form: a single one of 512 MiB runs a fifth slower.
            self.sources = torch.randn(1 + residual, tokens, hidden, device="cuda").bfloat16()
            self.targets = torch.empty_like(self.sources)
            self.bytes_moved = 2 * self.sources.nbytes

        def time_copy(self, *params: object) -> None:
            for target, source in zip(self.targets, self.sources, strict=True):
                target.copy_(source)

    class TokensWithoutOverlap(WithoutOverlap, Tokens):
        """Tokens without programmatic dependent launch, for every provider."""

        params = [_PROVIDERS_WITHOUT_OVERLAP, *Tokens.params[1:]]

    class ShapesWithoutOverlap(WithoutOverlap, Shapes):
        """Shapes without programmatic dependent launch, for every provider."""

        params = [_PROVIDERS_WITHOUT_OVERLAP, *Shapes.params[1:]]

    class TrainingWithoutOverlap(WithoutOverlap, Training):
        """Training without programmatic dependent launch, which the peers do not use."""
