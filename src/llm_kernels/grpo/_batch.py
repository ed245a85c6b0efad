"""The per-token inputs of a call, checked and brought into the one form that kernels read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from llm_kernels._distributed import arrived, refuse_dtensor
from llm_kernels._routing import route, unsupported_transform
from llm_kernels.grpo._arguments import Inputs

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
# Kernels number tokens and columns in 32 bits, and step past the last. Addresses are 64-bit.
_LARGEST_SIZE = 2**30


class Source(NamedTuple):
    """The logits or the hidden states, which fix the batch's device and shape."""

    name: str
    tensor: Tensor
    length: int  # tokens in each sequence


@dataclass(frozen=True)
class Batch:
    """Contiguous, and fp32 unless noted."""

    ids: Tensor  # [B, L] int64
    valid: Tensor  # [B, L] bool
    counts: Tensor  # [B], of valid tokens
    advantages: Tensor  # [B]
    old: Tensor | None  # [B, L]
    ref: Tensor | None  # [B, L]; None without a KL term
    correction: Tensor | None  # vllm_is_ratio: [B, L] or [B, 1]

    @property
    def corrects_each_token(self) -> bool:
        return self.correction is not None and self.correction.shape[1] > 1

    def of_tokens(self, tokens: Tensor) -> "Batch":
        """These valid tokens of the flattened batch, each as a sequence of its own."""

        def each(tensor: Tensor) -> Tensor:
            return tensor.expand_as(self.ids).take(tokens)[:, None]

        optional = self.old, self.ref, self.correction
        return Batch(
            each(self.ids),
            self.valid.new_ones(len(tokens), 1),
            self.counts.new_ones(len(tokens)),
            each(self.advantages[:, None])[:, 0],
            *(None if tensor is None else each(tensor) for tensor in optional),
        )


def check_activations(name: str, tensor: Any, layout: tuple[str, ...]) -> None:
    """Of the logits, the hidden states or the weight. `layout` names the dimensions."""
    _check_is_tensor(name, tensor)
    if route(tensor) == "transform":
        raise unsupported_transform("the GRPO loss")
    if tensor.dtype not in _DTYPES:
        raise TypeError(
            f"{name} has dtype {tensor.dtype}; float16, bfloat16 and float32 are supported"
        )
    shape = tuple(tensor.shape)
    if len(shape) != len(layout):
        raise ValueError(f"{name} has shape {shape}, but needs [{', '.join(layout)}]")
    if any(shape[axis] == 0 for axis, meaning in enumerate(layout) if meaning not in ("B", "L")):
        raise ValueError(f"{name} has shape {shape}: of [{', '.join(layout)}], one is empty")
    if max(shape[-1], tensor.shape[:-1].numel()) > _LARGEST_SIZE:
        raise ValueError(f"{name} has shape {shape}: over 2**30 rows, or elements in a row")


def checked_batch(source: Source, inputs: Inputs, beta: float) -> Batch:
    like = source.tensor
    sequences = like.shape[0]
    tokens = sequences, source.length

    def checked(name: str, tensor: Tensor, *shapes: tuple[int, ...]) -> Tensor:
        _check_is_tensor(name, tensor)
        if tensor.device != like.device:
            raise ValueError(
                f"{name} is on device {tensor.device}, but {source.name} is on {like.device}"
            )
        if tensor.shape not in shapes:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, but {source.name} of shape "
                f"{tuple(like.shape)} needs {' or '.join(map(str, shapes))}"
            )
        return arrived(tensor.detach())

    def floats(name: str, tensor: Tensor, *shapes: tuple[int, ...]) -> Tensor:
        return checked(name, tensor, *shapes).float().contiguous()

    ids = checked("completion_ids", inputs.completion_ids, tokens)
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"completion_ids has dtype {ids.dtype}, but needs an integer type")
    if inputs.completion_mask is None:
        valid = torch.ones(tokens, dtype=torch.bool, device=like.device)
    else:
        valid = checked("completion_mask", inputs.completion_mask, tokens).bool().contiguous()
    old, ref = inputs.old_logp, inputs.ref_logp if beta else None
    if beta and ref is None:
        raise ValueError(f"ref_logp is None, but beta is {beta}: pass it, or beta=0")
    correction = inputs.vllm_is_ratio
    if correction is not None:
        correction = floats("vllm_is_ratio", correction, tokens, (sequences, 1), (sequences,))
        correction = correction if correction.dim() == 2 else correction[:, None]
    return Batch(
        ids=ids.long().contiguous(),
        valid=valid,
        counts=valid.sum(1, dtype=torch.float32),
        advantages=floats("advantages", inputs.advantages, (sequences,)),
        old=None if old is None else floats("old_logp", old, tokens),
        ref=None if ref is None else floats("ref_logp", ref, tokens),
        correction=correction,
    )


def _check_is_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    refuse_dtensor(name, value)
