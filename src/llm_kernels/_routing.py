"""When a call may go around torch's dispatcher, which costs more host time than a kernel launch."""

from typing import Literal

from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from llm_kernels._torch_internals import dispatch_mode_count, in_func_transform


def route(*tensors: Tensor) -> Literal["transform", "dispatcher", "autograd", "direct"]:
    """Who must see a call on these tensors.

    - "transform": `torch.func` or forward-mode AD, which follow only PyTorch's own operators.
      A kernel would lose a tangent without a word, even as a custom operator.
    - "dispatcher": something traces or watches the call, or an argument is not a plain tensor.
      Fake and wrapper tensors have no memory for a kernel to read.
    - "autograd": only autograd, because a tensor needs a gradient.
    - "direct": nobody.
    """
    if in_func_transform() or (forward_ad._current_level >= 0 and _has_a_tangent(tensors)):
        return "transform"
    # In this order: torch.compile must not trace the private call.
    if is_dynamo_compiling() or dispatch_mode_count():
        return "dispatcher"
    requires_grad = False
    for tensor in tensors:
        if type(tensor) is not Tensor and type(tensor) is not Parameter:
            return "dispatcher"
        if tensor.requires_grad:
            requires_grad = True
    return "autograd" if requires_grad and is_grad_enabled() else "direct"


def unsupported_transform(what: str) -> Exception:
    return NotImplementedError(f"{what} supports neither torch.func nor forward-mode AD")


def _has_a_tangent(tensors: tuple[Tensor, ...]) -> bool:
    if is_dynamo_compiling():
        # It sees no tangent on the inputs of a graph.
        return True
    duals = [forward_ad.unpack_dual(each) for each in tensors if isinstance(each, Tensor)]
    return any(dual.tangent is not None for dual in duals)
