"""What the kernels use of `torch._C`, which any torch release may change.

These are the builtins themselves: a wrapper would add host time to every launch.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

TensorGuards = torch._C._dynamo.guards.TensorGuards
dispatch_mode_count = torch._C._len_torch_dispatch_stack
in_func_transform = torch._C._are_functorch_transforms_active
increment_versions = torch._C._increment_version
saved_tensors_hooks = torch._C._autograd._top_saved_tensors_default_hooks

# A CPU build lacks these.
if torch.backends.cuda.is_built():
    current_device = torch._C._cuda_getDevice
    current_raw_stream = torch._C._cuda_getCurrentRawStream


def constant_when_traced(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the seconds that importing Dynamo takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function
