"""The hash of a kernel's machine code, on real cubins."""

import re
import subprocess

import pytest

from kernelwatch.explain.tools import copies_of
from kernelwatch.worker.cuda.cubin import Cubin
from kernelwatch.worker.cuda.modules import LoadedModules
from tests.kernelwatch.cubins import compiled

MODULE = """
__constant__ float table[4] = {1, 2, 3, 4};
__device__ float offsets[2] = {5, 6};
__device__ __noinline__ float helper(float x) { return x * x + 7; }
extern "C" __global__ void neighbour(float* x) { x[0] = 8; }
extern "C" __global__ void kernel(float* x, int n) {
  volatile float held[400];
  for (int i = 0; i < 400; ++i) held[i] = x[i];
  x[0] = helper(held[n]) * table[n & 3] + offsets[n & 1] - x[41] / 9 + (x[42] - x[43]);
}
"""
MODES = [(), ("--relocatable-device-code=true",)]


def code(source, *options, kernel="kernel", **keywords):
    return Cubin(compiled(source, *options, **keywords)).code_hash(kernel)


def edited(old, new):
    assert old in MODULE
    return MODULE.replace(old, new)


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/ 9", "/ 10"),
        ("{1, 2, 3, 4}", "{1, 2, 3, 5}"),
        ("{5, 6}", "{5, 7}"),
        ("x * x + 7", "x * x + 8"),
        ("x[42] - x[43]", "x[43] - x[42]"),
    ],
    ids=["immediate", "constant bank", "device table", "called function", "operand order"],
)
def test_a_change_to_what_runs_changes_the_hash(old, new, options):
    assert code(edited(old, new), *options) != code(MODULE, *options)


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  volatile", "  // A comment, which moves every line.\n\n  volatile"),
        ("held", "kept"),
        ("x[0] = 8;", "x[0] = x[1] * x[2];"),
        ("__constant__", 'extern "C" __global__ void added(int* x) { *x = 1; }\n__constant__'),
    ],
    ids=["comment", "variable name", "another kernel", "a new kernel"],
)
def test_other_changes_do_not(old, new, options):
    assert compiled(edited(old, new), *options) != compiled(MODULE, *options) or old == "held"
    assert code(edited(old, new), *options) == code(MODULE, *options)


def test_the_name_of_the_file_and_of_the_kernel_do_not_count():
    renamed = edited("void kernel", "void better")
    assert code(renamed, kernel="better", name="elsewhere/other.cu") == code(MODULE)


def test_a_register_cap_changes_the_hash():
    assert code(MODULE, "--maxrregcount=24") != code(MODULE)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100"])
def test_registers_and_stack_size_are_cuobjdumps(architecture, tmp_path):
    (file := tmp_path / "m.cubin").write_bytes(compiled(MODULE, architecture=architecture))
    usage = subprocess.check_output([copies_of("cuobjdump")[0], "-res-usage", file], text=True)
    expected = re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", usage)
    cubin, names = Cubin(file.read_bytes()), [name for name, *_ in expected]
    assert [(n, str(cubin.registers(n)), str(cubin.stack_bytes(n))) for n in names] == expected
    assert cubin.stack_bytes("kernel") >= 1600 and not cubin.holds("kerne")


def test_what_is_no_cubin_is_refused():
    with pytest.raises(ValueError, match="not a 64-bit ELF"):
        Cubin(b".version 8.0\n.target sm_90")


class TestNamesakes:
    FIRST, SECOND = MODULE, edited("/ 9", "/ 10")

    def load(self, modules, number, source, given=None, made=None):
        return modules.note_call(given, made, [modules.loaded(number, compiled(source))])

    def found(self, modules, handle):
        cubin = modules.cubin_of("kernel", [modules.note_call(handle, None, [])])
        return cubin and cubin.code_hash("kernel")

    def test_a_function_has_the_code_of_its_own_module(self):
        modules = LoadedModules()
        self.load(modules, 1, self.FIRST, made=10)
        self.load(modules, 2, self.SECOND, made=20)
        modules.note_call(20, 21, [])
        modules.note_call(10, 11, [])
        assert [self.found(modules, f) for f in (11, 21)] == [code(self.FIRST), code(self.SECOND)]

    def test_a_library_may_load_only_at_its_first_launch(self):
        modules = LoadedModules()
        self.load(modules, 1, self.FIRST, made=10)
        modules.note_call(None, 20, [])
        modules.note_call(20, 21, [])
        self.load(modules, 2, self.SECOND, given=21)
        assert self.found(modules, 21) == code(self.SECOND)

    def test_a_reused_handle_has_its_new_code(self):
        modules = LoadedModules()
        for number, source in enumerate([self.FIRST, self.SECOND]):
            modules.unloaded(number - 1)
            self.load(modules, number, source, made=10)
            modules.note_call(10, 11, [])
            assert self.found(modules, 11) == code(source)

    def test_a_function_from_nowhere_is_known_only_if_its_name_is_unambiguous(self):
        modules = LoadedModules()
        assert self.found(modules, 99) is None
        self.load(modules, 1, self.FIRST, made=10)
        self.load(modules, 2, self.FIRST, made=20)
        assert self.found(modules, 99) == code(self.FIRST)
        self.load(modules, 3, self.SECOND, made=30)
        assert self.found(modules, 99) is None
