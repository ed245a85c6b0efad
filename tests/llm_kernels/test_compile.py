"""Every kernel variant compiles for Ampere and Hopper. No GPU is needed for that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from llm_kernels._nvrtc import compile_cubin
from llm_kernels.rmsnorm import _cuda
from llm_kernels.rmsnorm._problem import Problem

TRITON_TYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}
# Scalar and vector access; several rows per block, one, and a row too long for registers; and a
# batch that crowds the GPU.
SHAPES = [(64, 1), (64, 123), (64, 128), (64, 5120), (64, 65536), (1024, 5120)]
PROBLEMS = [
    Problem(rows, hidden, dtype, torch.device("cuda", 0), 1e-6, fused, hidden, hidden, 132)
    for dtype in TRITON_TYPES
    for rows, hidden in SHAPES
    for fused in (False, True)
]
ELF = b"\x7fELF"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "llm_kernels"


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_cuda_kernels_compile(arch):
    cubins = [compile_cubin(_cuda.SOURCE, arch, _cuda.tiling(p).defines()) for p in PROBLEMS]
    assert all(cubin.startswith(ELF) and b"rms_norm" in cubin for cubin in cubins)
    assert len(set(cubins)) == len(PROBLEMS)


@pytest.mark.parametrize(("capability", "arch"), [(80, "sm_80"), (90, "sm_90a")])
def test_triton_kernels_compile(capability, arch):
    # A process of its own: the interpreter, once chosen, replaces the compiler.
    environ = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, __file__, str(capability)]
    targets = subprocess.check_output(command, env=environ, text=True).split()
    assert targets == [arch] * len(PROBLEMS)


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


def compile_triton_kernels(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from llm_kernels.rmsnorm import _triton

    for problem in PROBLEMS:
        kernel, constants, warps = _triton.specialisation(problem)
        pointers = dict.fromkeys(kernel.arg_names[:4], f"*{TRITON_TYPES[problem.dtype]}")
        signature = {p.name: pointers.get(p.name, p.annotation) for p in kernel.params}
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps})
        ptx = compiled.asm["ptx"]
        assert compiled.asm["cubin"].startswith(ELF)
        assert problem.width == 1 or ".v4.b32" in ptx, f"{problem} lost its 16-byte accesses"
        print(ptx.partition(".target ")[2].split()[0].rstrip(","))


if __name__ == "__main__":
    compile_triton_kernels(int(sys.argv[1]))
