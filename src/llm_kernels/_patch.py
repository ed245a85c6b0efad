"""Puts the kernels into a Hugging Face model."""

import re
from collections import Counter

import torch
from torch import nn
from torch.func import functional_call

from llm_kernels._patched_norm import PatchedNorm, is_ligers
from llm_kernels._sharing import SharingLayer, writes_in_place
from llm_kernels.fp8._module import FP8Linear
from llm_kernels.rmsnorm import _torch

_KNOWN_NORM = re.compile(r"(Llama|Mistral|Ministral|Mixtral|Qwen|Gemma)\w*RMSNorm")
# Not the output head or a router, which lose the most accuracy.
_PROJECTION = re.compile(r"(q|k|v|o|qkv|gate|up|gate_up|down)_proj")
# The norm before each part of a decoder layer is the first of these that the layer has. A wrong
# guess would cost only time.
_NORMS_BEFORE = {
    "self_attn": ("input_layernorm",),
    "mlp": ("pre_feedforward_layernorm", "post_attention_layernorm"),
}
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_PROBE_WIDTH = 8


def patch(model: nn.Module, *, fp8: bool = False) -> list[str]:
    """Swaps the norms that it knows, and with `fp8` the projections. Returns their names.

    A norm keeps its class, its parameter and its hooks, so optimisers and checkpoints still fit.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    uses = Counter(id(each) for _, each in model.named_parameters(remove_duplicate=False))
    # Only names are kept, so that each wide weight is freed as soon as it is replaced.
    names = [name for name, _ in model.named_modules()]
    swapped = []
    for name in names:
        module = model.get_submodule(name)
        if form := _form_of(module):
            PatchedNorm(module, *form, feeds_fp8=False)
            swapped.append(name)
        elif fp8 and type(module) is nn.Linear and _is_plain_projection(name, module, uses):
            model.set_submodule(name, FP8Linear.from_linear(module))
            swapped.append(name)
    if fp8:
        for layer in filter(_can_share, model.modules()):
            _share_activations(layer)
    return swapped


def _can_share(layer: nn.Module) -> bool:
    """Whether it is a decoder layer that hands its activations to the projections as they are."""
    if "forward" in vars(layer) or not any(map(_has_fp8_projections, layer.children())):
        return False
    holders = [each for each in layer.modules() if _holds_fp8(each)]
    return type(layer).__module__.startswith("transformers.models.") and not any(
        map(writes_in_place, holders)
    )


def _share_activations(layer: nn.Module) -> None:
    SharingLayer(layer)
    parts = dict(layer.named_children())
    for part, names in _NORMS_BEFORE.items():
        norm = next((parts[name] for name in names if name in parts), None)
        ours = getattr(getattr(norm, "forward", None), "__self__", None)
        if isinstance(ours, PatchedNorm) and part in parts and _has_fp8_projections(parts[part]):
            eps, adds_one, _ = ours.settings
            PatchedNorm(ours.module, eps, adds_one, feeds_fp8=True)


def _has_fp8_projections(module: nn.Module) -> bool:
    return any(isinstance(each, FP8Linear) for each in module.children())


def _holds_fp8(module: nn.Module) -> bool:
    return any(map(_has_fp8_projections, module.modules()))


def _form_of(module: nn.Module) -> tuple[float, bool] | None:
    """The eps of a norm that can be swapped, and whether it adds 1 to its weight."""
    kind = type(module)
    is_known = kind.__module__.startswith("transformers.") and _KNOWN_NORM.fullmatch(kind.__name__)
    # Applied before a model is built, Liger's patch puts its own classes in.
    from_liger = kind.__module__ == "liger_kernel.transformers.rms_norm"
    if not ((is_known or from_liger) and _runs_its_own_forward(module)):
        return None
    eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    parameters = dict(module.named_parameters())
    if not isinstance(eps, float | int) or parameters.keys() != {"weight"}:
        return None
    if parameters["weight"].dim() != 1 or parameters["weight"].dtype not in _DTYPES:
        return None
    if from_liger:
        offset = getattr(module, "offset", None)
        return (float(eps), offset == 1) if offset in (0, 1) else None
    return _probed_form(module, float(eps))


def _probed_form(module: nn.Module, eps: float) -> tuple[float, bool] | None:
    """By what it computes, since classes of like names differ in where they put a 1."""
    weight = torch.linspace(0.25, 2, _PROBE_WIDTH, dtype=torch.float32, device="cpu")
    # In the second row, eps is as large as the mean square.
    x = torch.stack([weight - 1, weight * max(eps, 1e-12) ** 0.5])
    try:
        theirs = functional_call(_Unhooked(module), {"norm.weight": weight}, (x,))
    except (RuntimeError, TypeError):
        return None
    for adds_one in (False, True):
        ours = _torch.rms_norm(x, weight + adds_one, eps)
        if torch.allclose(theirs, ours, rtol=1e-5, atol=1e-12):
            return eps, adds_one
    return None


class _Unhooked(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: torch.Tensor) -> object:
        return type(self.norm).forward(self.norm, x)


def _runs_its_own_forward(module: nn.Module) -> bool:
    """Or Liger's, which computes the same. Offloading, for one, puts another on the instance."""
    return "forward" not in vars(module) or is_ligers(vars(module)["forward"])


def _is_plain_projection(name: str, linear: nn.Linear, uses: Counter[int]) -> bool:
    weight = linear.weight
    is_hooked = linear._forward_hooks or linear._forward_pre_hooks
    is_plain = type(weight) is nn.Parameter and weight.dtype in _DTYPES and not weight.is_meta
    return bool(
        _PROJECTION.fullmatch(name.rpartition(".")[2])
        and is_plain
        and uses[id(weight)] == 1
        and _runs_its_own_forward(linear)
        and not is_hooked
    )
