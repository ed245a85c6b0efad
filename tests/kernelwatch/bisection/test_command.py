"""The real command, on the pretend GPU and on a CPU."""

import json
import os

import pytest

from kernelwatch.store.rechecks import read_rechecks
from tests.kernelwatch.signed_project import FIRST, SECOND, THIRD, SignedProject
from tests.kernelwatch.warm import FakeScratch

SLOW = ("flip", "conflicted", 1.04e-5)


def bisect(project, *arguments, **options):
    report = project.root / "notes/bisect.json"
    output = project.run("kernelwatch", "bisect", *arguments, f"--json={report}", **options)
    return {**json.loads(report.read_text()), "output": output}


def rechecks(project):
    folders = project.results_dir.glob("*/")
    return [(r.before, r.after, r.verdict) for each in folders for r in read_rechecks(each)]


@pytest.fixture
def project(tmp_path):
    return SignedProject(tmp_path / "project", quarantine=[SECOND])


def test_signatures_spare_the_gate_and_the_working_tree_stays_as_it_is(project):
    good = project.git("rev-parse", "HEAD")
    commits = [project.change(f"Edit {n}", {"second": SLOW} if n > 4 else {}) for n in range(8)]
    project.write({"src/toy/__init__.py": "uncommitted", "untracked": ""})
    status = project.git("status", "--porcelain", "--branch")

    report = bisect(project, good, "HEAD", "--bench", SECOND)
    assert report["output"].endswith(f"\n{commits[5]}\n") and report["culprit"] == commits[5]
    (case,) = report["findings"][0]["cases"]
    assert case["ratio"] == pytest.approx(1.036, abs=0.002)
    assert case["causes"][0].startswith("machine code of flip changed")
    # Four rounds a side at the ends and at the culprit, one process for each of three halvings, and
    # one for the commit between the culprit and BAD.
    assert project.processes() == {SECOND: 8 + 3 + 8 + 1}
    assert rechecks(project) == [(commits[4], commits[5], "slower")]
    assert project.git("status", "--porcelain", "--branch") == status
    assert (project.root / "src/toy/__init__.py").read_text() == "uncommitted"


def test_the_same_machine_code_can_be_slower_or_wrong_and_an_interrupt_loses_nothing(project):
    good, more_work = project.git("rev-parse", "HEAD"), {"first": ("flip", "plain", 1.04e-5)}
    project.change("Harmless")
    slower = project.change("An argument", more_work)
    wrong = project.change("Wrong", more_work, wrong=("third",))
    project.change("Harmless too", more_work, wrong=("third",))
    # A worker's parent is the fork server, whose parent is the command.
    interrupt = """
    import os, pathlib, toy
    if "An argument" in pathlib.Path(toy.__file__).read_text() and os.environ.get("INTERRUPT"):
        os.kill(int(pathlib.Path(f"/proc/{os.getppid()}/stat").read_text().split()[3]), 15)
    """
    project.write({"benchmarks/interrupt.py": interrupt})
    arguments = good, "HEAD", "-b", FIRST, "-b", THIRD
    assert "goes on from here" in bisect(project, *arguments, expect=130, INTERRUPT="1")["summary"]
    assert not rechecks(project)

    report = bisect(project, *arguments)
    assert "Going on from an interrupted bisection" in report["output"]
    assert f"Comparing {report['bad'][:8]} with" not in report["output"]
    assert [each["commits"] for each in report["findings"]] == [[slower], [wrong]]
    assert [each[1:] for each in rechecks(project)] == [(slower, "slower"), (wrong, "failing")]
    assert report["culprit"] == slower and not list(project.results_dir.glob("*/.bisect*"))

    (project.root / "notes" / f"context-{os.getpid()}").touch()
    assert "in use by another process" in bisect(project, *arguments, expect=2)["summary"]


def test_commits_that_do_not_build_or_run_on_a_cpu(tmp_path):
    project = FakeScratch(tmp_path, gate_rounds=4)
    project.hide_torch()
    project.configure(build_command=["git ls-files --error-unmatch buildable"])
    suite = "import toy\ndef track_cost():\n    return toy.COST"

    def commit(cost, files=None):
        return project.commit("Change", {"src/toy/__init__.py": f"COST = {cost}", **(files or {})})

    good = commit(10, {"benchmarks/b.py": suite, "buildable": ""})
    docs = project.commit("Only the README", {"README": ""})
    unbuilt, raising = commit(10, {"buildable": None}), commit("1 / 0", {"buildable": ""})
    bad = commit(20)

    report = bisect(project, good, bad, "-b", "cost", expect=2)
    assert report["culprit"] is None and report["remaining"] == [unbuilt, raising, bad]
    assert report["output"].endswith(f"{raising} Change\n{bad} Change\n")
    assert f"{docs[:8]} is good: it installs the same files" in report["output"]
    assert bisect(project, good, docs, "-b", "cost", expect=1)["cases"][0]["verdict"] == "same"
    assert rechecks(project) == [(docs, bad, "slower"), (good, docs, "same")]
    assert (
        "does not run at GOOD" in bisect(project, unbuilt, bad, "-b", "cost", expect=2)["summary"]
    )
    assert "matches --bench" in bisect(project, good, bad, "-b", "absent", expect=2)["summary"]
