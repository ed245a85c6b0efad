"""How data gets into a file that a page can load. static/load.js reads it.

Each file is a script, because a page that is opened from disk may run one but not fetch a file.
"""

import base64
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
_MANTISSA_BITS = 52


def write_plain(path: Path, data: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"provide({json.dumps(data, separators=(',', ':'))});\n", encoding="ascii")


def write_packed(path: Path, data: Any) -> None:
    """Writes JSON, a zero byte and the arrays that the JSON refers to, deflated and in base64.

    The arrays' first bytes come first, then their second bytes, and so on. Numbers that are close
    differ only in the last few, so most of that compresses to nothing.
    """
    arrays: list[Numbers] = [np.empty(0)]
    length = 0

    def set_aside(part: object) -> object:
        nonlocal length
        if not isinstance(part, np.ndarray):
            return vars(part)
        arrays.append(part)
        length += len(part)
        return {"numbers": [length - len(part), length]}

    text = json.dumps(data, default=set_aside, separators=(",", ":"), allow_nan=False)
    planes = np.concatenate(arrays, dtype="<f8").view(np.uint8).reshape(-1, 8).T
    deflate = zlib.compressobj(4)
    packed = deflate.compress(text.encode() + b"\0")
    for plane in planes:
        # A block for each, so that each gets a code that suits it.
        packed += deflate.flush(zlib.Z_BLOCK) + deflate.compress(plane.tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b'provide("%s");\n' % base64.b64encode(packed + deflate.flush()))


def rounded(numbers: Any, bits: int) -> Numbers:
    """Keeps only so many significant bits, for numbers whose last digits are never looked at."""
    exact = np.array(numbers, np.float64)
    dropped = np.uint64(_MANTISSA_BITS - bits)
    half = np.uint64(1) << dropped - np.uint64(1)
    kept: Numbers = ((exact.view(np.uint64) + half) >> dropped << dropped).view(np.float64)
    return kept
