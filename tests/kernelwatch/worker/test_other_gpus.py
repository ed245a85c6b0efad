"""GPUs that no CUDA build of torch reaches. Stand-ins queue work that ends 20 ms later."""

import os
import subprocess

import pytest

from tests.kernelwatch.warm import WarmScratch

DRIVER = """
#include <string.h>
#include <unistd.h>
static int started, active, pushed, queued;
void launch(void) { started = active = 1; queued++; }
int pending(void) { return queued; }
int cuInit(int flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Stand-in X1"); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0x5a, 16); return 0; }
int cuCtxGetCurrent(void **context) { *context = 0; return started ? 0 : 3; }
int cuDevicePrimaryCtxGetState(int device, int *f, int *is) { *is = active && device; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &active; return !device; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxPushCurrent_v2(void *context) { pushed = context == &active; return 0; }
int cuCtxPopCurrent_v2(void **context) { pushed = 0; return 0; }
int cuCtxSynchronize(void) { usleep(20000 * queued); queued = 0; return pushed ? 0 : 201; }
"""
ON_THE_DRIVER = """
import ctypes
driver = ctypes.CDLL("libcuda.so.1")
launch, pending = driver.launch, driver.pending
"""
QUEUE = """
import time
from types import SimpleNamespace as Namespace
queue = []
launch, pending = lambda: queue.append(0.02), lambda: len(queue)
def wait():
    while queue:
        time.sleep(queue.pop())
"""
TORCH = """
version = Namespace(cuda=None, hip={hip})
card = Namespace(name="Stand-in MI1", uuid="stand-in-rocm")
cuda = Namespace(is_available=lambda: True, get_device_properties=lambda: card, synchronize=wait)
"""
JAX = """
flags = {{"jax_cpu_enable_async_dispatch": True}}
config = Namespace(update=flags.__setitem__, read=flags.get)
local_devices = lambda: [Namespace(platform="{platform}")] * {devices}
default_backend = lambda: "{platform}"
anything = lambda *_: None
sharding = Namespace(NamedSharding=anything, Mesh=anything, PartitionSpec=anything)
numpy, device_put = Namespace(zeros=anything), anything
jit = lambda _: lambda token: Namespace(block_until_ready=wait)
def launch():
    queue.append(0.02)
    if {devices} == 1 and not flags["jax_cpu_enable_async_dispatch"]:
        wait()
"""
SUITE = """
class Kernel:
    number, repeat, warmup_time = 1, 2, 0
    def time_launch(self):
        import {library} as library
        library.launch()
        self.pending = library.pending
    def check(self):
        assert not self.pending()

def time_nothing():
    pass
time_nothing.number = 1
"""
CPU_TORCH = {"torch": QUEUE + TORCH.format(hip=None)}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-olibcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, cwd=folder, check=True)
    return folder


@pytest.fixture
def measure(tmp_path, driver):
    """The last of the modules launches the work. Returns the machine, the record and the output."""

    def measure(modules, has_driver=True, expect=0):
        project = WarmScratch(tmp_path, rounds=1)
        project.hide_torch()
        project.write({f"notes/{name}.py": text for name, text in modules.items()})
        if "torch" in modules:
            project.write({"notes/sitecustomize.py": None})
        if has_driver:
            project.environ["LD_LIBRARY_PATH"] = f"{driver}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        commit = project.commit("Suite", {"benchmarks/b.py": SUITE.format(library=[*modules][-1])})
        project.asv("run", expect=expect)
        (machine,) = project.results_dir.glob("*/machine.json")
        records = project.evidence(commit)
        assert records["b.time_nothing",].values["value"][0] < 0.02
        return machine.parent.name, records["b.Kernel.time_launch",]

    return measure


@pytest.mark.parametrize(
    ("modules", "machine"),
    [
        ({"extension": ON_THE_DRIVER}, "stand-in-x1"),
        ({**CPU_TORCH, "warp": ON_THE_DRIVER}, "stand-in-x1"),
        ({"torch": QUEUE + TORCH.format(hip='"7.0"')}, "stand-in-mi1"),
    ],
    ids=["no torch", "beside a CPU torch", "ROCm"],
)
def test_the_gpu_is_waited_for_and_named(measure, modules, machine):
    filed_under, record = measure(modules)
    assert filed_under == machine == record.system.gpu.lower().replace(" ", "-")
    assert record.method == "host" and record.values["value"][0] >= 0.02
    assert "CUDA build of torch" in record.no_signature


@pytest.mark.parametrize(
    ("modules", "user"),
    [
        ({**CPU_TORCH, "extension": ON_THE_DRIVER}, "CUDA"),
        ({**CPU_TORCH, "jax": QUEUE + JAX.format(platform="tpu", devices=1)}, "JAX on a TPU"),
    ],
)
def test_one_that_was_not_found_is_never_filed_under_the_cpu(measure, modules, user):
    _, record = measure(modules, expect=2)
    assert record.reason.startswith(f"unknown GPU: the case uses {user},") and not record.values


@pytest.mark.parametrize("devices", [1, 2])
def test_jax_is_waited_for_on_the_cpu(measure, devices):
    jax = QUEUE + JAX.format(platform="cpu", devices=devices)
    filed_under, record = measure({**CPU_TORCH, "jax": jax}, has_driver=False)
    assert filed_under.startswith("cpu-") and record.values["value"][0] >= 0.02
