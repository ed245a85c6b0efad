"""A benchmark's version is CODE+pN, or CODE~CONSTANTS+pN if its code names compound constants."""

import functools
import re

_CONSTANTS = re.compile(r"(?<=^[0-9a-f]{32})~[0-9a-f]+")


@functools.cache
def without_constants(version: str | None) -> str | None:
    """Returns the version that releases up to 0.2.0 gave the same benchmark."""
    return version and _CONSTANTS.sub("", version)


def may_be_same(one: str | None, other: str | None) -> bool:
    return one == other or without_constants(one) == other or one == without_constants(other)
