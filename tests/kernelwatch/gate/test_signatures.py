"""Where the real gate spends its processes once it knows the machine code."""

import os
import shlex

import pytest

from tests.kernelwatch.signed_project import FIRST, SECOND, SUITE, THIRD, SignedProject


@pytest.fixture
def project(tmp_path):
    return SignedProject(tmp_path / "project")


def test_a_comment_costs_one_process_a_side_and_every_case_is_still_timed(project):
    project.change("A comment")
    report = project.gate("HEAD~1", "HEAD", "--verbose")
    assert project.processes() == {FIRST: 2, SECOND: 2, THIRD: 2}
    assert report["rounds"] == 1 and {case["verdict"] for case in report["cases"]} == {"same"}
    before, after = next(c["evidence"] for c in report["cases"] if c["evidence"]).values()
    assert before["signature"] == after["signature"] and before["values"] != after["values"]
    assert len(before["values"]["host_pace"]) == len(after["values"]["host_pace"]) == 1
    assert "one process each" in report["output"] and "inf" not in report["output"]


def test_an_obvious_slowdown_is_confirmed_early_and_explained(project):
    project.change("Drop the padding", {"second": ("flip", "conflicted", 1.3e-5)})
    report = project.gate("HEAD~1", "HEAD", "--markdown", "notes/comment.md", expect=1)
    assert project.processes() == {FIRST: 2, SECOND: 8, THIRD: 2}
    (finding,) = report["findings"]
    assert finding["causes"][0].startswith("machine code of flip changed")
    assert finding["causes"][1] == "grew most in launch 2 of 2, flip: 10μs -> 13μs"
    assert f"\n    {finding['explain']}\n" in report["output"]
    assert finding["explain"] in (project.root / "notes" / "comment.md").read_text()
    explained = project.run(*shlex.split(finding["explain"]))
    assert "32-way bank conflict" in explained and "value = tile[" in explained


def test_the_same_code_does_not_excuse_device_time_host_time_or_a_wrong_output(project):
    project.change("Data", {"first": ("flip", "plain", 1.02e-5)}, {"second": 1.2e-5}, ("third",))
    findings = project.gate("HEAD~1", "HEAD", expect=1)["findings"]
    assert [each["verdict"] for each in findings] == ["failing", "slower"]
    assert len(findings[1]["cases"]) == 2
    assert findings[1]["causes"][0] == "no kernel's machine code or launch changed"


def test_without_a_signature_every_case_gets_its_three_rounds(project):
    project.change("A comment")
    report = project.gate("HEAD~1", "HEAD", PRETEND_TRACING_CRASHES="1")
    assert project.processes() == {FIRST: 6, SECOND: 6, THIRD: 6}
    (note,) = report["notes"]
    assert note.startswith("The machine code of 3 cases is unknown") and "exit code 3" in note


def test_both_sides_ranks_start_together_and_do_not_count_as_other_users_of_the_gpu(project):
    project.commit("Ranks", {"benchmarks/b.py": SUITE + "    world_size = 1\n"})
    project.change("A comment")
    assert project.gate("HEAD~1", "HEAD")["rounds"] == 1
    lines = (project.root / "notes" / "processes").read_text().splitlines()
    assert [line.split()[0] for line in lines[:8]] == ["rehearsed"] * 2 + ["timed"] * 6

    (project.root / "notes" / f"context-{os.getpid()}").touch()
    assert "in use by another process" in project.gate("HEAD~1", "HEAD", expect=2)["summary"]
