"""Every kernel variant compiles for Ampere and Hopper. No GPU is needed for that."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from llm_kernels._nvrtc import compile_cubin, defines_of
from llm_kernels.rmsnorm import _cuda, _cuda_backward
from llm_kernels.rmsnorm._problem import BackwardProblem, Problem
from tests.llm_kernels.offline import (
    ELF,
    TRITON_TYPES,
    assert_waits_first,
    compile_triton,
)

# Scalar and vector access; several rows per block, one, and a row too long for registers; and a
# batch that crowds the GPU.
SHAPES = [(64, 1), (64, 123), (64, 128), (64, 5120), (64, 65536), (1024, 5120)]
PROBLEMS = [
    Problem(rows, hidden, dtype, torch.device("cuda", 0), 1e-6, fused, hidden, hidden, 132)
    for dtype in TRITON_TYPES
    for rows, hidden in SHAPES
    for fused in (False, True)
]
# Scalar access, a row too long for registers, short rows in fp32, and a crowded GPU.
QUANTIZED = [replace(PROBLEMS[index], quantized=True) for index in (2, 21, 28, 23)]
BACKWARD_PROBLEMS = [
    BackwardProblem(4096, hidden, dtype, torch.device("cuda", 0), 1e-6, hidden, hidden, 132)
    for dtype, sizes in {
        torch.float16: (123, 5120),
        torch.bfloat16: (128, 4096, 65536),
        torch.float32: (1, 8192),
    }.items()
    for hidden in sizes
]
NOT_QUANTIZED = {"xq": None, "scales": None}
# What a block may have on compute capability 8.6, the least of the supported GPUs.
MOST_SHARED_BYTES = 99 * 1024


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "llm_kernels"


# Every fifth problem still has each dtype, both forms and each shape.
@pytest.mark.parametrize(
    ("arch", "step"),
    [("sm_80", 5), pytest.param("sm_80", 1, marks=pytest.mark.slow), ("sm_90a", 1)],
)
def test_cuda_kernels_compile(arch, step):
    tilings = [_cuda.tiling(replace(p, has_clusters=arch == "sm_90a")) for p in PROBLEMS[::step]]
    assert any(each.cluster > 1 for each in tilings) == (arch == "sm_90a")
    cubins = [compile_cubin(_cuda.SOURCE, arch, defines_of(each)) for each in tilings]
    assert all(cubin.startswith(ELF) and b"rms_norm" in cubin for cubin in cubins)
    assert len(set(cubins)) == len(tilings)
    # Short rows, a cluster, and a crowded GPU.
    for cubin in (cubins[i] for i in (14, 21, 22)) if arch == "sm_90a" else ():
        assert_waits_first(cubin)


@pytest.mark.parametrize("arch", [pytest.param("sm_89", marks=pytest.mark.slow), "sm_90a"])
def test_cuda_kernels_that_quantise_compile(arch):
    tilings = [_cuda.tiling(replace(each, has_clusters=True)) for each in QUANTIZED]
    cubins = [compile_cubin(_cuda.SOURCE, arch, defines_of(each)) for each in tilings]
    assert all(cubin.startswith(ELF) for cubin in cubins)
    if arch == "sm_90a":
        assert_waits_first(cubins[-1])


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_cuda_backward_kernels_compile(arch):
    for problem in BACKWARD_PROBLEMS:
        rows = compile_cubin(
            _cuda_backward.SOURCE, arch, defines_of(_cuda_backward.tiling(problem))
        )
        sums = compile_cubin(_cuda_backward.SUM_SOURCE, arch, _cuda_backward.sum_defines(problem))
        assert b"rms_norm_backward" in rows and b"rms_norm_weight_gradient" in sums


@pytest.mark.parametrize("dtype", TRITON_TYPES, ids=str)
def test_every_backward_tiling_covers_its_row_and_fits_a_block(dtype):
    for hidden in range(1, 20000):
        problem = replace(BACKWARD_PROBLEMS[0], hidden=hidden, dtype=dtype)
        tiles = _cuda_backward.tiling(problem)
        threads = tiles.threads * tiles.rows
        assert threads % 32 == 0 and threads <= 1024 and tiles.resident >= 1
        assert not tiles.held or tiles.held * tiles.threads * tiles.width >= hidden
        assert _cuda_backward.shared_bytes(problem, tiles) + 512 <= MOST_SHARED_BYTES


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("rows", [1, 200, 5000])
@pytest.mark.parametrize("quantized", [False, True])
def test_every_forward_tiling_covers_its_row_and_fits_a_multiprocessor(rows, fused, quantized):
    form = {"fused": fused, "quantized": quantized, "has_clusters": True}
    for hidden in [*range(1, 9000, 7), *range(8, 300000, 136)]:
        problem = replace(PROBLEMS[0], rows=rows, hidden=hidden, **form)
        tiles = _cuda.tiling(problem)
        threads = tiles.threads // tiles.cluster * tiles.rows
        assert threads % 32 == 0 and threads <= 1024 and 1 <= tiles.resident * threads <= 2048
        assert not tiles.held or tiles.held * tiles.threads * tiles.width >= hidden
        assert tiles.cluster == 1 or (tiles.held and tiles.rows == 1 and not quantized)


@pytest.mark.xdist_group("compiler")
@pytest.mark.parametrize("capability", [80, 90])
def test_triton_kernels_compile(compiler, capability):
    compiler.run(compile_triton_kernels, capability)


def test_a_damaged_cache_entry_is_compiled_again(cache):
    defines = defines_of(_cuda.tiling(PROBLEMS[0]))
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
    compile_triton_forward_kernels(capability)
    compile_triton_backward_kernels(capability)
    compile_triton_kernels_for_an_fp32_weight(capability)


def compile_triton_forward_kernels(capability):
    from llm_kernels.rmsnorm import _triton

    for problem in PROBLEMS + QUANTIZED * (capability == 90):
        kernel, constants, warps = _triton.specialisation(replace(problem, has_clusters=True))
        pointers = dict.fromkeys(kernel.arg_names[:4], TRITON_TYPES[problem.dtype])
        if problem.quantized:
            pointers |= {"xq": "fp8e4nv", "scales": "fp32"}
        else:
            constants |= NOT_QUANTIZED
        ptx = compile_triton(kernel, pointers, constants, capability, num_warps=warps)
        assert problem.width == 1 or ".v4.b32" in ptx, f"{problem} lost its 16-byte accesses"


def compile_triton_backward_kernels(capability):
    from llm_kernels.rmsnorm import _triton_backward as backward

    for problem in BACKWARD_PROBLEMS:
        element = TRITON_TYPES[problem.dtype]
        kernel, constants, warps, _ = backward.specialisation(problem)
        pointers = dict.fromkeys(kernel.arg_names[:5], element) | {"partials": "fp32"}
        ptx = compile_triton(kernel, pointers, constants, capability, num_warps=warps)
        if problem.width > 1 and "STAGES" in constants:
            assert "cp.async.cg" in ptx, f"{problem} no longer loads ahead"
        pointers = {"weight_gradient": element, "partials": "fp32"}
        constants = {"HIDDEN": problem.hidden, **backward.SUM_TILE}
        compile_triton(backward.rms_norm_weight_gradient, pointers, constants, capability)


def compile_triton_kernels_for_an_fp32_weight(capability):
    from llm_kernels.rmsnorm import _triton, _triton_backward

    forward = _triton.specialisation(replace(PROBLEMS[10], dtype=torch.bfloat16))
    forward[1].update(NOT_QUANTIZED)
    backward = _triton_backward.specialisation(BACKWARD_PROBLEMS[3])[:3]
    for (kernel, constants, warps), count in ((forward, 4), (backward, 5)):
        pointers = dict.fromkeys(kernel.arg_names[:count], "bf16")
        pointers |= dict.fromkeys(pointers.keys() & {"weight", "partials"}, "fp32")
        assert ".v4.b32" in compile_triton(kernel, pointers, constants, capability, num_warps=warps)
