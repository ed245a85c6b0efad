"""What can be chosen about each GEMM kernel. A configuration that exists runs every shape."""

from dataclasses import dataclass, fields, replace
from typing import Any

from llm_kernels._integers import ceil_div
from llm_kernels.fp8._problems import Shape

STEP = 128  # columns of K in one of the CUDA kernel's stages
MOST_STAGES = 16
MOST_GROUP = 64
_SHARED_BYTES = 227 * 1024
HALF_SHARED_BYTES = 113 * 1024  # the most at which two blocks fit on a multiprocessor
_MOST_SUM_REGISTERS = 208
_FRAGMENT_BYTES = 512


@dataclass(frozen=True, order=True)
class CudaConfig:
    """gemm.cu explains the fields. Those from `stages` on change without a compilation."""

    block_m: int
    block_n: int
    swap: bool = False
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_k: int = 1
    turns: int = 1
    stages: int = 2
    burst: int = 1
    evict_first: bool = False
    stagger: bool = False
    fetch: int = 128  # bytes of w that L2 reads from memory on a miss
    group: int = 8

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_k

    @property
    def a_rows(self) -> int:
        return self.block_n if self.swap else self.block_m

    @property
    def width(self) -> int:
        return self.block_m if self.swap else self.block_n

    @property
    def consumers(self) -> int:
        return 1 if self.a_rows <= 64 and self.turns == 1 else 2

    @property
    def slabs(self) -> int:
        return ceil_div(self.a_rows * self.turns, 64 * self.consumers)

    @property
    def multiplied_rows(self) -> int:
        """Of the A operand, in whole slabs."""
        return 64 * self.slabs * self.consumers // self.turns

    @property
    def stage_bytes(self) -> int:
        return (self.block_m + self.block_n) * STEP

    @property
    def chunk(self) -> int:
        """Columns in a box of the output, or 0 if it is stored from registers."""
        if self.swap or self.cluster_k > 1:
            return 0
        # The first two are swizzled. A box is converted in registers, which limits the others.
        sizes = 64, 32, *range(104, 0, -8)
        return next(columns for columns in sizes if self.width % columns == 0)

    @property
    def boxes(self) -> int:
        """Of output, for each warp and tile."""
        return self.slabs * self.width // self.chunk if self.chunk else 0

    @property
    def scratch_offset(self) -> int:
        return ceil_div(512 + self.turns * (8 * self.block_n + 4 * self.block_m), 1024) * 1024

    def tiles(self, shape: Shape) -> tuple[int, int]:
        """Along M and N, counted in whole clusters."""
        down = ceil_div(shape.m, self.block_m * self.cluster_m)
        return down, ceil_div(shape.n, self.block_n * self.cluster_n)

    def sum_registers(self, fast_accum: bool) -> int:
        return (self.slabs + (not fast_accum)) * self.width // 2

    def chunks(self) -> int:
        """Buffers for a warp's boxes: a whole tile's if the stages leave room."""
        if not self.chunk:
            return 0
        room = _SHARED_BYTES - self.scratch_offset - self._ring_bytes(self.stages)
        return min(self.boxes, room // self._scratch_bytes(1))

    def ring_offset(self) -> int:
        return self.scratch_offset + self._scratch_bytes(self.chunks())

    def shared_bytes(self) -> int:
        return self.ring_offset() + self._ring_bytes(self.stages)

    def most_stages(self) -> int:
        room = _SHARED_BYTES - self.scratch_offset - self._scratch_bytes(1) - self._ring_bytes(0)
        return min(room // self.stage_bytes, MOST_STAGES)

    def with_stages(self, wanted: int) -> "CudaConfig":
        """As many of them as fit."""
        stages = min(wanted, self.most_stages())
        return replace(self, stages=stages, burst=max(1, min(self.burst, stages // 2)))

    def obstacle(self, fast_accum: bool) -> str | None:
        if any(size % 8 or not 8 <= size <= 256 for size in (self.block_m, self.block_n)):
            return "block_m and block_n must be multiples of 8, up to 256"
        if self.turns != 1 and (self.turns != 2 or self.swap or self.cluster_k > 1):
            return "turns must be 1, or else 2 without swap and cluster_k"
        if not self.swap and self.block_m != self.multiplied_rows:
            return "without swap, block_m must be 64, 128 or 256, or with turns 192"
        sizes = sorted((self.cluster_m, self.cluster_n, self.cluster_k))
        if sizes[:2] != [1, 1] or sizes[2] > 8:
            return "a cluster has up to 8 blocks, along one of m, n and k"
        if self.block_m % (8 * self.cluster_n) or self.block_n % (8 * self.cluster_m):
            return "each block of a cluster must fetch a multiple of 8 rows"
        if self.sum_registers(fast_accum) > _MOST_SUM_REGISTERS:
            return "the tile's sums do not fit in registers"
        if self.most_stages() < 2:
            return "the tile does not fit in shared memory"
        if not 2 <= self.stages <= self.most_stages():
            return f"stages must be from 2 to {self.most_stages()}, which fill shared memory"
        # The consumers hold one stage until the next has arrived.
        if not 1 <= self.burst < self.stages:
            return "burst must be positive, and less than stages"
        if self.fetch not in (128, 256) or not 1 <= self.group <= MOST_GROUP:
            return f"fetch must be 128 or 256, and group from 1 to {MOST_GROUP}"
        return None

    def _scratch_bytes(self, chunks: int) -> int:
        warps = 4 * self.consumers
        if self.cluster_k == 1:
            return warps * chunks * 16 * self.chunk * 2
        per_owner = ceil_div(warps * self.slabs * self.width // 8, self.cluster_k)
        return ceil_div(per_owner * self.cluster_k * _FRAGMENT_BYTES, 1024) * 1024

    def _ring_bytes(self, stages: int) -> int:
        # The tensor cores read whole slabs. Rows past the tile are ignored, but must exist.
        overrun = max(0, self.multiplied_rows * STEP - self.stage_bytes)
        return stages * self.stage_bytes + overrun


@dataclass(frozen=True, order=True)
class TritonConfig:
    block_m: int
    block_n: int
    block_k: int = 128
    swap: bool = False
    split_k: int = 1
    warps: int = 4
    stages: int = 3
    group: int = 8

    def obstacle(self, fast_accum: bool) -> str | None:
        sizes = 16, 32, 64, 128, 256
        if self.block_m not in sizes or self.block_n not in sizes or self.block_k not in sizes[1:]:
            return "blocks must be powers of two up to 256, from 16, or from 32 for block_k"
        if self.warps not in (4, 8):
            return "warps must be 4 or 8"
        if not all(1 <= each <= 64 for each in (self.split_k, self.stages, self.group)):
            return "split_k, stages and group must be from 1 to 64"
        return None


Config = CudaConfig | TritonConfig
_CLASSES: dict[str, type[Config]] = {"cuda": CudaConfig, "triton": TritonConfig}


def to_data(config: Config) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    values = ((field, getattr(config, field.name)) for field in fields(config))
    return {field.name: value for field, value in values if value != field.default}


def to_text(config: Config) -> str:
    return " ".join(k if v is True else f"{k}={v}" for k, v in to_data(config).items())


def from_data(backend: str, data: dict[str, Any], fast_accum: bool) -> Config:
    """Raises TypeError or ValueError unless `data` describes a kernel that can run."""
    if backend not in _CLASSES:
        raise ValueError(f"backend must be 'cuda' or 'triton', got {backend!r}")
    config = _CLASSES[backend](**data)
    for field in fields(config):
        if type(value := getattr(config, field.name)) is not field.type:
            raise TypeError(f"{field.name} cannot be {value!r}")
    if obstacle := config.obstacle(fast_accum):
        raise ValueError(obstacle)
    return config
