"""What we assume of CUPTI, against the headers that come with Triton, and which copy we load."""

import ctypes
import importlib.util
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernelwatch.worker.cuda import cupti, launch_attributes, tracing

TIMES = "kind start end device=deviceId context=contextId stream=streamId correlation=correlationId"
TRANSFER = f"{TIMES} bytes"
KERNEL = f"""{TIMES} cache_configuration=cacheConfig registers=registersPerThread completed
grid=gridX block=blockX static_shared=staticSharedMemory dynamic_shared=dynamicSharedMemory
grid_id=gridId name launch_type=launchType has_carveout=isSharedMemoryCarveoutRequested
carveout=sharedMemoryCarveoutRequested shared_executed=sharedMemoryExecuted graph_node=graphNodeId
access_window=pAccessPolicyWindow cluster=clusterX"""
CALL = """has_returned=callbackSite name=functionName arguments=functionParams kernel=symbolName
status=functionReturnValue context context_id=contextUid correlation=correlationId"""
LAYOUTS = {
    "CUpti_ActivityKernel9": (cupti.LAYOUTS[cupti.KERNEL], KERNEL),
    "CUpti_ActivityMemcpy5": (cupti.LAYOUTS[cupti.MEMCPY], TRANSFER),
    "CUpti_ActivityMemset4": (cupti.LAYOUTS[cupti.MEMSET], TRANSFER),
    "CUpti_ActivityMemcpyPtoP4": (cupti.LAYOUTS[cupti.PEER_MEMCPY], TRANSFER),
    "CUpti_CallbackData": (cupti.ApiCall, CALL),
    "CUpti_ResourceData": (cupti.ModuleEvent, "context module=resourceDescriptor"),
    "CUpti_ModuleResourceData": (cupti._Module, "id=moduleId size=cubinSize cubin=pCubin"),
}
NUMBERS = {
    "CUPTI_CB_DOMAIN_DRIVER_API": cupti.DRIVER_API,
    "CUPTI_CB_DOMAIN_RESOURCE": cupti.RESOURCE,
    "CUPTI_CBID_RESOURCE_MODULE_LOADED": cupti.MODULE_LOADED,
    "CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING": cupti.MODULE_UNLOADING,
    "CUPTI_ACTIVITY_KIND_MEMCPY": cupti.MEMCPY,
    "CUPTI_ACTIVITY_KIND_MEMSET": cupti.MEMSET,
    "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": cupti.KERNEL,
    "CUPTI_ACTIVITY_KIND_MEMCPY2": cupti.PEER_MEMCPY,
    "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED": cupti._FORCED,
    "offsetof(CUlaunchConfig, numAttrs) + 4": launch_attributes._CONFIGURATION.size,
    "sizeof(CUlaunchAttribute)": launch_attributes._ATTRIBUTE.size,
}
# In the order in which the tracer lists them, each with the argument that holds the given handle.
CALLS = """cuModuleLoad cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuLibraryLoadData
cuLibraryLoadFromFile cuLaunchKernel=f cuLaunchKernel_ptsz=f cuLaunchCooperativeKernel=f
cuLaunchCooperativeKernel_ptsz=f cuModuleGetFunction=hmod cuLibraryGetKernel=library
cuLibraryGetModule=library cuKernelGetFunction=kernel cuLaunchKernelEx=f cuLaunchKernelEx_ptsz=f
cuKernelGetAttribute=kernel cuKernelSetAttribute=kernel"""


def pairs(text):
    return (word.partition("=")[::2] for word in text.split())


def assumptions():
    """Yields expressions in C, each with the value that we take it to have."""
    yield from NUMBERS.items()
    for record, (layout, fields) in LAYOUTS.items():
        for ours, theirs in pairs(fields):
            yield f"offsetof({record}, {theirs or ours})", getattr(layout, ours).offset
    for (name, handle), (number, slot) in zip(
        pairs(CALLS), tracing._GIVEN_HANDLE.items(), strict=True
    ):
        yield f"CUPTI_DRIVER_TRACE_CBID_{name}", number
        if handle:
            yield f"offsetof({name}_params, {handle})", 8 * slot


def test_every_offset_and_number_is_the_headers():
    headers = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
    claims = (f'static_assert({text} == {value}, "{text}");' for text, value in assumptions())
    source = "\n".join(["#include <stddef.h>", "#include <cupti.h>", *claims])
    command = ["c++", "-fsyntax-only", "-w", f"-I{headers}", "-xc++", "-"]
    assert not subprocess.run(command, input=source, text=True, capture_output=True).stderr


def test_a_copy_between_gpus_is_read_by_its_own_layout():
    record = struct.pack("<II3Q8I", cupti.PEER_MEMCPY, 0, 4096, 10, 20, 0, 1, 7, 0, 1, 1, 2, 99)
    buffer = ctypes.create_string_buffer(record)
    copy = cupti.activity_at(ctypes.addressof(buffer))
    assert isinstance(copy, cupti.TransferActivity)
    assert (copy.bytes, copy.end, copy.stream, copy.correlation) == (4096, 20, 7, 99)


@pytest.mark.parametrize("listed_first", [12, 13])
@pytest.mark.parametrize(
    ("driver", "torch", "loaded", "chosen"),
    [
        (12080, None, None, 12),
        (13010, None, None, 13),
        (14000, None, None, 13),
        (13010, "12.8", None, 12),
        (13010, "13.0", None, 13),
        (13010, None, 12, 12),
    ],
)
def test_of_two_wheels_the_one_that_fits_is_loaded(
    tmp_path, monkeypatch, listed_first, driver, torch, loaded, chosen
):
    files = {each: tmp_path / f"{each}/nvidia/cupti/lib/libcupti.so.{each}" for each in (12, 13)}
    for file in files.values():
        file.parent.mkdir(parents=True)
        file.touch()
    folders = [str(tmp_path / str(each)) for each in (listed_first, 25 - listed_first)]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", folders)
        patch.setitem(sys.modules, "torch", SimpleNamespace(version=SimpleNamespace(cuda=torch)))
        patch.setattr(cupti.cuda_driver, "release", lambda: driver)
        patch.setattr(cupti, "mapped_libraries", lambda: {str(files[loaded])} if loaded else set())
        patch.setattr(ctypes, "CDLL", Path)
        assert cupti.load_library() == files[chosen]
