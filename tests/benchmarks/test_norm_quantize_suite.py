"""The benchmark of the fused norm and quantiser rejects each result that is slightly wrong."""

import pytest
import torch

from benchmarks.norm_quantize import Tokens
from tests.llm_kernels.test_models import needs_fp8


def one_value_two_steps_off(xq, scale, residual):
    xq.view(torch.uint8)[-1, 7] -= 2


@needs_fp8
@pytest.mark.parametrize(
    "spoil",
    [
        one_value_two_steps_off,
        lambda xq, scale, residual: scale[-1].mul_(1.03),
        lambda xq, scale, residual: residual[-1].mul_(1.02),
    ],
)
def test_the_check_rejects_a_slightly_wrong_output(spoil):
    for has_residual in (False, True):
        case = Tokens()
        case.setup("cuda" if torch.cuda.is_available() else "torch", has_residual, 128)
        case.time_forward()
        case.check()
    spoil(*case.output)
    with pytest.raises(AssertionError, match="times the tolerance"):
        case.check()
