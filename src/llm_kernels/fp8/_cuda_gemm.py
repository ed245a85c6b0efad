"""Compiles gemm.cu for a configuration and launches it."""

import functools
import struct
from pathlib import Path

from torch import Tensor

from llm_kernels._cuda_kernel import CudaKernel
from llm_kernels._devices import multiprocessors
from llm_kernels._nvrtc import compile_cubin
from llm_kernels._overlap import overlaps_on
from llm_kernels.fp8._configs import HALF_SHARED_BYTES, STEP, CudaConfig
from llm_kernels.fp8._problems import Gemm, GemmLauncher
from llm_kernels.fp8._tensor_maps import NO_MAP, operand_maps, tensor_maps
from llm_kernels.fp8._tiles import MOST_DECODE_ROWS

SOURCE = Path(__file__).with_name("gemm.cu")

# `Arguments` in the source: five maps, four pointers, then what is the same on every call,
# padded to the maps' alignment.
_pack_arguments = struct.Struct("256s256s128s4Q96s").pack
_pack_constants = struct.Struct("16i").pack
# Three warps share a quarter of the register file, which leaves each thread 168.
_MOST_BUSY_WITHOUT_TRADING = 112
# For sums and held boxes, of the 232 that a consumer has after trading.
_MOST_BUSY_REGISTERS = 192
# Of w, fetched into L2 by all blocks together while earlier kernels run.
_EARLY_BYTES = 12 * 2**20
_EARLY_BYTES_PER_CYCLE = 6000
_MOST_ROWS_BOUND_BY_LOADS = 1024


def defines(config: CudaConfig, n: int, fast_accum: bool) -> dict[str, int | str]:
    """The source's definitions; its header explains them."""
    sums = config.width // 2
    registers = ",".join(f"%{i}" for i in range(sums))
    instruction = (
        f"{{.reg .pred p; setp.ne.b32 p, %{sums + 2}, 0;"
        f" wgmma.mma_async.sync.aligned.m64n{config.width}k32.f32.e4m3.e4m3"
        f" {{{registers}}}, %{sums}, %{sums + 1}, p, 1, 1;}}"
    )
    # The copy engine needs rows that start on 16 bytes.
    chunk = 0 if n % 8 else config.chunk
    busy, per_box = config.sum_registers(fast_accum), chunk // 4
    held = 0
    if chunk and config.turns == 1:
        held = max(0, min(config.boxes, (_MOST_BUSY_REGISTERS - busy) // per_box))
    crowded = busy + held * per_box > _MOST_BUSY_WITHOUT_TRADING
    return {
        "BLOCK_M": config.block_m,
        "BLOCK_N": config.block_n,
        "SWAP": int(config.swap),
        "CONSUMERS": config.consumers,
        "SLABS": config.slabs,
        "TURNS": config.turns,
        "CLUSTER_M": config.cluster_m,
        "CLUSTER_N": config.cluster_n,
        "CLUSTER_K": config.cluster_k,
        "PRECISE": int(not fast_accum),
        "CHUNK": chunk,
        "HELD": held,
        "THREADS": 128 * config.consumers + (128 if crowded and config.consumers > 1 else 64),
        "MMA_TEXT": f'"{instruction}"',
        "MMA_SUMS": ",".join(f'"+f"(d[{i}])' for i in range(sums)),
    }


def precompile(problem: Gemm, config: CudaConfig) -> None:
    compile_cubin(SOURCE, "sm_90a", defines(config, problem.shape.n, problem.fast_accum))


def launcher(problem: Gemm, config: CudaConfig) -> GemmLauncher:
    (m, n, k), device = problem.shape, problem.device.index
    definitions = defines(config, n, problem.fast_accum)
    tiles_m, tiles_n = config.tiles(problem.shape)
    clusters = tiles_m * tiles_n
    if config.cluster_k == 1:
        clusters = min(clusters, max(1, multiprocessors(problem.device) // config.cluster))
    blocks, overlaps = clusters * config.cluster, _overlaps(problem, config)
    shared_bytes = config.shared_bytes()
    if overlaps and n * k > _EARLY_BYTES and blocks <= multiprocessors(problem.device):
        # Beside this block, one of the next product would fetch early at this one's expense.
        shared_bytes = max(shared_bytes, HALF_SHARED_BYTES + 1024)
    kernel = _kernel(tuple(definitions.items()), device, shared_bytes)
    launch_kernel = kernel.launcher(blocks, int(definitions["THREADS"]), overlaps)

    x_box, w_box = config.block_m // config.cluster_n, config.block_n // config.cluster_m
    x_maps = operand_maps((m, k), problem.x_stride, (x_box, STEP), device)
    w_maps = operand_maps((n, k), problem.w_stride, (w_box, STEP), device, config.fetch)
    y_map = tensor_maps((m, n), n, (16, config.chunk), 2, device) if definitions["CHUNK"] else None
    step_bytes = blocks * w_box * STEP
    early_steps = _EARLY_BYTES // step_bytes if overlaps and m <= MOST_DECODE_ROWS else 0
    constants = _pack_constants(
        m, n, k, problem.bias_dtype.itemsize if problem.bias_dtype else 0,
        tiles_m, tiles_n, min(config.group, tiles_m),
        config.stages, config.burst, config.evict_first, config.stagger,
        config.chunks(), config.scratch_offset, config.ring_offset(),
        early_steps, step_bytes // _EARLY_BYTES_PER_CYCLE,
    )  # fmt: skip

    def launch(
        y: Tensor, xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor | None
    ) -> None:
        y_at = y.data_ptr()
        arguments = _pack_arguments(
            x_maps(xq.data_ptr()), w_maps(wq.data_ptr()), y_map(y_at) if y_map else NO_MAP,
            y_at, x_scale.data_ptr(), w_scale.data_ptr(),
            0 if bias is None else bias.data_ptr(), constants,
        )  # fmt: skip
        launch_kernel(arguments)

    return launch


def _overlaps(problem: Gemm, config: CudaConfig) -> bool:
    """Not where neighbouring blocks gain from loading the same rows of a large w at once.

    Blocks that start one by one, as others end, were measured to take up to 30% longer there.
    """
    m, n, k = problem.shape
    share_through_l2 = config.cluster == 1 and max(MOST_DECODE_ROWS, config.block_m) < m
    loses = share_through_l2 and m <= _MOST_ROWS_BOUND_BY_LOADS and n * k > _EARLY_BYTES
    return overlaps_on(problem.device) and not loses


@functools.cache
def _kernel(
    definitions: tuple[tuple[str, int | str], ...], device: int, shared_bytes: int
) -> CudaKernel:
    return CudaKernel(SOURCE, "fp8_gemm", dict(definitions), device, shared_bytes)
