"""Watches what one call asks of torch's CUDA allocator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class CallMemory:
    peak_bytes: int  # above what was allocated before the call
    output_bytes: int  # allocated by the call and alive at its end, kept or discarded
    discarded: tuple[int, ...]  # sizes of the outputs that nothing keeps

    def occupy_discarded(self) -> list[torch.Tensor]:
        """Takes the blocks that a call just freed, so that the next call writes elsewhere."""
        return [torch.empty(size, dtype=torch.uint8, device="cuda") for size in self.discarded]


def requested_bytes(which: str = "current") -> int:
    # Unlike memory_allocated, this does not depend on how cached blocks happen to be split.
    return int(torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"][which])


def watch_call(call: Callable[[], Any]) -> CallMemory:
    before = requested_bytes()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.memory._record_memory_history(
        "all", context=None, stacks="python", clear_history=True
    )
    try:
        returned = call()
        trace = torch.cuda.memory._snapshot()["device_traces"][torch.cuda.current_device()]
        del returned
    finally:
        torch.cuda.memory._record_memory_history(None)

    alive: dict[int, int] = {}
    freed_last: list[int] = []
    for entry in trace:
        if entry["action"] == "alloc":
            alive[entry["addr"]] = entry["size"]
            freed_last = []
        elif entry["action"] == "free_requested" and entry["addr"] in alive:
            freed_last.append(alive.pop(entry["addr"]))
    return CallMemory(
        peak_bytes=requested_bytes("peak") - before,
        output_bytes=sum(alive.values()) + sum(freed_last),
        discarded=tuple(freed_last),
    )
