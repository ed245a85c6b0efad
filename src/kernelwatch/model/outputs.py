"""What a call produced, in summaries that compare gigabytes without moving them.

An array is cut into tiles. Of each, a summary has the norm and a few projections onto fixed random
directions. The distance between two tiles' projections estimates the distance between the tiles.
"""

import itertools
import math
import statistics
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

IGNORED = "`kernelwatch_ignores` lists them"
PROJECTIONS = 3
# A lost tail is small in a large tile, so the end of an array has small ones.
_MOST_TILES, _TAIL, _SMALL_TILE = 1024, 256, 8
# What another order of summation or another rounding may move a result by, relative to its size.
# Each lies below the error of computing in the next coarser type, TF32 included.
_ROUNDING = {"float64": 1e-10, "float32": 5e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
_ROUNDING_OF_FP8 = 0.06
_WORST_TILE_MULTIPLE, _NOISE_MULTIPLE = 4, 2
# Few values average nothing out, so one look at their noise says little.
FEW_VALUES, _NOISE_MULTIPLE_OF_FEW = 256, 8
# Beyond this, an array is not the same result in any precision.
GROSS_ERROR = 0.25


@dataclass(frozen=True)
class Error:
    """How far an array lies from another, relative to the other's size."""

    overall: float = 0.0
    worst: float = 0.0  # of any tile

    def joined(self, other: "Error") -> "Error":
        return Error(max(self.overall, other.overall), max(self.worst, other.worst))


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    shape: tuple[int, ...]
    # Doubles. Each tile has its count of values that are not finite, its norm and its projections.
    tiles: bytes = field(repr=False)
    noise: Error = Error()  # how far it moves when nothing but rounding or chance does
    reacts: float | None = None  # the share of its tiles that change with the inputs' values

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def form(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def rows(self) -> list["array[float]"]:
        numbers, width = array("d", self.tiles), 2 + PROJECTIONS
        return [numbers[at : at + width] for at in range(0, len(numbers), width)]

    @property
    def not_finite(self) -> int:
        return int(sum(array("d", self.tiles)[:: 2 + PROJECTIONS]))

    @property
    def norm(self) -> float:
        return math.hypot(*array("d", self.tiles)[1 :: 2 + PROJECTIONS])

    @property
    def is_random(self) -> bool:
        return self.noise.overall > GROSS_ERROR

    @property
    def tolerance(self) -> Error:
        rounding = rounding_of(self.dtype)
        multiple = _NOISE_MULTIPLE_OF_FEW if self.size < FEW_VALUES else _NOISE_MULTIPLE
        overall = max(rounding, min(multiple * self.noise.overall, 2 * GROSS_ERROR))
        return Error(overall, max(_WORST_TILE_MULTIPLE * overall, multiple * self.noise.worst))

    def tile_errors(self, other: "Output") -> list[float]:
        """Each is relative to our tile, or to a typical one where ours is small."""
        ours, lengths = self.rows, [len(each) for each in tiles_of(self.size)]
        sizes = [row[1] / math.sqrt(length) for row, length in zip(ours, lengths, strict=True)]
        typical = statistics.median(list(filter(None, sizes)) or [0])
        errors = []
        for old, new, size, length in zip(ours, other.rows, sizes, lengths, strict=True):
            distance = max(math.dist(old[2:], new[2:]) / PROJECTIONS**0.5, abs(new[1] - old[1]))
            scale = max(size, typical) * math.sqrt(length)
            is_apart = old[0] != new[0] or (distance and not scale)
            errors.append(math.inf if is_apart else distance and distance / scale)
        return errors

    def error(self, other: "Output") -> Error:
        if self.form != other.form:
            return Error(math.inf, math.inf)
        if self.tiles == other.tiles:
            return Error()
        errors = self.tile_errors(other)
        squares = sum(len(t) * e * e for t, e in zip(tiles_of(self.size), errors, strict=True))
        return Error(math.sqrt(squares / self.size), max(errors))

    def place(self, other: "Output", limit: float) -> str:
        """Says where the tiles lie whose error is beyond the limit."""
        pairs = zip(tiles_of(self.size), self.tile_errors(other), strict=True)
        beyond = [tile for tile, error in pairs if error > limit]
        if not beyond or sum(map(len, beyond)) > 0.9 * self.size:
            return "throughout"
        first, last = (_index(each, self.shape) for each in (beyond[0][0], beyond[-1][-1]))
        return f"between {first} and {last}"


@dataclass(frozen=True)
class Outputs:
    """All that one call of a case produced, largest first."""

    arrays: tuple[Output, ...] = ()
    inputs: dict[str, str] = field(default_factory=dict)  # a hash of each, by name
    written: tuple[str, ...] = ()  # the arrays from `setup` that a call writes to
    has_history: bool = False  # an input has a backward pass, whose saved values are out of reach
    is_checked: bool = False  # the benchmark has a `check`, which passed
    is_steady: bool = True  # a second call on the same inputs gives the same
    unknown: str | None = None  # why there are none
    graph_error: Error | None = None  # of the largest, between a graph's replay and a call outside
    eager_seconds: float | None = None  # of one call outside the graph that it was timed in


def rounding_of(dtype: str) -> float:
    """Whole numbers have none."""
    return _ROUNDING_OF_FP8 if dtype.startswith("float8") else _ROUNDING.get(dtype, 0.0)


def segments_of(size: int) -> Iterator[tuple[int, int, int]]:
    """Yields the start, the end and the tiles' length of each run of equal tiles."""
    if (body := size - _TAIL) > _MOST_TILES * _SMALL_TILE:
        yield 0, body, math.ceil(body / _MOST_TILES)
        yield body, size, _SMALL_TILE
    else:
        yield 0, size, _SMALL_TILE


def tiles_of(size: int) -> list[range]:
    return [
        range(at, min(at + length, end))
        for start, end, length in segments_of(size)
        for at in range(start, end, length)
    ]


def _index(position: int, shape: tuple[int, ...]) -> list[int]:
    strides = list(itertools.accumulate(shape[:0:-1], lambda a, b: a * b, initial=1))[::-1]
    return [position // stride % side for stride, side in zip(strides, shape, strict=False)]
