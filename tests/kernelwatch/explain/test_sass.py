"""Listings for the newest GPUs, and the search for a disassembler that knows them."""

import sys

import pytest

from kernelwatch.explain import tools
from kernelwatch.explain.banks import bank_conflicts
from kernelwatch.explain.sass import NotDisassembled, disassemble, parse
from kernelwatch.worker.cuda.cubin import Cubin
from tests.kernelwatch.cubins import compiled

WIDE_COPY = """
struct __align__(32) Wide { float each[8]; };
extern "C" __global__ void copy(Wide* out, const Wide* in) { out[threadIdx.x] = in[threadIdx.x]; }
"""


@pytest.fixture
def wide_copy():
    return Cubin(compiled(WIDE_COPY, architecture="sm_103")).machine_code("copy")


def listing(*instructions):
    return parse("\n".join(f"  /*0000*/  {each} ;" for each in instructions))


def test_blackwell_moves_256_bits_at_once(wide_copy):
    accesses = [each for each in disassemble(wide_copy) if each.operation in ("LDG", "STG")]
    assert [each.bits for each in accesses] == [256, 256]


@pytest.mark.parametrize(("register", "ways"), [("R4", []), ("R7", []), ("R11", []), ("R12", [1])])
def test_such_a_load_overwrites_eight_registers(register, ways):
    load = "LDG.E.ENL2.256 R8, R4, desc[UR4][R2.64]"
    code = listing(f"MOV {register}, 0x0", load, f"LDS R0, [{register}]")
    assert [found for found, _ in bank_conflicts(code, (32, 1, 1))] == ways


def test_notes_on_scheduling_are_no_operands():
    noted = listing("LDS R0, [R4] &req={1,2} &wr=0x3    ?trans1", "EXIT ?WAIT5_END_GROUP")
    assert noted == listing("LDS R0, [R4]", "EXIT")


def test_nvidias_wheel_decodes_what_the_other_disassemblers_cannot(
    wide_copy, tmp_path, monkeypatch
):
    able = tools.copies_of("nvdisasm")[0]
    (tmp_path / "nvdisasm").write_text("#!/bin/sh\necho Cannot decode architecture >&2; exit 1")
    (tmp_path / "nvdisasm").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(tools.importlib.util, "find_spec", lambda _: None)
        patch.setattr(sys, "path", [str(tmp_path)])
        for name in "PATH", "CUDA_HOME":
            patch.setenv(name, str(tmp_path))
        with pytest.raises(NotDisassembled, match=r"Cannot decode .* nvidia-cuda-nvdisasm"):
            disassemble(wide_copy)
        (wheel := tmp_path / "nvidia/cu13/bin").mkdir(parents=True)
        (wheel / "nvdisasm").symlink_to(able)
        assert disassemble(wide_copy)
