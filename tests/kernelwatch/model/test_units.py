import math

import pytest

from kernelwatch.model.units import format_value


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((9.16234e-6, "seconds", 1.2e-8), "9.162±0.01μs"),
        ((2.5, "seconds"), "2.5s"),
        ((1310720.0, "bytes"), "1.311MB"),
        ((0.0, "bytes"), "0B"),
        ((2978.123456789, "GB/s"), "2978GB/s"),
        ((0.000208712345, "relative"), "0.0002087 relative"),
        ((7, "unit"), "7"),
        ((math.nan, "seconds"), "n/a"),
        ((None, "seconds"), "failed"),
    ],
)
def test_format_value(arguments, text):
    assert format_value(*arguments) == text
