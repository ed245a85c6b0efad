"""What the unpatched model gives in fp32, to which transformers casts its norms anyway."""

import functools

import torch
from torch import Tensor

from .._checks import check_within
from .._common import gradients
from . import _llama

# Of the whole tensor's norm. Every layer rounds its activations, and the errors add up.
_BF16_TOLERANCE, _FP8_TOLERANCE = 0.1, 0.5
_SAMPLED = ("model.layers.0.input_layernorm.weight", "model.norm.weight")


@functools.cache
@torch.no_grad()
def of_decoding(model: str) -> Tensor:
    llama = _llama.unpatched(model).float().eval()
    logits: Tensor = llama(_llama.tokens(model), use_cache=False, logits_to_keep=1).logits[:, -1]
    return logits


@functools.cache
def of_training(model: str) -> dict[str, Tensor]:
    llama, tokens = _llama.unpatched(model).float().train(), _llama.tokens(model)
    loss = llama(tokens, labels=tokens, use_cache=False).loss
    found = gradients(loss, list(map(llama.get_parameter, _SAMPLED)))
    return dict(zip(_SAMPLED, found, strict=True))


def check(what: str, found: Tensor, expected: Tensor, is_fp8: bool = False) -> None:
    tolerance = _FP8_TOLERANCE if is_fp8 else _BF16_TOLERANCE
    check_within(what, (found.float() - expected).norm(), tolerance * expected.norm())
