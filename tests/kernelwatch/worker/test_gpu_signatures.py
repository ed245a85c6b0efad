"""`asv run` on a GPU at two commits, over kernels of every origin, and their signatures."""

import shutil
from dataclasses import replace

import pytest
import torch
from cuda.bindings import driver

from kernelwatch.explain.occupancy import occupancy
from kernelwatch.model.record import Launch
from kernelwatch.worker.inspector import _multiprocessor
from tests.kernelwatch.cubins import TRANSPOSE, compiled
from tests.scratch import Scratch

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("signatures")]

PACKAGE = '''
import ctypes, functools, os, subprocess
import torch, triton, triton.language as tl
from cuda.bindings import driver, nvrtc

FACTOR, PDL, IS_WIDE = {}
SOURCE = """__constant__ float factor = %s;
extern "C" __global__ void scale(float* x) {{ x[blockIdx.x * 256 + threadIdx.x] *= factor; }}"""
HOST = 'extern "C" void go(float* x, cudaStream_t s) {{ scale<<<4096, 256, 0, s>>>(x); }}'
ARCH = "sm_%d%d" % torch.cuda.get_device_capability()

@triton.jit
def times(x, BY: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(x + at, BY * tl.load(x + at))

@functools.cache
def jitted(factor, as_library):
    _, program = nvrtc.nvrtcCreateProgram((SOURCE % factor).encode(), b"k.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={{ARCH}}".encode()])
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    if as_library:
        _, library = driver.cuLibraryLoadData(bytes(cubin), [], [], 0, [], [], 0)
        return driver.CUfunction(int(driver.cuLibraryGetKernel(library, b"scale")[1]))
    return driver.cuModuleGetFunction(driver.cuModuleLoadData(bytes(cubin))[1], b"scale")[1]

def launch(function, x, overlaps=0):
    config, overlap = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
    config.gridDimX, config.blockDimX = 4096, 256
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.hStream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
    overlap.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    overlap.value.programmaticStreamSerializationAllowed = overlaps
    config.attrs, config.numAttrs = [overlap], 1
    arguments = (x.data_ptr(),), (ctypes.c_void_p,)
    assert not driver.cuLaunchKernelEx(config, function, arguments, 0)[0]

@functools.cache
def built():
    path = os.path.join(os.environ["ASV_CONF_DIR"], "notes", f"k{{FACTOR}}")
    if not os.path.exists(path + ".so"):
        open(path + ".cu", "w").write(SOURCE % FACTOR + HOST)
        options = ["-shared", "-Xcompiler=-fPIC", f"-arch={{ARCH}}", "-o", path + ".so"]
        subprocess.run(["nvcc", *options, path + ".cu"], check=True)
    return ctypes.CDLL(path + ".so")

fused = torch.compile(lambda x: x.sin() * FACTOR)
'''

