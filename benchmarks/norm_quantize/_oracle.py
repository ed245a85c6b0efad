"""What float64 says about a quantised norm."""

import torch
from torch import Tensor

from .._checks import check_form, check_within
from ..rmsnorm._oracle import Inputs

_LARGEST_FP8 = 448
# Half a step of e4m3: of a normal value, and among the subnormal ones.
_RELATIVE_ROUNDING, _SUBNORMAL_ROUNDING = 2**-4, 2**-10
# In units of the input's epsilon. The sum, the normalised row and its product may each be rounded.
_TOLERANCE = 2


def check(xq: Tensor, scale: Tensor, residual: Tensor | None, source: Inputs, eps: float) -> None:
    x, rows = source.x, source.rows
    check_form("the FP8 rows", xq, torch.float8_e4m3fn, x.shape)
    check_form("the scales", scale.flatten(), torch.float32, x.shape[:1])
    limits, total = torch.finfo(x.dtype), x[rows].double()
    if residual is not None:
        total += source.residual[rows].double()
        allowed = limits.eps * total.abs().clamp(min=limits.tiny)
        check_within("the residual", residual[rows].double() - total, allowed)
    norm = total / (total.square().mean(-1, keepdim=True) + eps).sqrt() * source.weight.double()
    found, slack = scale.reshape(-1, 1)[rows].double(), _TOLERANCE * limits.eps
    exact = norm.abs().amax(-1, keepdim=True) / _LARGEST_FP8
    check_within("the scale", found - exact, slack * exact)
    quotient = norm / found
    allowed = (_RELATIVE_ROUNDING + slack) * quotient.abs() + _SUBNORMAL_ROUNDING
    values = xq.view(torch.uint8)[rows].view(xq.dtype).double()
    check_within("the quantised norm", values - quotient, allowed)
