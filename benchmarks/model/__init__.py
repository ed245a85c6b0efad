"""A Hugging Face Llama in bf16 with random weights: unpatched, or patched by us, Liger or both."""

import copy

import torch

from .._common import FULL_SWEEP, WithoutOverlap, gradients
from . import _llama, _oracle

# Importing transformers takes longer than the gate can spare, so the default sweep is for a CPU.
_MODELS = ["toy", *["Llama-3.2-1B"] * FULL_SWEEP]


class _Step:
    param_names = ["provider", "model"]
    peers = ("unpatched", "liger")
    mutates = ()
    # Liger's patch replaces functions in transformers' own modules. Only the full sweep runs it,
    # and a process for each skipped case would cost the default gate many seconds.
    own_process = FULL_SWEEP
    threshold = 0.03


class Decode(_Step):
    """One new token for each of 8 sequences, after a prompt that is in the cache.

    provider: our `patch`, also with `fp8=True`, or a peer.
    """

    params = [["patched", "patched fp8", *_Step.peers], _MODELS]

    @torch.no_grad()
    def setup(self, provider: str, model: str) -> None:
        _llama.require(provider, model)
        self.expected = _oracle.of_decoding(model)
        self.model, tokens = _llama.provided(provider, model).eval(), _llama.tokens(model)
        _, self.cache = self.model(tokens[:, :-1], use_cache=True, logits_to_keep=1).to_tuple()
        self.last = tokens[:, -1:].clone()

    @torch.no_grad()
    def time_step(self, provider: str, model: str) -> None:
        # A step gives the layers longer tensors. The prompt's must outlive it, for a graph's sake.
        cache = copy.copy(self.cache)
        cache.layers = list(map(copy.copy, cache.layers))
        # By position, since releases of transformers have different names for the cache.
        self.logits = self.model(self.last, None, None, cache).logits[:, -1]

    def check(self, provider: str, model: str) -> None:
        _oracle.check("the logits", self.logits, self.expected, is_fp8=provider.endswith("fp8"))


class Training(_Step):
    """The loss of the same 8 sequences, and its gradient in every parameter.

    provider: our `patch`, which swaps the norms, or a peer. Liger's swaps more of the model.
    """

    params = [["patched", *_Step.peers], _MODELS]

    def setup(self, provider: str, model: str) -> None:
        _llama.require(provider, model)
        self.expected = _oracle.of_training(model)
        self.model, self.tokens = _llama.provided(provider, model).train(), _llama.tokens(model)
        self.parameters = dict(self.model.named_parameters())

    def time_step(self, provider: str, model: str) -> None:
        loss = self.model(self.tokens, labels=self.tokens, use_cache=False).loss
        self.gradients = gradients(loss, list(self.parameters.values()))

    def check(self) -> None:
        found = dict(zip(self.parameters, self.gradients, strict=True))
        for name, expected in self.expected.items():
            _oracle.check(f"the gradient of {name}", found[name], expected)


class _OverLiger:
    """Goes before a step. Its providers all start from Liger's model, and from the same cache."""

    peers = ("liger",)

    def setup(self, provider: str, model: str) -> None:
        super().setup("liger", model)
        if provider != "liger":
            from llm_kernels import patch

            if not patch(self.model, fp8=provider.endswith("fp8")):
                raise AssertionError("patch swapped nothing")


if FULL_SWEEP:

    class DecodeWithLiger(_OverLiger, Decode):
        """Decode with both patches, also with `fp8=True`, against Liger's alone."""

        params = [["both", "both fp8", "liger"], ["Llama-3.2-1B"]]

    class DecodeWithLigerWithoutOverlap(WithoutOverlap, DecodeWithLiger):
        """DecodeWithLiger without programmatic dependent launch, which Liger does not use."""

    class TrainingWithLiger(_OverLiger, Training):
        """Training with both patches against Liger's alone."""

        params = [["both", "liger"], ["Llama-3.2-1B"]]
