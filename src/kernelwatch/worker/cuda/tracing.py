"""Watches a call through CUPTI: every launch on every stream, with its machine code and time.

CUPTI adds a microsecond to each launch and moves the process's memory, even when it only listens.
So a process that traces never times.
"""

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kernelwatch.model.record import Launch
from kernelwatch.worker.cuda import cupti, launch_attributes
from kernelwatch.worker.cuda.call_work import work_of
from kernelwatch.worker.cuda.cubin import Cubin
from kernelwatch.worker.cuda.modules import Image, LoadedModule, LoadedModules
from kernelwatch.worker.cuda.symbols import demangled

# CUPTI's numbers for the driver's functions.
_LOADS = (18, 19, 20, 21, 678, 679)  # cuModuleLoad..., cuLibraryLoad...
_LOOK_UPS = (23, 681, 682, 683)  # of a function, kernel or module within a handle
_PLAIN, _COOPERATIVE, _CONFIGURED = (307, 442), (477, 478), (652, 653)  # cuLaunchKernel...
_LAUNCHES = _PLAIN + _COOPERATIVE + _CONFIGURED
# Which 8 bytes of a call's arguments hold the handle that it is given.
_GIVEN_HANDLE = {
    **dict.fromkeys(_LOADS),
    **dict.fromkeys(_PLAIN + _COOPERATIVE, 0),
    **dict.fromkeys(_LOOK_UPS + _CONFIGURED, 1),
    686: 2,  # cuKernelGetAttribute
    687: 1,  # cuKernelSetAttribute
}


@dataclass(frozen=True)
class _Request:
    """What the host asked for in one launch."""

    origin: LoadedModule
    attributes: tuple[str, ...]


@dataclass
class TracedCall:
    launches: list[Launch] = field(default_factory=list)
    cubins: dict[str, tuple[str, Cubin]] = field(default_factory=dict)  # by code, with the symbol
    streams: set[int] = field(default_factory=set)
    doubt: str | None = None


class _Loading(threading.local):
    def __init__(self) -> None:
        self.images: list[Image] = []


class Tracer:
    """Make it before the process uses CUDA: CUPTI reports a module only as it is loaded."""

    def __init__(self) -> None:
        self._modules, self._loading = LoadedModules(), _Loading()
        self._requests: dict[tuple[int, bytes], _Request] = {}
        self._by_shape: defaultdict[tuple[Any, ...], set[_Request]] = defaultdict(set)
        self._cupti = cupti.Cupti(self._on_callback)
        self._cupti.listen(cupti.RESOURCE, [cupti.MODULE_LOADED, cupti.MODULE_UNLOADING])
        self._cupti.listen(cupti.DRIVER_API, _GIVEN_HANDLE)

    def begin_case(self) -> None:
        """Call this before the setup, which may capture the graphs that the calls replay."""
        self._by_shape.clear()

    def trace(self, call: Callable[[], Any]) -> TracedCall:
        def from_the_start() -> None:
            self._requests.clear()
            call()

        activities, of_the_wait = work_of(self._cupti, from_the_start)
        trace, streams = TracedCall(), list[int]()
        unseen = {correlation for correlation, _ in self._requests}
        unseen -= {each.correlation for each in of_the_wait}
        for activity in activities:
            unseen.discard(activity.correlation)
            trace.streams.add(activity.stream)
            if isinstance(activity, cupti.TransferActivity):
                name = "memset" if activity.kind == cupti.MEMSET else "memcpy"
                launch = Launch(name, attributes=(f"{activity.bytes} B",))
            else:
                launch = self._kernel(activity, trace, streams)
            trace.launches.append(replace(launch, seconds=(activity.end - activity.start) / 1e9))
        if unseen:
            trace.doubt = "CUPTI did not see every launch run"
        return trace

    def _kernel(
        self, activity: cupti.KernelActivity, trace: TracedCall, streams: list[int]
    ) -> Launch:
        symbol, grid, block = activity.name.decode(), tuple(activity.grid), tuple(activity.block)
        attributes = set(launch_attributes.observed(activity))
        if request := self._requests.get((activity.correlation, activity.name)):
            requests = {request}
            if activity.stream not in streams:
                streams.append(activity.stream)
            if number := streams.index(activity.stream):
                attributes.add(f"stream {number}")
        else:
            # A graph's node, whose launch was seen when it was captured.
            requests = self._by_shape[activity.name, *grid, *block]
        attributes.update(*(each.attributes for each in requests))
        shared = activity.static_shared + activity.dynamic_shared
        launch = Launch(demangled(symbol), grid, block, activity.registers, None, shared)
        launch = replace(launch, attributes=tuple(sorted(attributes)))
        if (cubin := self._modules.cubin_of(symbol, {each.origin for each in requests})) is None:
            trace.doubt = f"the machine code of {launch.name[:60]} could not be identified"
            return launch
        code = cubin.code_hash(symbol)
        trace.cubins[code] = symbol, cubin
        registers = cubin.registers(symbol) or launch.registers
        spill_bytes = cubin.stack_bytes(symbol)
        return replace(launch, code=code, registers=registers, spill_bytes=spill_bytes)

    def _on_callback(self, domain: int, number: int, address: int) -> None:
        if domain == cupti.DRIVER_API:
            self._on_driver_call(number, cupti.ApiCall.from_address(address))
            return
        module = cupti.ModuleEvent.from_address(address).module.contents
        if number == cupti.MODULE_UNLOADING:
            self._modules.unloaded(module.id)
        elif module.cubin:
            content = ctypes.string_at(module.cubin, module.size)
            self._loading.images.append(self._modules.loaded(module.id, content))

    def _on_driver_call(self, number: int, call: cupti.ApiCall) -> None:
        images, self._loading.images = self._loading.images, []
        if not call.has_returned or call.status.contents.value:
            return
        slot = _GIVEN_HANDLE[number]
        given = None if slot is None else _word_at(call.arguments + 8 * slot)
        made = _word_at(_word_at(call.arguments)) if number in _LOADS + _LOOK_UPS else None
        origin = self._modules.note_call(given, made, images)
        if number not in _LAUNCHES:
            return
        shape_at = call.arguments + 8
        attributes = ["cooperative 1"] if number in _COOPERATIVE else []
        if number in _CONFIGURED:
            shape_at = _word_at(call.arguments)
            attributes += launch_attributes.configured(shape_at)
        request = _Request(origin, tuple(attributes))
        self._requests[call.correlation, call.kernel] = request
        self._by_shape[call.kernel, *(ctypes.c_uint32 * 6).from_address(shape_at)].add(request)


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value
