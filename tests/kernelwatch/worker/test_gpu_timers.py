"""One `asv run` on a GPU over a suite of awkward classes, and what it recorded for each."""

import itertools
import json
import re

import pytest
import torch

from tests.scratch import Scratch

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("device_case")]

KERNELS = """
import triton
import triton.language as tl

@triton.jit
def double(x, out, OFFSET: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at + OFFSET, 2 * tl.load(x + at))
"""

SUITE = """
import json
import os
import time
import torch
from toy import double

def note(name, value):
    with open(os.path.join(os.environ["ASV_CONF_DIR"], "notes", name), "a") as file:
        print(json.dumps(value), file=file)

class Vector:
    def setup(self):
        self.x = torch.ones(2**20, device="cuda")
        self.out = torch.empty_like(self.x)

class A_IllegalAccess(Vector):
    def time_it(self):
        double[(1024,)](self.x, self.out, 2**40)

class B_Triton(Vector):
    bytes_moved = 2 * 4 * 2**20
    def time_it(self):
        self.kernel = double[(1024,)](self.x, self.out, 0, num_warps=8)
    def check(self):
        assert (self.out == 2).all()
        note("registers", self.kernel.n_regs)

class C_OutOfMemory(Vector):
    def time_it(self):
        torch.empty(2**50, device="cuda")

class Wrong(Vector):
    def time_it(self):
        self.out.copy_(self.x)
    def check(self):
        assert (self.out == 2).all(), "not doubled"

class Discarded(Vector):
    def time_it(self):
        y = self.x + 1
        if torch.cuda.is_current_stream_capturing():
            note(f"outputs-{os.getpid()}", [self.x.data_ptr(), y.data_ptr()])

class InPlace(Vector):
    mutates = ("x",)
    def time_it(self):
        self.x.mul_(2)
    def check(self):
        assert (self.x == 2).all()

class WrongFromTheSecondCall(Vector):
    mutates = ()
    def time_it(self):
        self.x.mul_(2)
    def check(self):
        assert (self.x == 2).all()

class Interrupted(Vector):
    made = 0
    def setup(self):
        super().setup()
        Interrupted.made += 1
        time.sleep(0.1 * (Interrupted.made == 2))
    def time_it(self):
        self.x + 1

class Synchronising(Vector):
    def time_it(self):
        self.x.sum().item()

class HostOnly(Vector):
    def time_it(self):
        sum(range(1000))

class Backward:
    def setup(self):
        self.loss = torch.ones(2**20, device="cuda", requires_grad=True).exp().sum()
    def time_it(self):
        self.loss.backward()

class SharedInput:
    x = None
    def setup(self):
        if SharedInput.x is None:
            SharedInput.x = torch.ones(2**20, device="cuda")
        self.out = torch.empty_like(self.x)
    def time_it(self):
        torch.neg(self.x, out=self.out)

class Placed(Vector):
    params = ["first", "again"]
    kept = {}
    def setup(self, when):
        torch.cuda.empty_cache()
        super().setup()
        if when not in Placed.kept:
            Placed.kept[when] = torch.empty(3 * 2**20, device="cuda")
    def time_it(self, when):
        self.y = self.x + 1
        if torch.cuda.is_current_stream_capturing():
            note(f"places-{when}-{os.getpid()}", [self.x.data_ptr(), self.y.data_ptr()])

class Matmul:
    params = ["bfloat16", "float32", "float8_e4m3fn"]
    flops = 2 * 2048**3
    def setup(self, dtype):
        if dtype.startswith("float8") and torch.cuda.get_device_capability() < (8, 9):
            raise NotImplementedError("no FP8")
        self.a = torch.randn(2048, 2048, device="cuda").to(getattr(torch, dtype))
        self.one = torch.ones((), device="cuda")
        self.bytes_moved = 3 * self.a.nbytes
    def time_it(self, dtype):
        if dtype.startswith("float8"):
            return torch._scaled_mm(self.a, self.a.T, self.one, self.one, out_dtype=torch.bfloat16)
        return self.a @ self.a
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Scratch(tmp_path_factory.mktemp("gpu"), gpu=True)
    files = {"src/toy/__init__.py": KERNELS, "benchmarks/b.py": SUITE, "notes/.keep": ""}
    commit = project.commit("Suite", files)
    project.output = project.asv("run", expect=2)
    project.records = {(k[0].split(".")[1], *k[1:]): r for k, r in project.evidence(commit).items()}
    project.numbers = project.values(commit)
    print(project.output)
    return project


def test_the_machine_is_named_after_the_gpu(run):
    (machine,) = run.results_dir.glob("*/machine.json")
    words = re.findall(r"\w+", torch.cuda.get_device_name().lower())
    assert machine.parent.name == "-".join(words)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("A_IllegalAccess", "illegal memory access"),
        ("C_OutOfMemory", "out of memory"),
        ("Wrong", "wrong output: AssertionError: not doubled"),
        ("WrongFromTheSecondCall", "wrong output"),
    ],
)
def test_a_fault_fails_its_case_with_the_cause(run, name, cause):
    assert run.numbers[(f"b.{name}.time_it",)] is None
    assert cause in run.records[name,].reason
    assert cause in run.output


def test_the_other_cases_are_measured(run):
    failed = {key[0] for key, record in run.records.items() if record.status == "failed"}
    assert failed == {"A_IllegalAccess", "C_OutOfMemory", "Wrong", "WrongFromTheSecondCall"}


def test_evidence_describes_the_launch_and_the_gpu(run):
    record = run.records["B_Triton",]
    (launch,) = record.launches
    registers = int((run.root / "notes" / "registers").read_text().split()[0])
    assert (launch.name, launch.grid, launch.block) == ("double", (1024, 1, 1), (256, 1, 1))
    assert (launch.registers, launch.spill_bytes, launch.shared_bytes) == (registers, 0, 0)
    assert (record.method, record.cache, record.bound) == ("graph", "cold", "memory")
    assert len(record.values["value"]) == len(record.gpu_states) == 2
    assert all(state.sm_clock_mhz > 0 for state in record.gpu_states)
    assert record.system.gpu == torch.cuda.get_device_name() and record.system.driver
    assert torch.__version__.startswith(record.system.libraries["torch"])


def test_every_metric_follows_from_the_one_measurement(run):
    bandwidth, share, host, peak = (
        run.numbers[(f"b.B_Triton.track_it_{name}",)]
        for name in ("bandwidth", "limit_share", "host_time", "peak_memory")
    )
    times = run.records["B_Triton",].values["value"]
    assert run.numbers[("b.B_Triton.time_it",)] == pytest.approx(sum(times) / 2)
    assert bandwidth == pytest.approx(sum(2 * 4 * 2**20 / time / 1e9 for time in times) / 2)
    assert share > 0 and host > 0 and peak == 0
    assert run.numbers[("b.Discarded.track_it_peak_memory",)] == 4 * 2**20


def test_inputs_and_discarded_outputs_rotate(run):
    calls = run.records["Discarded",].calls
    assert calls > 8
    for notes in run.root.glob("notes/outputs-*"):
        inputs, outputs = zip(
            *map(json.loads, notes.read_text().splitlines()[-calls:]), strict=True
        )
        assert len(set(inputs)) == len(set(outputs)) == calls


def test_a_case_gets_the_same_places_whatever_ran_before_it(run):
    calls = min(run.records["Placed", each].calls for each in ("'first'", "'again'"))
    # In the whole suite, the two are dealt to different processes.
    for path in run.root.glob("notes/places-*"):
        path.unlink()
    run.asv("run", "HEAD^!", "--dry-run", "--bench", "Placed.time|B_Triton.time")
    firsts = list(run.root.glob("notes/places-first-*"))
    assert firsts
    for first in firsts:
        again = first.with_name(first.name.replace("first", "again"))
        # The first capture is of the checked instance, which is not timed.
        old, new = (list(map(json.loads, f.read_text().splitlines()[1:])) for f in (first, again))
        assert old == new and len(old) == calls
        assert len({later[0] - earlier[0] for earlier, later in itertools.pairwise(old)}) > 3


def test_expandable_segments_are_still_timed_in_a_graph(run):
    options = ["run", "HEAD^!", "--dry-run", "--quick", "--bench", "B_Triton.time|InPlace.time"]
    output = run.asv(*options, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    assert len(re.findall(r"s +graph", output)) == 2


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("InPlace", "graph"),
        ("Synchronising", "cupti"),
        ("Backward", "events"),
        ("HostOnly", "host"),
    ],
)
def test_the_timing_method_suits_the_code(run, name, method):
    assert run.records[name,].method == method
    assert bool(run.records[name,].launches) == (method != "host")


def test_one_slow_setup_does_not_cut_the_number_of_instances(run):
    # Setups of 0.1 s each would allow 16.
    assert run.records["Interrupted",].calls > 16


def test_a_shared_input_is_labelled_warm(run):
    assert run.records["SharedInput",].cache == "warm"


def test_a_matrix_product_is_compute_bound(run):
    record = run.records["Matmul", "'bfloat16'"]
    assert (record.bound, record.load) == ("compute", "burst")
    assert run.numbers["b.Matmul.track_it_tflops", "'bfloat16'"] > 0
