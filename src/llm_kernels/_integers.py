"""Arithmetic on sizes, on the host."""


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)
