"""Has Triton's interpreter round and loop as a GPU would."""

from typing import Any

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def _interpreted_range(*bounds: Any, num_stages: Any = None) -> range:
    """Since numpy 2.4, Triton 3.6's interpreter cannot loop up to a tensor."""
    return range(*(b.handle.data.item() if isinstance(b, tl.tensor) else int(b) for b in bounds))


runtime_range = _interpreted_range if triton.knobs.runtime.interpret else tl.range


@triton.jit
def round_to(wide: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if INTERPRETED and dtype == tl.bfloat16:
        # The interpreter truncates where a GPU rounds to nearest even.
        bits = wide.to(tl.uint32, bitcast=True)
        bits = tl.where(wide == wide, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FFF)
        rounded = bits.to(tl.uint16).to(dtype, bitcast=True)
    else:
        rounded = wide.to(dtype)
    return rounded
