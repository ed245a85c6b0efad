"""The GRPO loss in bf16, on logits and fused with the output projection."""

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional

from .._common import FULL_SWEEP, gradients, require_gpu
from . import _batches, _oracle, _providers
from ._policy import Rollout

_MODES = ["forward", "backward", "full"]
_SWEEPS = [
    *(f"Llama-2-7B {sequences}x512" for sequences in (2, 4, 8, 16)),
    *(f"{m} 8x1024" for m in ("Llama-2-7B", "Llama-3-8B", "Qwen2.5-7B", "DeepSeek-V3", "GPT-2")),
    "Llama-3-8B 8x1024 realistic",
]
_LOGITS_BATCHES = (
    [*_SWEEPS, "Llama-3-8B 8x1024 sequence", "Llama-2-7B 8x1024 sequence"]
    if FULL_SWEEP
    else ["Llama-2-7B 4x512", "Llama-3-8B 8x1024", "Llama-3-8B 8x1024 realistic"]
)
_LINEAR_BATCHES = ["Llama-3-8B 4x1024"]
if FULL_SWEEP:
    _LINEAR_BATCHES += ["Llama-3-8B 4x1024 sequence", "Llama-3-8B 40x1024", *_SWEEPS]
# Eager PyTorch holds several copies of all logits, in fp32.
_EAGER_BYTES_PER_LOGIT = 32


class _Loss:
    peers = ("liger", "F.cross_entropy")

    def prepare(self, mode: str, *activations: Tensor) -> None:
        self.activations = [tensor.requires_grad_() for tensor in activations]
        self.gradients = None
        if mode == "backward":
            # Restoring overwritten logits is an edit, which autograd overlooks under these hooks.
            with saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
                self.loss = self.function(*self.activations, self.expected.rollout)

    def time_loss(self, provider: str, mode: str, batch: str) -> None:
        if mode != "backward":
            self.loss = self.function(*self.activations, self.expected.rollout)
        if mode != "forward":
            again = mode == "backward" and self.backward_repeats
            self.gradients = gradients(self.loss, self.activations, retain_graph=again)

    def check(self) -> None:
        self.expected.check(self.loss, self.gradients)


class Logits(_Loss):
    """The reduced dapo loss with a KL term, on logits that its gradient may overwrite.

    provider: our backends, called as Liger is or on the one-pass path, or a peer.
    mode: forward, backward, or both.
    batch: the model, then sequences x length. "realistic" has padding and 10% clipped tokens.
    """

    param_names = ["provider", "mode", "batch"]
    params = [
        ["cuda one-pass", "triton one-pass", "triton", "torch", *_Loss.peers],
        _MODES,
        ["toy 4x64", *_LOGITS_BATCHES],
    ]
    backward_repeats = True
    # The hash from when `inplace=True` was the default. Remove it when the work changes.
    version = "236e92ee4ea7a4b60210bbb0dcf4f803"

    def setup(self, provider: str, mode: str, batch: str) -> None:
        shape = _batches.named(batch)
        self.function = _providers.on_logits(provider, shape.level)
        if provider.endswith("one-pass") and (mode, shape.level) != ("full", "token"):
            raise NotImplementedError("one pass is forward and backward together, at token level")
        _require_room(provider, shape)
        self.expected = _oracle.of_logits(shape)
        self.logits = _batches.logits(shape)
        self.mutates = () if mode == "forward" else ("logits",)
        # Padding need not be read, but its gradient must be written.
        read = int(self.expected.rollout.mask.sum()) * self.logits[0, 0].nbytes
        self.bytes_moved = read if mode == "forward" else read + self.logits.nbytes
        self.prepare(mode, self.logits)
        if mode == "backward" and provider not in self.peers:
            # Ours overwrites nothing if hooks are active during the call, so they come after it.
            self.loss = self.function(self.logits, self.expected.rollout)
            for saved in self.loss.grad_fn._raw_saved_tensors:
                saved.register_hooks(Tensor.detach, lambda tensor: tensor)