SUITE = """
import ctypes, itertools, shutil, torch, toy

class Kernels:
    def setup(self):
        self.x = torch.zeros(2**20, device="cuda")
    def time_triton(self):
        toy.times[(1024,)](self.x, toy.FACTOR)
    def time_nvrtc(self):
        toy.launch(toy.jitted(toy.FACTOR, False), self.x)
    def time_namesakes(self):
        functions = [toy.jitted(f, lazily) for lazily in (False, True) for f in (7, toy.FACTOR)]
        for function in functions:
            toy.launch(function, self.x)
    def time_overlap(self):
        toy.launch(toy.jitted(7, False), self.x, toy.PDL)
    def time_compiled(self):
        return toy.fused(self.x)
    def time_aten(self):
        return self.x.clone().mul_(toy.FACTOR)
    def time_cublas(self):
        square = self.x.view(1024, 1024)
        return square @ (square.T if toy.IS_WIDE else square)
    def time_synchronising(self):
        toy.times[(1024,)](self.x, toy.FACTOR)
        self.x[0].item()
    def track_sum(self):
        return self.x.sum().item()
    def track_on_the_host(self):
        return 1

class Built:
    def setup(self):
        if not shutil.which("nvcc"):
            raise NotImplementedError("no nvcc")
        self.x, self.go = torch.zeros(2**20, device="cuda"), toy.built().go
    def time_nvcc(self):
        stream = torch.cuda.current_stream().cuda_stream
        self.go(ctypes.c_void_p(self.x.data_ptr()), ctypes.c_void_p(stream))

class Chain:
    def setup(self):
        self.x = torch.zeros(2**24, device="cuda")
    def time_chain(self):
        for step in range(64):
            self.x[: None if step == 36 and toy.IS_WIDE else 2**16].neg_()

class Ranked:
    world_size = 1
    def setup(self):
        self.x, self.graph = torch.zeros(2**20, device="cuda"), torch.cuda.CUDAGraph()
        toy.times[(1024,)](self.x, toy.FACTOR)
        with torch.cuda.graph(self.graph):
            for _ in range(200):
                toy.times[(1024,)](self.x, toy.FACTOR)
    def time_replay(self):
        self.graph.replay()

class Unsteady:
    turns = itertools.cycle([torch.neg, torch.abs])
    def setup(self):
        self.x = torch.zeros(2**20, device="cuda")
    def time_unsteady(self):
        next(self.turns)(self.x)
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Scratch(tmp_path_factory.mktemp("signed"), gpu=True, rounds=1)
    files = {"benchmarks/b.py": SUITE, "notes/.keep": ""}
    commits = [
        project.commit("Kernels", files | {"src/toy/__init__.py": PACKAGE.format(settings)})
        for settings in ("2, 0, False", "3, 1, True")
    ]
    project.output = project.asv("run", "ALL")
    project.compared = project.asv("compare", *commits)
    print(project.output, project.compared)
    old, new = (project.evidence(commit) for commit in commits)
    project.pairs = {key[0].rpartition(".")[2]: (old[key], new[key]) for key in old}
    return project


@pytest.mark.parametrize(
    "name", ["triton", "nvrtc", "nvcc", "compiled", "cublas", "synchronising", "replay"]
)
def test_other_code_has_another_hash(runs, name):
    if name == "nvcc" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    old, new = runs.pairs[f"time_{name}"]
    assert old.signature and new.signature and old.signature != new.signature
    codes = [{k.code for k in each.launches if not k.is_transfer} for each in (old, new)]
    assert codes[0] != codes[1] and None not in codes[0] | codes[1]
    assert all(launch.seconds > 0 for launch in old.launches)


@pytest.mark.parametrize("name", ["time_aten", "track_sum"])
def test_the_same_code_has_the_same_signature_whatever_its_arguments(runs, name):
    old, new = runs.pairs[name]
    assert old.signature and old.signature == new.signature


def test_kernels_of_one_name_each_get_their_own_modules_code(runs):
    old, new = ([k.code for k in each.launches] for each in runs.pairs["time_namesakes"])
    assert old[0] == old[2] == new[0] == new[2]
    assert old[1] == old[3] and new[1] == new[3] and len({old[0], old[1], new[1]}) == 3


def test_a_launch_attribute_counts(runs):
    old, new = runs.pairs["time_overlap"]
    assert (old.launches[0].attributes, new.launches[0].attributes) == (
        (),
        ("programmatic launch 1",),
    )
    assert old.launches[0].code == new.launches[0].code and old.signature != new.signature


def test_of_64_launches_the_one_that_grew_is_named(runs):
    assert "grew most in launch 37 of 64" in runs.compared


def test_a_long_list_is_folded(runs):
    (launch,) = runs.pairs["time_replay"][0].launches
    assert (launch.name, launch.count) == ("times", 200)


def test_what_has_no_signature_says_why(runs):
    assert runs.pairs["track_on_the_host"][0].signature is None
    unsteady = runs.pairs["time_unsteady"][0]
    assert (unsteady.status, unsteady.signature) == ("ok", None)
    assert "differ from call to call" in unsteady.no_signature and "is unknown" in runs.output


def test_occupancy_is_the_drivers():
    torch.zeros(1, device="cuda")
    architecture, room = "sm_{}{}".format(*torch.cuda.get_device_capability()), _multiprocessor()
    greedy = (
        "-DFINISH=float a[40]; for (int i = 0; i < 40; ++i) a[i] = x[i * rows]; out[0] = a[rows]"
    )
    for options in [(), (greedy,)]:
        source = TRANSPOSE.replace("__launch_bounds__(256)", "")
        _, module = driver.cuModuleLoadData(compiled(source, *options, architecture=architecture))
        _, function = driver.cuModuleGetFunction(module, b"flip")
        attribute = driver.CUfunction_attribute
        registers, shared = (
            driver.cuFuncGetAttribute(each, function)[1]
            for each in (
                attribute.CU_FUNC_ATTRIBUTE_NUM_REGS,
                attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            )
        )
        launch = Launch("flip", (1, 1, 1), registers=registers)
        for threads, extra in [(t, e) for t in (20, 96, 160, 256, 640) for e in (0, 9000, 40000)]:
            _, blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, extra)
            ours = replace(launch, block=(threads, 1, 1), shared_bytes=shared + extra)
            assert occupancy(ours, room).blocks == blocks
