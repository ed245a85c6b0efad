"""Questions about where a tensor's elements lie in memory."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from torch import Tensor

VECTOR_BYTES = 16


def row_stride(tensor: Tensor) -> int | None:
    """Elements from one row to the next, if a kernel can walk the tensor as a 2-D array.

    Rows must be dense and evenly spaced, and stay aligned when their size allows vector access.
    """
    hidden = tensor.shape[-1]
    if hidden > 1 and tensor.stride(-1) != 1:
        return None
    leading = [
        (n, s) for n, s in zip(tensor.shape[:-1], tensor.stride()[:-1], strict=True) if n > 1
    ]
    if any(outer != n * s for (_, outer), (n, s) in pairwise(leading)):
        return None
    stride = leading[-1][1] if leading else hidden
    size = tensor.element_size()
    if hidden * size % VECTOR_BYTES == 0 and stride * size % VECTOR_BYTES:
        return None
    return stride


def span_bytes(tensor: Tensor) -> int:
    """Bytes from the first element of a non-empty tensor to the end of its last."""
    last = sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def overlaps_itself(tensor: Tensor) -> bool:
    """True for views such as `expand` and `unfold`, whose dimensions do not nest."""
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def share_memory(first: Tensor, second: Tensor) -> bool:
    """Exact, so that two column slices of one buffer count as separate."""
    return bool(np.shares_memory(_addresses(first), _addresses(second)))


def _addresses(tensor: Tensor) -> np.ndarray:
    # numpy only does arithmetic on this address, so it may be a device's.
    size = tensor.element_size()
    interface = {
        "version": 3,
        "typestr": f"<i{size}",
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
