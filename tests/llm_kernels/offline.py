"""Compiles Triton kernels for a GPU that this machine need not have."""

import os
import re
import subprocess
import sys
import tempfile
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


def instructions(cubin):
    from triton import knobs

    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        listing = subprocess.check_output([knobs.nvidia.nvdisasm.path, "-c", file.name], text=True)
    return re.findall(r"\*/\s+(?:@!?U?P\d+ )?([A-Z][\w.]+)", listing)


def assert_waits_first(cubin):
    """For the kernel before it. The compiler may move loads, above all non-coherent ones."""
    found = instructions(cubin)
    accesses = [i for i, each in enumerate(found) if re.match(r"(LD|ST)G?\.E|LDGSTS", each)]
    assert found.index("ACQBULK") < accesses[0]
    assert not any("CONSTANT" in each for each in found)


def compile_triton(kernel, pointers, constants, capability, **options):
    """Prints the target and returns the PTX. `pointers` maps aligned arguments to element types."""
    import triton
    from triton.backends.compiler import GPUTarget

    if "OVERLAP" in kernel.arg_names:
        constants = constants | {"OVERLAP": capability >= 90}
    signature = {p.name: p.annotation for p in kernel.params}
    signature |= {name: f"*{element}" for name, element in pointers.items()}
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options | LAUNCH_OPTIONS)
    assert compiled.asm["cubin"].startswith(ELF)
    ptx = compiled.asm["ptx"]
    if constants.get("OVERLAP"):
        # In the PTX, since disassembling takes a second. Coherent loads stay where they are.
        before, wait, _ = ptx.partition("griddepcontrol.wait")
        assert wait and not re.search(r"(ld|st)\.global|cp\.async", before)
        assert "ld.global.nc" not in ptx
    print(ptx.partition(".target ")[2].split()[0].rstrip(","))
    return ptx
