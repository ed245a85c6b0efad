"""The gate refuses a shared GPU, so `make test` runs this file alone, after the other tests."""

import subprocess
import sys

import pytest

from tests.scratch import Scratch

pytestmark = pytest.mark.gpu

SUITE = """
import time, torch, toy

class Negate:
    def setup(self):
        time.sleep(toy.PAUSE)
        self.x = torch.ones(2**23, device="cuda")

    def time_it(self):
        return -self.x
"""
# In a process of its own: a CUDA context in pytest's would keep the GPU busy for every later test.
HOLD_GPU = "import sys, torch; torch.ones(1, device='cuda'); print(flush=True); sys.stdin.read()"


@pytest.fixture
def project(tmp_path):
    project = Scratch(tmp_path, gpu=True, thresholds={"": 50}, gate_rounds=3)
    project.commit("Slow setup", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": "PAUSE = 0.3"})
    project.commit("Quick setup", {"src/toy/__init__.py": "PAUSE = 0"})
    return project


def test_both_commits_rotate_over_as_many_instances(project):
    (evidence,) = (c["evidence"] for c in project.gate("HEAD~1", "HEAD")["cases"] if c["evidence"])
    assert evidence["before"]["calls"] == evidence["after"]["calls"]
    for values in (side["values"] for side in evidence.values()):
        assert len(values["host_pace"]) == len(values["host_time"])
        assert all(1e-6 < each < 1e-4 for each in values["host_pace"])


def test_a_busy_gpu_is_no_verdict(project):
    command = [sys.executable, "-c", HOLD_GPU]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "the other process did not get the GPU"
        assert "the GPU is in use by" in project.gate("HEAD~1", "HEAD", expect=2)["summary"]
