"""Puts a launch's attributes into words, leaving out those at their default."""

import ctypes
import struct
from collections.abc import Iterator

from kernelwatch.worker.cuda.cupti import KernelActivity

_CONFIGURATION = struct.Struct("<40xQI")  # of CUlaunchConfig: the attributes and their number
_ATTRIBUTE = struct.Struct("<I4x64s")
# CUlaunchAttributeID, with the part of each value that is no address.
_NAMED = {
    1: ("L2 window", "<8xQfII"),
    2: ("cooperative", "<i"),
    5: ("cluster scheduling", "<i"),
    6: ("programmatic launch", "<i"),
    8: ("priority", "<i"),
    9: ("memory domain map", "<BB"),
    10: ("memory domain", "<i"),
    11: ("preferred cluster", "<III"),
}
# "Ignore", and the cluster and carve-out, which the activity record has wherever they were set.
_LEFT_OUT = {0, 4, 14}


def configured(address: int) -> Iterator[str]:
    """Reads them from the CUlaunchConfig at the address."""
    start, count = _CONFIGURATION.unpack(ctypes.string_at(address, _CONFIGURATION.size))
    attributes = ctypes.string_at(start, count * _ATTRIBUTE.size) if count else b""
    for number, value in _ATTRIBUTE.iter_unpack(attributes):
        if number in _NAMED:
            name, layout = _NAMED[number]
            if any(numbers := struct.unpack_from(layout, value)):
                yield " ".join([name, *map(str, numbers)])
        elif number not in _LEFT_OUT:
            yield f"attribute {number}"


def observed(activity: KernelActivity) -> Iterator[str]:
    if any(side > 1 for side in activity.cluster):
        yield f"cluster {'x'.join(map(str, activity.cluster))}"
    if activity.has_carveout:
        yield f"shared memory carve-out {activity.carveout}%"
    if requested := activity.cache_configuration & 0xF:
        yield f"cache preference {requested}"
