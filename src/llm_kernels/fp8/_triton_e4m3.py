"""Scaling and conversions of e4m3. The interpreter's own get subnormals, ties and NaN wrong."""

import triton
import triton.language as tl

from llm_kernels._triton_interpreter import INTERPRETED


def rounds_by_hand(is_hopper_or_newer: bool) -> bool:
    """Before Hopper, Triton 3.6 truncates to fp16 on the way to e4m3, which misplaces near-ties."""
    return bool(INTERPRETED) or not is_hopper_or_newer


@triton.jit
def magnitudes_of(values: tl.tensor) -> tl.tensor:
    """As integers, which puts NaN above everything."""
    return values.to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def limit_and_scale(largest: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    limit = tl.where(largest < 1e-12, 1e-12, largest)
    return limit, tl.div_rn(limit, 448.0)


@triton.jit
def quantized(values: tl.tensor, scale: tl.tensor, BY_HAND: tl.constexpr) -> tl.tensor:
    """Of values that are within the scale's limit."""
    wide = values.to(tl.float32)
    if INTERPRETED:
        # Its fma rounds twice.
        quotient = wide / scale
    else:
        # One correction by the exact remainder rounds as a division does, in a third of the work.
        reciprocal = tl.div_rn(1.0, scale)
        estimate = wide * reciprocal
        quotient = tl.fma(tl.fma(estimate, scale, wide * -1.0), reciprocal * -1.0, estimate)
    return round_to_e4m3(quotient, BY_HAND)


@triton.jit
def round_to_e4m3(wide: tl.tensor, BY_HAND: tl.constexpr) -> tl.tensor:
    """To nearest even, from fp32 values that are within +-448 or NaN."""
    if BY_HAND:
        bits = wide.to(tl.uint32, bitcast=True)
        size = bits & 0x7FFFFFFF
        normal = ((size + 0x7FFFF + ((size >> 20) & 1)) >> 20) - (120 << 3)
        # Beside 2**14, fp32 has the spacing of e4m3's subnormals.
        subnormal = (tl.abs(wide) + 16384.0).to(tl.uint32, bitcast=True) & 0xF
        code = tl.where(wide == wide, tl.where(tl.abs(wide) < 2.0**-6, subnormal, normal), 0x7F)
        rounded = (code | ((bits >> 31) << 7)).to(tl.uint8).to(tl.float8e4nv, bitcast=True)
    else:
        rounded = wide.to(tl.float8e4nv)
    return rounded


@triton.jit
def for_dot(narrow: tl.tensor) -> tl.tensor:
    if INTERPRETED:
        code = narrow.to(tl.uint8, bitcast=True).to(tl.uint16)
        # The same bits in fp16 stand for 1 / 256 of the value.
        bits = tl.where((code & 0x7F) == 0x7F, 0x7FFF, ((code & 0x7F) << 7) | ((code >> 7) << 15))
        operand = bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 256.0
    else:
        operand = narrow
    return operand
