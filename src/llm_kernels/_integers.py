"""Arithmetic on sizes, for code that must not import Triton."""


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)
