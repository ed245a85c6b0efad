"""Compiles Triton kernels for a GPU that this machine need not have."""

import multiprocessing
import re
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

from llm_kernels._triton_options import LAUNCH_OPTIONS

ELF = b"\x7fELF"
ARCHITECTURES = {80: "sm_80", 89: "sm_89", 90: "sm_90a"}
TARGETS = [(capability, ARCHITECTURES[capability]) for capability in (80, 90)]
TRITON_TYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}


class Compiler:
    """A process in which Triton compiles. The interpreter, once chosen, replaces the compiler."""

    def __init__(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.delenv("TRITON_INTERPRET", raising=False)
            self._pool.submit(_warm_up).result()

    def run(self, function, *arguments):
        """Returns the function's result. It runs in a fork, so it may change Triton's state."""
        return self._pool.submit(_run_in_fork, function, *arguments).result()

    def close(self):
        self._pool.shutdown()


def _warm_up():
    from triton.runtime.cache import triton_key

    # It hashes the whole compiler, once in each process.
    triton_key()


def _run_in_fork(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def target_of(ptx):
    return ptx.partition(".target ")[2].split()[0].rstrip(",")


def instructions(cubin):
    from triton import knobs

    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        listing = subprocess.check_output([knobs.nvidia.nvdisasm.path, "-c", file.name], text=True)
    return re.findall(r"\*/\s+(?:@!?U?P\d+ )?([A-Z][\w.]+)", listing)


def assert_waits_first(cubin):
    """The compiler may move loads, above all non-coherent ones, before the wait for a kernel."""
    found = instructions(cubin)
    accesses = [i for i, each in enumerate(found) if re.match(r"(LD|ST)G?\.E|LDGSTS", each)]
    assert found.index("ACQBULK") < accesses[0]
    assert not any("CONSTANT" in each for each in found)


def compile_triton(kernel, pointers, constants, capability, **options):
    """Returns the PTX. `pointers` maps aligned arguments to element types."""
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
    assert target_of(ptx) == ARCHITECTURES[capability]
    return ptx
