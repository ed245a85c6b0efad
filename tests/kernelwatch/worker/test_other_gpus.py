"""GPUs that no CUDA build of torch reaches. Stand-ins queue work that ends 20 ms later."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernelwatch.warm import WarmScratch

DRIVER = """
#include <string.h>
static int started, active, pushed, queued;
int finished;
void launch(void) { started = active = 1; queued++; }
int pending(void) { return queued; }
int cuInit(int flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Stand-in X1"); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0x5a, 16); return 0; }
int cuCtxGetCurrent(void **context) { *context = 0; return started ? 0 : 3; }
int cuDevicePrimaryCtxGetState(int device, int *f, int *is) { *is = active && device; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &active + !device; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxPushCurrent_v2(void *context) { pushed = context == &active; return 0; }
int cuCtxPopCurrent_v2(void **context) { pushed = 0; return 0; }
int cuCtxSynchronize(void) { if (pushed) finished += queued, queued = 0; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = 1 << 20; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *total = 16000; return 0; }
int cuEventElapsedTime(float *milliseconds) { *milliseconds = 1; return 0; }
"""
DO_NOTHING = """
cuModuleLoadData cuModuleGetFunction cuMemAlloc_v2 cuMemFree_v2 cuMemsetD8_v2 cuLaunchKernel
cuMemcpyDtoDAsync_v2 cuEventCreate cuEventRecord cuEventDestroy_v2 cuDriverGetVersion
cuptiSubscribe cuptiEnableCallback cuptiActivityDisable cuptiActivityGetNumDroppedRecords
"""
# It reports what has finished since it was enabled as one fill, of 20 ms for each launch.
CUPTI = """
extern int finished;
typedef struct { int kind, details; size_t bytes, start, end; } Fill;
static void (*lend)(Fill **, size_t *, size_t *), (*deliver)(void *, int, Fill *, size_t, size_t);
int cuptiActivityRegisterCallbacks(void *a, void *b) { lend = a; deliver = b; return 0; }
int cuptiActivityEnable(int kind) { finished = 0; return 0; }
int cuptiActivityFlushAll(int flags) {
    Fill *fill; size_t size, most;
    lend(&fill, &size, &most);
    *fill = (Fill){2, 0, 64, 1, 1 + 20000000L * finished};
    deliver(0, 0, fill, size, finished);
    return 0;
}
int cuptiActivityGetNextRecord(void *buffer, size_t used, void **record) {
    return *record || !used ? 12 : (*record = buffer, 0);
}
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
cuda.is_initialized = lambda: version.hip
"""
JAX = """
flags = {{"jax_cpu_enable_async_dispatch": True}}
config = Namespace(update=flags.__setitem__, read=flags.get, values=flags)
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
    bytes_moved = 10_000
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
    plain = "".join(f"int {name}() {{ return 0; }}\n" for name in DO_NOTHING.split())
    for name, source, *needs in (
        ("libcuda.so.1", DRIVER + plain),
        ("cupti", f"#include <string.h>\n{CUPTI}", "-xnone", "libcuda.so.1"),
    ):
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", f"-o{name}", "-xc", "-", *needs]
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    for hidden in "libcupti.so.12", "libcupti.so.13":
        (folder / hidden).touch()
    return folder


@pytest.fixture
def measure(tmp_path, driver):
    """The last of the modules launches the work. Returns the machine, the record and the output."""

    def measure(modules, has_driver=True, has_cupti=True, expect=0, suite=SUITE):
        project = WarmScratch(tmp_path, rounds=1)
        project.hide_torch()
        project.write({f"notes/{name}.py": text for name, text in modules.items()})
        if "torch" in modules:
            project.write({"notes/sitecustomize.py": None})
        if has_driver:
            project.environ["LD_LIBRARY_PATH"] = f"{driver}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        project.environ["CUDA_HOME"] = str(tmp_path)
        if has_cupti:
            (wheel := tmp_path / "notes/nvidia/cu13/lib").mkdir(parents=True)
            shutil.copy(driver / "cupti", wheel / "libcupti.so.13")
        commit = project.commit("Suite", {"benchmarks/b.py": suite.format(library=[*modules][-1])})
        project.asv("run", expect=expect)
        (machine,) = project.results_dir.glob("*/machine.json")
        records = project.evidence(commit)
        nothing = records["b.time_nothing",]
        assert nothing.method == "host" and nothing.values["value"][0] < 0.02
        return machine.parent.name, records["b.Kernel.time_launch",]

    return measure


@pytest.mark.parametrize(
    "modules",
    [{"extension": ON_THE_DRIVER}, {**CPU_TORCH, "warp": ON_THE_DRIVER}],
    ids=["no torch", "beside a CPU torch"],
)
def test_an_nvidia_gpu_is_timed_and_signed_through_cupti(measure, modules):
    filed_under, record = measure(modules)
    assert (filed_under, record.method, record.cache) == ("stand-in-x1", "cupti", "cold")
    assert record.values["value"] == [0.02] and record.values["host_time"][0] < 0.02
    # The stand-in copies 1000 bytes, and so moves 2000, in a millisecond.
    assert record.values["limit_time"] == pytest.approx([0.005])
    assert record.signature and [each.seconds for each in record.launches] == [0.02]


def test_without_torch_a_call_that_overwrites_its_input_gets_a_new_one(measure):
    setup = """
    mutates, flops = "x", 1e6
    def setup(self):
        self.x = __import__("numpy").ones(1)
    def time_launch(self):
        self.x -= 1
        assert self.x[0] == 0"""
    suite = SUITE.replace("\n    def time_launch(self):", setup)
    _, record = measure({"extension": ON_THE_DRIVER}, suite=suite)
    assert (record.values["value"], record.bound) == ([0.02], "compute")
    assert record.signature and "limit_time" not in record.values


def test_without_cupti_a_case_on_the_gpu_fails_with_the_reason(measure):
    if any(any(Path(each).glob("nvidia/*/lib/libcupti*")) for each in sys.path):
        pytest.skip("CUPTI's wheel is installed")
    _, record = measure({"extension": ON_THE_DRIVER}, has_cupti=False, expect=2)
    assert "install nvidia-cuda-cupti" in record.reason and not record.values


def test_a_rocm_gpu_is_waited_for_and_named(measure):
    filed_under, record = measure({"torch": QUEUE + TORCH.format(hip='"7.0"')})
    assert (filed_under, record.method) == ("stand-in-mi1", "host")
    assert record.values["value"][0] >= 0.02 and "NVIDIA" in record.no_signature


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
