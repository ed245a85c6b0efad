"""The names of kernels as their authors wrote them."""

import ctypes
import functools


@functools.cache
def demangled(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    # The cache keeps the few bytes that this never frees from adding up.
    return (demangle(name.encode(), None, None, None) or name.encode()).decode()
