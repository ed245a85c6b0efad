"""No compiler's cache carries one side's code to the other, and a sound one stays warm."""

import importlib.util
import os
import shutil

import pytest

from kernelwatch.host.caches import trim
from tests.kernelwatch.warm import WarmScratch

SUITE = "import toy\ndef track_cost():\n    return toy.cost()\ntrack_cost.timeout = 300"


def costs(tmp_path, package, edits, gpu=False, needs_torch=False, **environ):
    """Measures a commit for each edit, one after the other."""
    project = WarmScratch(tmp_path / "project", gpu, rounds=1)
    if not needs_torch:
        project.hide_torch()
    project.environ |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), **environ}
    project.write({"benchmarks/b.py": SUITE, "src/toy/__init__.py": package})
    commits = [project.commit("Edit", each) for each in edits]
    project.asv("run", "ALL", "--show-stderr")
    return [project.values(each)["b.track_cost",] for each in commits]


def needs(*modules):
    is_missing = not all(map(importlib.util.find_spec, modules))
    return pytest.mark.skipif(is_missing, reason=f"needs {', '.join(modules)}")


COMPILED = """
import torch
from toy.steps import STEPS

steps = []

@torch.library.custom_op("toy::step", mutates_args=())
def step(x: torch.Tensor) -> torch.Tensor:
    steps.append(1)
    return x + 1

def backward(context, gradient):
    for _ in range(STEPS):
        gradient = step(gradient)
    return gradient

step.register_fake(torch.empty_like)
step.register_autograd(backward)

def cost():
    y = torch.compile(lambda x: step(x))(torch.ones(2, requires_grad=True))
    steps.clear()
    y.backward(torch.ones(2))
    return len(steps)
"""


@pytest.mark.slow
def test_a_compiled_graph_has_its_own_sides_backward(tmp_path):
    edits = [{"src/toy/steps.py": f"STEPS = {count}"} for count in (1, 10)]
    assert costs(tmp_path, COMPILED, edits, needs_torch=True) == [1, 10]


TRITON = """
import os
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from toy import constants
from toy.constants import KIND

@triton.jit
def kernel(out):
    tl.store(out + tl.arange(0, constants.BLOCK), tl.full([constants.BLOCK], 1.1, KIND))

def cost():
    os.makedirs(folder := os.environ["TRITON_CACHE_DIR"], exist_ok=True)
    compiled = len(os.listdir(folder))
    source = triton.compiler.ASTSource(kernel, {"out": "*fp32"})
    text = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ttir"]
    is_new = len(os.listdir(folder)) > compiled
    return 1 + 2 * ("256xf32" in text) + 4 * ("1.0996" in text) + 100 * is_new
"""


def test_a_triton_kernel_is_compiled_again_for_its_constants_and_for_nothing_else(tmp_path):
    text = "import triton.language as tl\nBLOCK = tl.constexpr({})\nKIND = tl.{}\n"
    kinds = (128, "float32"), (256, "float32"), (256, "float16")
    edits = [{"src/toy/constants.py": text.format(*each)} for each in kinds]
    *found, one, other = costs(tmp_path, TRITON, [*edits, {"src/toy/other.py": ""}])
    assert found == [101, 103] and sorted([one, other]) == [7, 107]


EXTENSION = """
import ctypes, pathlib
from torch.utils.cpp_extension import _get_build_directory, load

def cost():
    source = pathlib.Path(__file__).parents[2] / "csrc/k.cpp"
    folder = pathlib.Path(_get_build_directory("k", False))
    is_new = not any(folder.iterdir())
    load("k", [str(source)], is_python_module=False)
    return ctypes.CDLL(str(folder / "k.so")).cost() + 100 * is_new
"""


@pytest.mark.skipif(not (shutil.which("c++") and shutil.which("ninja")), reason="needs c++, ninja")
def test_each_side_builds_an_extension_in_a_folder_of_its_own(tmp_path):
    edits = [{"csrc/k.cpp": f'extern "C" int cost() {{ return {cost}; }}'} for cost in (1, 2)]
    assert costs(tmp_path, EXTENSION, edits, needs_torch=True) == [101, 102]


CUPY = """
import os, pathlib, shutil
import cupy

def cost():
    # At one path for all commits, as in an environment of asv's.
    shutil.copy(pathlib.Path(__file__).parents[2] / "csrc/k.h", os.environ["HEADERS"])
    source = '#include "k.h"\\nextern "C" __global__ void k(int* out) { *out = COST; }'
    out = cupy.zeros(1, cupy.int32)
    cupy.RawKernel(source, "k", ("-I" + os.environ["HEADERS"],))((1,), (1,), (out,))
    return int(out[0])
"""


@pytest.mark.gpu
@needs("cupy")
def test_a_cupy_kernel_is_compiled_again_for_its_header(tmp_path):
    edits = [{"csrc/k.h": f"#define COST {cost}"} for cost in (1, 2)]
    assert costs(tmp_path, CUPY, edits, True, True, HEADERS=str(tmp_path)) == [1, 2]


JAX = """
import jax
from toy.factor import FACTOR

@jax.custom_vjp
def same(x):
    return x

same.defvjp(lambda x: (x, None), lambda _, gradient: (FACTOR * gradient,))

def cost():
    return float(jax.jit(jax.grad(same))(1.0))
"""


@needs("jax")
def test_jaxs_own_key_is_enough(tmp_path):
    edits = [{"src/toy/factor.py": f"FACTOR = {factor}"} for factor in (1, 10)]
    environ = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
    }
    assert costs(tmp_path, JAX, edits, **environ) == [1, 10] and any((tmp_path / "jax").iterdir())


@pytest.mark.parametrize(
    ("library", "variable"),
    [("flashinfer", "FLASHINFER_WORKSPACE_BASE"), ("warp", "WARP_CACHE_PATH")],
)
def test_a_compiler_that_is_itself_measured_gets_a_cache_for_each_side(tmp_path, library, variable):
    package = f"""
    import os, pathlib

    def cost():
        cached = pathlib.Path(os.environ["{variable}"], "kernel")
        if not cached.exists():
            cached.parent.mkdir(parents=True)
            cached.write_text((pathlib.Path(__file__).parents[1] / "header.h").read_text())
        return int(cached.read_text())
    """
    project = WarmScratch(tmp_path / "project", packages=[library], gate_rounds=3)
    project.hide_torch()
    project.environ[variable] = str(tmp_path / "shared")
    suite = SUITE.replace("toy", library)
    project.commit("One", {"benchmarks/b.py": suite, f"{library}/__init__.py": package})
    project.commit("One", {"header.h": "1"})
    project.write({"header.h": "2"})
    (case,) = project.gate("HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (1, 2)


def test_what_was_used_least_recently_goes_once_the_cache_is_too_large(tmp_path):
    names = "triton/a/k.cubin", "sides/b/c/k.so", "inductor/fxgraph/d/e", "choices/f/g.json"
    for age, name in enumerate(names):
        (path := tmp_path / name).parent.mkdir(parents=True)
        path.write_bytes(bytes(100))
        os.utime(path, (1000 - age, 1000 - age))
    trim(tmp_path, most_bytes=250)
    assert [(tmp_path / name).exists() for name in names] == [True, True, False, False]
    assert not list(tmp_path.glob("removed*"))
