"""`kernelwatch record` on real programs."""

import re

import pytest

from kernelwatch.errors import UsageError
from kernelwatch.model.recording import Cost, RecordedCase
from kernelwatch.record.source import earlier_methods, file_of
from tests.kernelwatch.warm import FakeScratch

PACKAGE = """
import os, time
import torch

def norm(x, weight):
    time.sleep(0.002)
    return x * weight

def fussy(x):
    time.sleep(0.01)
    assert "ONLY_IN_THE_RUN" in os.environ, "not set up"
"""
TESTS = """
import pytest, torch, toy

@pytest.mark.parametrize("rows", [4, 4, 8])
def test_norm(rows):
    toy.norm(torch.randn(rows, 16), torch.ones(16, requires_grad=True)).sum().backward()
"""
RECORD = "kernelwatch", "record", "--output", "benchmarks/recorded.py"


@pytest.fixture
def project(tmp_path):
    project = FakeScratch(tmp_path / "project", gate_rounds=3, thresholds={".*": 50})
    project.environ |= {"PYTHONPATH": str(project.root / "src")}
    project.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.commit("Base", {"src/toy/__init__.py": PACKAGE, "test_toy.py": TESTS})
    return project


def test_a_run_of_pytest_becomes_a_file_to_gate_on(project):
    # A project that has only scripts has no such folder yet.
    project.git("rm", "-rq", "benchmarks")
    output = project.run(*RECORD, "--", "-u", "-m", "pytest", "-q", "test_toy.py")
    assert "3 passed" in output
    text = (project.root / "benchmarks/recorded.py").read_text()
    found = re.findall(r"class (\w+)_\w+:.*?recorded_calls = (\d+)", text, re.S)
    assert found == [("Norm_4x16_fp32_backward", "2"), ("Norm_8x16_fp32_backward", "1")]
    project.run("ruff", "check", "--isolated", "benchmarks")
    project.run("ruff", "format", "--isolated", "--check", "benchmarks")

    project.commit("Record")
    project.write({"src/toy/__init__.py": PACKAGE.replace("x * weight", "x + weight")})
    report = project.gate("HEAD", expect=1)
    assert [case["verdict"] for case in report["cases"]] == ["differs"] * 2
    assert "kernel time is not known, since recorded.Norm_4x16" in report["output"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "-c", "exit(3)"], "the program ended with code 3"),
        (["--", "-c", "import toy_less"], "the program ended with code 1"),
        (["--", "-c", "pass"], "the program gave no tensor to a function of toy"),
        (["--function", "nrom", "--", "-c", "pass"], "no outermost call of nrom"),
        (["--output", "a-b.py", "--", "-c", "pass"], "--output must be a Python module"),
        (["--output", "test_toy.py", "--", "-c", "pass"], "was edited or is your own"),
    ],
)
def test_nothing_is_written_after_a_fault(project, arguments, message):
    assert message in project.run(*RECORD, *arguments, expect=2)
    assert project.git("status", "--porcelain") == ""


@pytest.mark.slow
def test_child_processes_count_and_one_that_is_lost_is_not_passed_over(project):
    call = "import os, toy, torch; toy.norm(torch.ones(2), 2.0)"
    parent = f"{call}; import subprocess, sys; subprocess.run([sys.executable, '-c', {call!r}])"
    project.run(*RECORD, "--", "-c", parent)
    assert "recorded_calls = 2" in (project.root / "benchmarks/recorded.py").read_text()
    assert "calls were lost" in project.run(*RECORD, "--", "-c", f"{call}; os._exit(0)", expect=2)


@pytest.mark.slow
def test_a_case_whose_replay_fails_is_named_and_others_take_its_place(project):
    program = """
import os, toy, torch
os.environ["ONLY_IN_THE_RUN"] = "1"
for x in torch.utils.data.DataLoader(torch.ones(8), num_workers=1):
    toy.fussy(x), toy.norm(x, 2.0)
"""
    output = project.run(*RECORD, "--", "-c", program)
    assert re.search(r"Left out Fussy_1_fp32_\w+, .*replay failed: AssertionError: not set", output)
    assert "not set up (in fussy, __init__.py:" in output
    text = (project.root / "benchmarks/recorded.py").read_text()
    assert re.findall(r"class ([A-Za-z]+)", text) == ["Norm"]


def case(name, scale, calls):
    return RecordedCase(name, "toy.f", [f"self.x = {scale}"], ["return self.x"], [Cost()] * calls)


def test_recording_again_changes_only_the_counts_of_the_cases_that_remain(tmp_path):
    path = tmp_path / "recorded.py"
    path.write_text(file_of([case("Gone", 1, 1), case("Stays", 2, 3)], earlier_methods(path)))
    path.write_text(file_of([case("Stays", 4, 5), case("New", 8, 1)], earlier_methods(path)))
    assert path.read_text() == file_of([case("New", 8, 1), case("Stays", 2, 5)], {})


@pytest.mark.parametrize("edit", [("= 3", "= 4"), ("import torch", "import torch  # Mine.")])
def test_any_edit_protects_the_file(tmp_path, edit):
    (path := tmp_path / "recorded.py").write_text(file_of([case("A", 2, 3)], {}).replace(*edit))
    with pytest.raises(UsageError, match="was edited"):
        earlier_methods(path)
