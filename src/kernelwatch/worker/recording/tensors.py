"""Writes the expression that draws a tensor like a given one, without giving its values away.

Floats keep their scale and sign, and a mask its share of ones. Other integers are drawn below a
bound that the call gives, stay sorted or unique, and keep their share of -1 or -100.
"""

import functools
import math
import re
from collections.abc import Collection

import torch
from torch import Tensor

# Only a name tells offsets and lengths from token ids.
LENGTHS = re.compile(
    r"(?i)(?!.*(?<![a-z])ids?(?![a-z]))(cu_\w+|\w*seq(len|used)\w*"
    r"|(\w+_)?(offsets?|offs|indptr|len(gth)?s?|sizes|splits)(_[qkv]+|_cpu)?)"
)
_MOST_LENGTHS, _SAMPLE, _MOST_SHUFFLED, _HUGE = 4096, 2**18, 2**24, 1e30


class Unfit(Exception):
    """A call cannot be rebuilt. The message says why."""


def kept_values(tensor: Tensor, name: str) -> str | None:
    """Offsets and lengths decide the work, so they keep their values."""
    is_count = tensor.numel() == 1 and name.startswith("num_")
    is_index = tensor.dtype in (torch.int32, torch.int64) and tensor.dim() <= 1
    if not (is_index and (is_count or LENGTHS.fullmatch(name))):
        return None
    if tensor.numel() > _MOST_LENGTHS:
        raise Unfit(f"{name} has more than {_MOST_LENGTHS} values")
    return f"torch.tensor({tensor.tolist()}, {kind_of(tensor)})"


def kind_of(tensor: Tensor) -> str:
    return f"dtype={tensor.dtype}, device={device_of(tensor.device)}"


@functools.cache
def device_of(device: torch.device) -> str:
    # Unlike `is_available`, counting leaves the program free to fork.
    return '"cpu"' if device.type == "cpu" and torch.cuda.device_count() else "DEVICE"


def drawn(like: Tensor, shape: tuple[int, ...], sizes: Collection[int], is_gradient: bool) -> str:
    """`sizes` are the call's dimensions and whole numbers, one of which may bound an index."""
    values = like.detach().reshape(-1)
    if is_float := like.is_floating_point() or like.is_complex():
        values = values[:: len(values) // _SAMPLE | 1]
        values = (values.abs() if like.is_complex() else values).double()
        values = values[values.abs() < _HUGE]
    # A loss may save a pass over its gradients if the one that it is given is 1.
    if not values.any() or (is_gradient and (values == 1).all()):
        return f"torch.{'ones' if values.any() else 'zeros'}({shape}, {kind_of(like)})"
    if is_float:
        helper, options = "floats", _scale(values)
    elif (values := values.long()).min() >= 0 and values.max() == 1:
        helper, options = "mask", [f"share={_share(values == 1)}"]
    else:
        helper, options = "integers", _range(values, like.dtype, math.prod(shape), sizes)
    options += [f"device={device}"] if (device := device_of(like.device)) != "DEVICE" else []
    return f"{helper}({shape}, {like.dtype}, {', '.join(options)})"


def _scale(values: Tensor) -> list[str]:
    """It is rounded, since the scale of a few values would give them away."""
    power = round(math.log2(max(float(values.square().mean().sqrt()), 1 / _HUGE)))
    sign = ["sign=1"] if values.min() >= 0 else ["sign=-1"] if values.max() <= 0 else []
    return [f"scale={2**power if 0 <= power < 10 else f'2**{power}'}", *sign]


def _range(values: Tensor, dtype: torch.dtype, count: int, sizes: Collection[int]) -> list[str]:
    """It comes from the call, or else is rounded down, since the greatest value is an id too."""
    least, most = int(values.min()), int(values.max())
    fitting = (size for size in sizes if max(most, 0) < size <= torch.iinfo(dtype).max + 1)
    high = min(fitting, default=2 ** (max(most, -least, 1).bit_length() - 1))
    options = [f"high={high}"]
    if least in (-1, -100) and (values[values < 0] == least).all():
        options.append(f"padding=({least}, {_share(values < 0)})")
        values = values[values >= 0]
    elif least < 0:
        options.append(f"low={max(-high, torch.iinfo(dtype).min)}")
    if len(values) > 1 and (values.diff() >= 0).all():
        options.append("ordered=True")
    if count <= high <= _MOST_SHUFFLED and 1 < len(values) == len(values.unique()):
        options.append("unique=True")
    return options


def _share(chosen: Tensor) -> float:
    return max(round(16 * float(chosen.float().mean())), 1) / 16


def extent(tensor: Tensor) -> range:
    """Returns the elements of its storage that it spans."""
    steps = ((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    first = int(tensor.storage_offset())
    return range(first, first + (1 + sum(steps) if tensor.numel() else 0))


def overlap(one: Tensor, other: Tensor) -> bool:
    if one.untyped_storage().data_ptr() != other.untyped_storage().data_ptr():
        return False
    starts = [extent(each).start * each.itemsize for each in (one, other)]
    return max(starts) < min(extent(each).stop * each.itemsize for each in (one, other))
