"""A change that leaves nothing to measure, and changes that only look like one."""

import pytest

SUITE = """
import os, toy

def track_cost():
    open(os.environ["ASV_CONF_DIR"] + "/notes/ran", "w").close()
    return toy.COST
"""


def test_docs_alone_pass_unmeasured_in_the_same_json_unless_asked_always(start):
    project = start(SUITE, "COST = 1")
    project.commit("Docs", {"README.md": "More"})
    report = project.gate("HEAD~1", "HEAD")
    assert "identical but for prose and pictures, so nothing was measured" in report["summary"]
    assert (report["rounds"], report["cases"], report["findings"]) == (0, [], [])
    assert not (project.root / "notes" / "ran").exists()

    measured = project.gate("HEAD~1", "HEAD", "--always")
    assert [case["verdict"] for case in measured["cases"]] == ["same"]
    assert {k: type(v) for k, v in report.items()} == {k: type(v) for k, v in measured.items()}
    assert report["system"].keys() == measured["system"].keys()


@pytest.mark.parametrize(
    ("name", "is_measured"),
    [
        ("docs/guide.rst", False),
        ("assets/Logo.PNG", False),
        ("docs/conf.py", True),
        ("tests/test_toy.py", True),
        ("version.txt", True),
        ("src/toy/README.md", True),
        ("benchmarks/input.png", True),
    ],
)
@pytest.mark.parametrize("head", [["HEAD"], []], ids=["committed", "working tree"])
def test_only_prose_and_pictures_outside_the_packages_are_identical(start, name, is_measured, head):
    project = start(SUITE, "COST = 1")
    project.git("tag", "base")
    project.commit("Edit", {name: "new"}) if head else project.write({name: "new"})
    assert bool(project.gate("base", *head)["rounds"]) == is_measured
