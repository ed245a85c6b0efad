"""`tl.range` for bounds known only at run time, which Triton 3.6 cannot interpret on numpy 2.4."""

from typing import Any

import triton
import triton.language as tl


def _interpreted(*bounds: Any) -> range:
    return range(*(b.handle.data.item() if isinstance(b, tl.tensor) else int(b) for b in bounds))


runtime_range = _interpreted if triton.knobs.runtime.interpret else tl.range
