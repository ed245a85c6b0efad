"""Work outside torch's current stream, on a real GPU, against the same work on that stream."""

import importlib.util

import pytest

from tests.scratch import Scratch

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("device_case")]

SUITE = """
import os
import torch

CYCLES = 700_000
SPIN = '''extern "C" __global__ void spin(float* out, long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    *out = 1;
}'''

def optional(name):
    try:
        return __import__(name)
    except ImportError:
        raise NotImplementedError from None

class Streams:
    params = ["current", "side", "default", "mixed", "hidden", "waited"]
    def setup(self, where):
        self.x = torch.empty(1024, device="cuda")
        self.stream = {
            "current": torch.cuda.current_stream(), "default": torch.cuda.default_stream()
        }.get(where) or torch.cuda.Stream()
    def time_it(self, where):
        if where == "mixed":
            self.x.zero_()
        with torch.cuda.stream(self.stream):
            torch.cuda._sleep(1000 if where == "hidden" else CYCLES)
        if where == "hidden":
            torch.cuda._sleep(CYCLES)
        if where == "waited":
            self.stream.synchronize()

class CuPy:
    def setup(self):
        cupy = optional("cupy")
        self.x, self.out = torch.empty(1024, device="cuda"), cupy.zeros(1, "float32")
        self.spin, self.cycles = cupy.RawKernel(SPIN, "spin"), cupy.int64(CYCLES)
    def time_it(self):
        self.x.zero_()
        self.spin((1,), (1,), (self.out, self.cycles))
    def check(self):
        assert self.out[0] == 1

class InPlace:
    # The work on CuPy's stream is so short that only the check shows the graph to lack it.
    mutates = ["tensors", "array"]
    def setup(self):
        self.tensors = [torch.ones(2**24, device="cuda"), torch.ones(8, device="cuda")]
        self.array = optional("cupy").ones(8, "float32")
    def time_it(self):
        torch._foreach_mul_(self.tensors, 2)
        self.array *= 2
    def check(self):
        assert all(each[-1] == 2 for each in [self.array, *self.tensors])

class InPlaceAndWaiting(InPlace):
    def time_it(self):
        super().time_it()
        optional("cupy").cuda.get_current_stream().synchronize()

class Overwriting:
    def setup(self):
        self.x = torch.ones(2**20, device="cuda")
    def time_it(self):
        self.x.add_(1)

class Folder:
    def setup(self):
        os.mkdir("folder")
        self.x = torch.empty(1024, device="cuda")
    def time_it(self):
        self.x.zero_()
    def teardown(self):
        os.rmdir("folder")
"""


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    project = Scratch(tmp_path_factory.mktemp("gpu"), gpu=True)
    commit = project.commit("Suite", {"benchmarks/b.py": SUITE})
    project.asv("run")
    return project.evidence(commit)


@pytest.mark.parametrize("where", ["side", "default", "mixed", "hidden", "waited", "CuPy"])
def test_all_of_the_work_is_in_the_time(records, where):
    if where == "CuPy" and importlib.util.find_spec("cupy") is None:
        pytest.skip("needs CuPy")
    record = records.get((f"b.{where}.time_it",)) or records["b.Streams.time_it", repr(where)]
    reference = records["b.Streams.time_it", "'current'"]
    assert (reference.method, record.method, record.cache) == ("graph", "cupti", "cold")
    assert record.signature and len(record.values["host_time"]) == 2
    # Loose, since other tests share the GPU. A missed launch would leave a fiftieth.
    assert min(record.values["value"]) > min(reference.values["value"]) / 4


def test_a_class_that_allows_one_instance_is_timed_on_that(records):
    record = records["b.Folder.time_it",]
    assert record.method == "events" and record.signature


def test_overwritten_inputs_are_restored(records):
    assert records["b.Overwriting.time_it",].restored == ("x",)
    pytest.importorskip("cupy")
    for name in "InPlace", "InPlaceAndWaiting":
        record = records[f"b.{name}.time_it",]
        assert (record.status, record.method) == ("ok", "cupti")
