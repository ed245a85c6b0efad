"""Every kernel variant compiles for Ampere and Hopper. No GPU is needed for that."""

import sys
from pathlib import Path

import pytest
import torch

from llm_kernels._nvrtc import compile_cubin
from llm_kernels.rmsnorm import _cuda
from llm_kernels.rmsnorm._problem import Problem
from tests.llm_kernels.offline import ELF, TARGETS, TRITON_TYPES, compile_triton, run_with_compiler

# Scalar and vector access; several rows per block, one, and a row too long for registers; and a
# batch that crowds the GPU.
SHAPES = [(64, 1), (64, 123), (64, 128), (64, 5120), (64, 65536), (1024, 5120)]
PROBLEMS = [
    Problem(rows, hidden, dtype, torch.device("cuda", 0), 1e-6, fused, hidden, hidden, 132)
    for dtype in TRITON_TYPES
    for rows, hidden in SHAPES
    for fused in (False, True)
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "llm_kernels"


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_cuda_kernels_compile(arch):
    cubins = [compile_cubin(_cuda.SOURCE, arch, _cuda.tiling(p).defines()) for p in PROBLEMS]
    assert all(cubin.startswith(ELF) and b"rms_norm" in cubin for cubin in cubins)
    assert len(set(cubins)) == len(PROBLEMS)


@pytest.mark.parametrize(("capability", "arch"), TARGETS)
def test_triton_kernels_compile(capability, arch):
    assert run_with_compiler(__file__, capability) == [arch] * len(PROBLEMS)


def test_a_damaged_cache_entry_is_compiled_again(cache):
    defines = _cuda.tiling(PROBLEMS[0]).defines()
    cubin = compile_cubin(_cuda.SOURCE, "sm_80", defines)
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:200])
    assert compile_cubin(_cuda.SOURCE, "sm_80", defines) == cubin
    assert entry.read_bytes() == whole


def test_an_edited_source_is_not_served_from_the_cache(tmp_path):
    source = Path(tmp_path, "kernel.cu")
    source.write_text('extern "C" __global__ void first() {}')
    assert b"first" in compile_cubin(source, "sm_80", {})
    source.write_text('extern "C" __global__ void second() { mistake; }')
    with pytest.raises(RuntimeError, match='"mistake" is undefined'):
        compile_cubin(source, "sm_80", {})


def test_an_edited_header_is_not_served_from_the_cache(tmp_path):
    source = Path(tmp_path, "kernel.cu")
    source.write_text('#include "name.cuh"\nextern "C" __global__ void NAME() {}')
    for name in ("first", "second"):
        Path(tmp_path, "name.cuh").write_text(f"#define NAME {name}\n")
        assert name.encode() in compile_cubin(source, "sm_80", {})


def compile_triton_kernels(capability):
    from llm_kernels.rmsnorm import _triton

    for problem in PROBLEMS:
        kernel, constants, warps = _triton.specialisation(problem)
        pointers = dict.fromkeys(kernel.arg_names[:4], TRITON_TYPES[problem.dtype])
        ptx = compile_triton(kernel, pointers, constants, capability, num_warps=warps)
        assert problem.width == 1 or ".v4.b32" in ptx, f"{problem} lost its 16-byte accesses"


if __name__ == "__main__":
    compile_triton_kernels(int(sys.argv[1]))
