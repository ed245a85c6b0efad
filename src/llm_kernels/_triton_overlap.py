"""The Triton side of programmatic dependent launch. overlap.cuh gives the rules."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def follow_earlier_kernels(OVERLAP: tl.constexpr) -> None:
    """Comes before a kernel's first load or store."""
    if OVERLAP:
        gdc_launch_dependents()
        gdc_wait()
