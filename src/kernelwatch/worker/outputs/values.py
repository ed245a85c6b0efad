"""Reads, copies and rewrites the values of an array, in the few ways that all libraries share."""

import contextlib
import functools
import itertools
import random
import sys
from array import array as doubles
from typing import Any

from kernelwatch.model.hashes import short_hash
from kernelwatch.model.outputs import PROJECTIONS, Output, segments_of
from kernelwatch.worker.arrays import as_tensor, is_array, library_of

_CHUNK, _PERIOD, _SAMPLE = 2**25, 8191, 64
# Its directions weigh an offset, and each value of a small tile, within 40% of their true size.
# Stored digests depend on it.
_SEED = 2130
# A mask's stand-in for minus infinity would drown all the other values of its tile.
_HUGE = {"float64": 1e150}
_HUGE_OTHERWISE = 1e30


class Values:
    """An array of torch, NumPy or CuPy. Writing to it goes unnoticed by autograd."""

    def __init__(self, array: Any) -> None:
        self.array, self._library = array, library_of(array)
        self._xp: Any = sys.modules[self._library]
        self.dtype, self.shape = str(array.dtype).removeprefix("torch."), tuple(array.shape)
        self.is_float, self.bytes = "float" in self.dtype, int(array.nbytes)

    @classmethod
    def of(cls, array: Any) -> "Values | None":
        """Returns None for an array that has no values to read."""
        with contextlib.suppress(Exception):
            if (plain := _plain(array)) is not None and 0 not in plain.shape:
                return cls(plain)
        return None

    @property
    def is_writable(self) -> bool:
        if self._library == "torch":
            return 0 not in self.array.stride() or self.array.is_contiguous()
        return self._library == "cupy" or bool(self.array.flags.writeable)

    @functools.cached_property
    def memory(self) -> int:
        """Arrays that are views of one another have the same."""
        if self._library == "torch":
            return int(self.array.untyped_storage().data_ptr())
        if self._library == "cupy":
            return int(self.array.data.mem.ptr)
        owner = self.array.base if library_of(self.array.base) == "numpy" else self.array
        return int(owner.ctypes.data)

    @property
    def place(self) -> object:
        """It is the same for two arrays that are the same values in the same order."""
        if self._library == "torch":
            return self.array.data_ptr(), self.array.stride(), self.shape, self.dtype
        return id(self.array)

    def copy(self) -> "Values":
        return Values(self.array.clone() if self._library == "torch" else self.array.copy())

    def assign(self, other: "Values") -> None:
        with self._writing():
            self.array[...] = other.array

    def spare(self) -> "Values":
        """Allocates as much again, without values."""
        return Values(self._xp.empty_like(self.array))

    def fill(self, value: float) -> None:
        with self._writing():
            (self.array.fill_ if self._library == "torch" else self.array.fill)(value)

    def scale(self, step: int, factor: float) -> None:
        """Multiplies one value in every `step`."""
        with self._writing():
            part = self.array[..., ::step] if self.shape else self.array
            part[...] = (part.float() if self.dtype.startswith("float8") else part) * factor

    def equals(self, other: "Values") -> bool:
        """Goes by the bits, so that a NaN equals itself."""
        if (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        equal = self._xp.equal if self._library == "torch" else self._xp.array_equal
        return bool(equal(self._bits(), other._bits()))

    def agrees(self, other: "Values", before: "Values") -> float:
        """Returns the share of the values that `other` changed in `before` and this has too."""
        changed = other._bits() != before._bits()
        ours, theirs = self.array[changed], other.array[changed]
        if self.is_float and self._library == "torch":
            ours, theirs = ours.float(), theirs.float()
        close = self._xp.isclose(ours, theirs, 1e-2, equal_nan=True) if self.is_float else None
        return int((ours == theirs if close is None else close).sum()) / max(len(theirs), 1)

    def sample(self, count: int = _SAMPLE) -> list[float]:
        flat = self.array.reshape(-1)
        return list(flat[:: max(len(flat) // count, 1) | 1].tolist())

    def hash(self) -> str:
        return short_hash(self.dtype, self.shape, self.sample())

    def summary(self, name: str) -> Output:
        flat, numbers = self.array.reshape(-1), doubles("d")
        for start, end, length in segments_of(len(flat)):
            step = max(_CHUNK // length, 1) * length
            for part in (flat[at : min(at + step, end)] for at in range(start, end, step)):
                numbers.extend(self._ordinary_tiles(part, length) or self._any_tiles(part, length))
        return Output(name, self.dtype, self.shape, numbers.tobytes())

    def _ordinary_tiles(self, part: Any, length: int) -> list[float] | None:
        """This moves a quarter of the bytes, but is only for values of a moderate size."""
        if self._library != "torch" or not self.is_float or self.array.itemsize > 4:
            return None
        tiles = self._tiled(part, length, self._xp.float32)
        directions = _directions("torch", part.device, length, tiles.dtype)
        norms = self._xp.linalg.vector_norm(tiles, dim=1, keepdim=True)
        projections = (tiles[:, None] * directions).sum(2)
        rows = self._xp.cat([self._xp.zeros_like(norms), norms, projections], 1).tolist()
        is_ordinary = all(1e-15 < row[1] < 1e15 or not any(row) for row in rows)
        return list(itertools.chain.from_iterable(rows)) if is_ordinary else None

    def _any_tiles(self, part: Any, length: int) -> list[float]:
        xp, tiles = self._xp, self._tiled(part, length, self._xp.float64)
        is_lost = ~(abs(tiles) < _HUGE.get(self.dtype, _HUGE_OTHERWISE))
        tiles = xp.where(is_lost, 0.0, tiles)
        device = part.device if self._library == "torch" else None
        columns = [is_lost.sum(1), (tiles * tiles).sum(1) ** 0.5]
        directions = _directions(self._library, device, length, tiles.dtype)
        columns += [(tiles * each).sum(1) for each in directions]
        return list(xp.stack(columns, 1).reshape(-1).tolist())

    def _tiled(self, part: Any, length: int, dtype: Any) -> Any:
        """Converts it, and fills the last tile up with zeros."""
        place = {"device": part.device} if self._library == "torch" else {}
        flat = self._xp.empty(-(-len(part) // length) * length, dtype=dtype, **place)
        flat[: len(part)] = part
        if len(flat) > len(part):
            flat[len(part) :] = 0
        return flat.reshape(-1, length)

    def _bits(self) -> Any:
        width = self.array.itemsize
        return self.array.view(getattr(self._xp, f"int{8 * width}")) if width <= 8 else self.array

    def _writing(self) -> contextlib.AbstractContextManager[object]:
        is_inference = self._library == "torch" and self.array.is_inference()
        return self._xp.inference_mode() if is_inference else contextlib.nullcontext()


def _plain(array: Any) -> Any:
    library = library_of(array)
    if library == "jax" or not is_array(array):
        import numpy as np

        # A number that Python holds was most likely computed in single precision.
        array = np.asarray(array, None if library == "jax" else np.float32).view()
        array.flags.writeable, library = False, "numpy"
    if library in ("numpy", "cupy"):
        if array.dtype.kind == "c":
            return array[..., None].view(array.real.dtype)
        return array if array.dtype.kind in "fiub" or "float" in array.dtype.name else None
    if (torch := sys.modules.get("torch")) is None:
        return None
    tensor = as_tensor(array)
    while hasattr(tensor, "__tensor_flatten__"):
        # Such as a distributed tensor, whose own operations would wait for the other ranks.
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    # A sharded parameter's memory may have been given back.
    if tensor.is_meta or tensor.is_quantized or not tensor.untyped_storage().nbytes():
        return None
    tensor = torch.view_as_real(tensor.data) if tensor.is_complex() else tensor.data
    return tensor.view(torch.uint8) if "_x2" in str(tensor.dtype) else tensor


@functools.lru_cache(8)
def _directions(library: str, device: Any, length: int, dtype: Any) -> Any:
    """They are the same in every process and library, and have a mean square of one."""
    table = _table(library, device, dtype)
    return sys.modules[library].tile(table, (1, -(-length // _PERIOD)))[:, :length]


@functools.cache
def _table(library: str, device: Any, dtype: Any) -> Any:
    chance, place = random.Random(_SEED), {"device": device} if library == "torch" else {}
    rows = [[(chance.random() - 0.5) * 12**0.5 for _ in range(_PERIOD)] for _ in range(PROJECTIONS)]
    return sys.modules[library].asarray(rows, dtype=dtype, **place)
