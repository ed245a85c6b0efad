"""Finds the launches of a call that no graph can hold. Afterwards the process launches slowly."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from kernelwatch.model.record import Launch
from kernelwatch.worker.cuda.launches import demangled
from kernelwatch.worker.libraries import installed

_BUFFER_BYTES = 2**23


def profiled_launches(call: Callable[[], Any]) -> tuple[Launch, ...]:
    torch.cuda.synchronize()
    if "cupti-python" in installed().versions:
        return tuple(_from_cupti(call))
    return tuple(_from_torch_profiler(call))


def _from_cupti(call: Callable[[], Any]) -> Iterator[Launch]:
    from cupti import cupti

    kinds = cupti.ActivityKind
    transfers = {kinds.MEMCPY: "memcpy", kinds.MEMSET: "memset"}
    found: list[tuple[int, Launch]] = []

    def collect(activities: list[Any]) -> None:
        for each in activities:
            if each.kind in transfers:
                found.append((each.start, Launch(transfers[each.kind])))
            elif each.kind == kinds.CONCURRENT_KERNEL:
                launch = Launch(
                    demangled(each.name),
                    (each.grid_x, each.grid_y, each.grid_z),
                    (each.block_x, each.block_y, each.block_z),
                    each.registers_per_thread,
                    None,
                    each.static_shared_memory + each.dynamic_shared_memory,
                )
                found.append((each.start, launch))

    cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), collect)
    for kind in (kinds.CONCURRENT_KERNEL, *transfers):
        cupti.activity_enable(kind)
    try:
        call()
        torch.cuda.synchronize()
    finally:
        cupti.activity_flush_all(1)
        for kind in (kinds.CONCURRENT_KERNEL, *transfers):
            cupti.activity_disable(kind)
    return (launch for _, launch in sorted(found, key=lambda pair: pair[0]))


def _from_torch_profiler(call: Callable[[], Any]) -> Iterator[Launch]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
    for event in events:
        if event.get("cat") == "kernel":
            details = event["args"]
            grid, block = tuple(details["grid"]), tuple(details["block"])
            registers, shared = details["registers per thread"], details["shared memory"]
            yield Launch(event["name"], grid, block, registers, None, shared)
        elif event.get("cat") in ("gpu_memcpy", "gpu_memset"):
            yield Launch(event["cat"].removeprefix("gpu_"))