class Linear(_Loss):
    """The same loss from hidden states and the output weight, with the gradients of both.

    provider: our backends, or a peer. Ours and Liger may compute gradients in forward.
    mode: forward, backward, or both.
    batch: the model, then sequences x length. "realistic" has padding and 10% clipped tokens.
    """

    param_names = ["provider", "mode", "batch"]
    params = [
        # Liger compiles for seconds in every process.
        ["cuda", "triton", "torch", "F.cross_entropy", *["liger"] * FULL_SWEEP],
        _MODES if FULL_SWEEP else ["full"],
        ["toy 4x64", *_LINEAR_BATCHES],
    ]
    # Gradients from forward are handed over once, so each backward needs a new `setup`.
    backward_repeats = False
    threshold = 0.03
    mutates = ()

    def setup(self, provider: str, mode: str, batch: str) -> None:
        shape = _batches.named(batch)
        self.function = _providers.on_hidden_states(provider, shape.level)
        if provider == "cuda" and shape.level == "sequence":
            raise NotImplementedError("the cuda backend is for token level")
        _require_room(provider, shape)
        self.expected = _oracle.of_linear(shape)
        self.hidden, self.weight = _batches.hidden(shape), _batches.weight(shape)
        products = {"forward": 1, "backward": 0, "full": 3}[mode]
        self.flops = products * 2 * int(self.expected.rollout.mask.sum()) * self.weight.numel()
        self.prepare(mode, self.hidden, self.weight)


if FULL_SWEEP:

    class LinearBesideCute(Linear):
        """Linear's forward and backward pass, beside Liger's CuTe kernel for log-probabilities.

        provider: our triton backend, our cuda backend at token level, or the peer.
        """

        peers = ("liger cute",)
        params = [["cuda", "triton", *peers], ["full"], _LINEAR_BATCHES]

        def setup(self, provider: str, mode: str, batch: str) -> None:
            if provider in self.peers:
                function = _providers.liger_cute(_batches.named(batch).level)
                super().setup("triton", mode, batch)
                self.function = function
            else:
                super().setup(provider, mode, batch)


class Padded:
    """Linear's forward and backward pass outside a CUDA graph, where padding needs no products.

    provider: our backends.
    masked: the share of the tokens that is padding, at the end of each sequence.
    batch: the model, then sequences x length.
    """

    param_names = ["provider", "masked", "batch"]
    # On a GPU each case needs a process of its own, which the default gate cannot spare.
    params = [
        [*["cuda", "triton"] * FULL_SWEEP, "torch"],
        [0.0, 0.5],
        ["toy 4x64", *["Llama-3-8B 4x1024"] * FULL_SWEEP],
    ]
    threshold = 0.03
    mutates = ()

    def setup(self, provider: str, masked: float, batch: str) -> None:
        whole = _batches.named(batch)
        self.function = _providers.on_hidden_states(provider, whole.level)
        shape = whole._replace(length=round(whole.length * (1 - masked)))
        self.expected, padding = _oracle.of_linear(shape), (0, whole.length - shape.length)
        self.rollout = Rollout(
            *(functional.pad(t, padding) if t.dim() == 2 else t for t in self.expected.rollout)
        )
        hidden = functional.pad(_batches.hidden(shape), (0, 0, *padding), value=1.0)
        self.hidden, self.weight = hidden.requires_grad_(), _batches.weight(shape).requires_grad_()
        self.flops = 6 * shape.tokens * self.weight.numel()

    def time_loss(self, *params: object) -> None:
        loss = self.function(self.hidden, self.weight, self.rollout)
        self.gradients = gradients(loss, (self.hidden, self.weight))
        # As a trainer logs it. That also keeps the call out of a graph.
        self.loss = loss.cpu()

    def check(self) -> None:
        (of_hidden, of_weight), length = self.gradients, self.expected.rollout.ids.shape[1]
        self.expected.check(self.loss, (of_hidden[:, :length], of_weight))
        if of_hidden[:, length:].any():
            raise AssertionError("the padding has a gradient")


class Products:
    """The three bare matrix products of Linear's forward and backward: its yardstick."""

    param_names = ["provider", "batch"]
    params = [["torch.mm"], [name for name in _LINEAR_BATCHES if len(name.split()) == 2]]
    peers = ("torch.mm",)

    def setup(self, provider: str, batch: str) -> None:
        require_gpu("the yardstick of products")
        shape = _batches.named(batch)
        self.hidden, self.weight = _batches.hidden(shape).flatten(0, 1), _batches.weight(shape)
        self.flops = 6 * shape.tokens * self.weight.numel()

    def time_products(self, provider: str, batch: str) -> None:
        logits = self.hidden @ self.weight.T
        self.gradients = logits @ self.weight, logits.T @ self.hidden


def _require_room(provider: str, shape: _batches.Batch) -> None:
    if provider == "F.cross_entropy" and torch.cuda.is_available():
        needed = _EAGER_BYTES_PER_LOGIT * shape.tokens * shape.vocabulary
        if needed > torch.cuda.get_device_properties().total_memory:
            raise NotImplementedError("eager PyTorch's copies of these logits do not fit this GPU")
