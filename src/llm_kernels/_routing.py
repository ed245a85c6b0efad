"""When a call may go around torch's dispatcher, which costs more host time than a kernel launch."""

from typing import Literal

from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling
from torch.nn import Parameter

from llm_kernels._torch_internals import dispatch_mode_count


def route(*tensors: Tensor) -> Literal["dispatcher", "autograd", "direct"]:
    """Who must see a call on these tensors.

    - "dispatcher": something traces or watches the call, or an argument is not a plain tensor.
      Fake and wrapper tensors have no memory for a kernel to read.
    - "autograd": only autograd, because a tensor needs a gradient.
    - "direct": nobody.
    """
    # In this order: torch.compile must not trace the private call.
    if is_compiling() or dispatch_mode_count():
        return "dispatcher"
    requires_grad = False
    for tensor in tensors:
        if type(tensor) is not Tensor and type(tensor) is not Parameter:
            return "dispatcher"
        if tensor.requires_grad:
            requires_grad = True
    return "autograd" if requires_grad and is_grad_enabled() else "direct"
