"""Compiles Triton kernels for a GPU that this machine need not have."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from llm_kernels._triton_options import LAUNCH_OPTIONS

ELF = b"\x7fELF"
TARGETS = [(80, "sm_80"), (90, "sm_90a")]
TRITON_TYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}


def run_with_compiler(script, capability):
    """The words that a script prints. The interpreter, once chosen, replaces the compiler."""
    environ = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environ["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, script, str(capability)]
    return subprocess.check_output(command, env=environ, text=True).split()


def compile_triton(kernel, pointers, constants, capability, **options):
    """Prints the target and returns the PTX. `pointers` maps aligned arguments to element types."""
    import triton
    from triton.backends.compiler import GPUTarget

    signature = {p.name: p.annotation for p in kernel.params}
    signature |= {name: f"*{element}" for name, element in pointers.items()}
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options | LAUNCH_OPTIONS)
    assert compiled.asm["cubin"].startswith(ELF)
    ptx = compiled.asm["ptx"]
    print(ptx.partition(".target ")[2].split()[0].rstrip(","))
    return ptx
