"""The kernels of `_problem.Kernels` with the one-pass kernel in CUDA C++.

Only that kernel gains from holding a row on chip, which takes a cluster. The others are Triton's.
"""

import functools
import math
import struct
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from llm_kernels._cuda_kernel import CudaKernel
from llm_kernels._devices import is_hopper_or_newer
from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._nvrtc import ELEMENTS, defines_of
from llm_kernels.grpo._problem import Problem, Rows
from llm_kernels.grpo._rule import Hyperparameters
from llm_kernels.grpo._translation import slope_in_cpp
from llm_kernels.grpo._triton import (
    capped,
    differentiate,
    differentiate_cap,
    rescale,
    scaled,
    score,
    token_losses,
)

__all__ = [
    "capped",
    "differentiate",
    "differentiate_cap",
    "rescale",
    "scaled",
    "score",
    "score_and_differentiate",
    "token_losses",
]

SOURCE = Path(__file__).with_name("one_pass.cu")

# `Arguments` in the source.
_pack_arguments = struct.Struct(f"10Q4q6i2f{len(Hyperparameters._fields)}f").pack
_LARGEST_CLUSTER = 8
# Shared memory that a block needs beside its share of the row: the driver's, and the partial sums.
_BLOCK_OVERHEAD_BYTES = 3072
_THREADS, _UNROLL = 256, 4
# Blocks on a multiprocessor. The more, the likelier that one reads while another writes.
_RESIDENT = (5, 4, 3, 2)


class Tiling(NamedTuple):
    """The source's definitions; its header explains them."""

    element: str
    cluster: int
    threads: int
    unroll: int
    resident: int
    held: int
    in_step: int

    def defines(self, family: str, bias_correction: bool) -> dict[str, int | str]:
        return defines_of(self) | {
            "HYPERPARAMETERS": ", ".join(Hyperparameters._fields),
            "SLOPE": slope_in_cpp(family, bias_correction),
        }


def tiling(
    dtype: torch.dtype, vocabulary: int, in_step: bool, shared_bytes: int, has_clusters: bool
) -> Tiling:
    """The smallest blocks whose cluster holds a row. `shared_bytes` is a multiprocessor's."""
    largest = _LARGEST_CLUSTER if has_clusters else 1
    for resident in _RESIDENT:
        held_bytes = (shared_bytes // resident - _BLOCK_OVERHEAD_BYTES) // 1024 * 1024
        cluster = math.ceil(vocabulary * dtype.itemsize / held_bytes)
        if cluster <= largest:
            break
    blocks = min(cluster, largest), _THREADS, _UNROLL, resident
    return Tiling(ELEMENTS[dtype], *blocks, held_bytes // VECTOR_BYTES, int(in_step))


def score_and_differentiate(
    problem: Problem, rows: Rows, out: Tensor, weights: Tensor, scale: float
) -> None:
    batch, rule, logits = problem.batch, problem.rule, rows.logits
    groups, rows_each, vocabulary = logits.shape
    if not groups:
        return
    room = torch.cuda.get_device_properties(out.device).shared_memory_per_multiprocessor
    has_clusters = is_hopper_or_newer(out.device)
    tiles = tiling(out.dtype, vocabulary, rows.is_in_step_with(out), room, has_clusters)
    per_token = batch.old, batch.ref, batch.correction, batch.advantages, weights
    tensors = logits, out, batch.ids, batch.valid, problem.scores, *per_token
    arguments = _pack_arguments(
        *(0 if tensor is None else tensor.data_ptr() for tensor in tensors),
        *(*logits.stride()[:2], *out.stride()[:2]),
        *(vocabulary, rows_each, rows.scored, rows.first, batch.ids.shape[1]),
        *(batch.corrects_each_token, 1 / rule.temperature, scale, *rule.numbers),
    )
    kernel = _kernel(tiles, rule.family, bool(rule.bias_correction), out.device.index)
    kernel.launcher(groups * rows_each * tiles.cluster, tiles.threads)(arguments)


@functools.cache
def _kernel(tiles: Tiling, family: str, bias_correction: bool, device: int) -> CudaKernel:
    defines = tiles.defines(family, bias_correction)
    return CudaKernel(SOURCE, "grpo_one_pass_held", defines, device, tiles.held * VECTOR_BYTES)
