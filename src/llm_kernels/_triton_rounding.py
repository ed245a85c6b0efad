"""Rounding that the Triton interpreter does as a GPU would."""

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def round_to(wide: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if _INTERPRETED and dtype == tl.bfloat16:
        # The interpreter truncates where a GPU rounds to nearest even.
        bits = wide.to(tl.uint32, bitcast=True)
        bits = tl.where(wide == wide, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FFF)
        rounded = bits.to(tl.uint16).to(dtype, bitcast=True)
    else:
        rounded = wide.to(dtype)
    return rounded
