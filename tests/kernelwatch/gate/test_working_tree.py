"""`kernelwatch gate BASE` judges what is on disk."""

import shutil

import pytest

SUITE = "import toy\ndef track_cost():\n    return toy.COST"


@pytest.fixture
def project(start):
    return start(SUITE, "COST = 1")


def test_staged_unstaged_and_untracked_edits_count_and_git_is_left_alone(project):
    project.write({"src/toy/__init__.py": "COST = 7"})
    project.git("stash", "--quiet")
    project.write({"src/toy/__init__.py": "from toy.staged import COST", "src/toy/staged.py": ""})
    project.git("add", "src/toy/staged.py")
    project.write({"src/toy/staged.py": "from toy.new import COST", "src/toy/new.py": "COST = 3"})

    def state():
        return {p: p.read_bytes() for p in (project.root / ".git").rglob("*") if p.is_file()}

    before = state()
    report = project.gate("main", expect=1)
    assert (report["head"], report["cases"][0]["after"]) == (None, 3)
    assert "-> the working tree" in report["output"] and "left out" not in report["output"]
    assert state() == before and not project.results_dir.exists()


def test_a_gate_on_head_says_in_its_verdict_that_edits_were_left_out(project):
    assert "left out" not in project.gate("main", "HEAD")["summary"]
    project.write({"src/toy/__init__.py": "COST = 3"})
    summary = project.gate("main", "HEAD")["summary"]
    assert summary.startswith("Passed") and "left out: `kernelwatch gate main`" in summary


def test_a_build_runs_in_a_copy(project):
    project.configure(build_command=["python build.py"])
    build = "open('src/toy/__init__.py', 'w').write('COST = {}')"
    project.commit("Build", {"build.py": build.format(2)})
    project.write({"build.py": build.format(6)})
    (case,) = project.gate("HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (2, 6)
    assert project.git("status", "--porcelain") == "M build.py"


def test_deleted_files_count(project):
    project.commit("More", {"benchmarks/c.py": SUITE})
    project.write({"benchmarks/c.py": None})
    assert "c.track_cost: missing" in project.gate("HEAD", expect=1)["output"]


def test_asv_warns_when_it_times_an_installed_copy_instead(project):
    shutil.copytree(project.root / "src/toy", project.root / "notes/toy")
    assert "Timing the installed copy of toy" in project.asv("run", "--python=same")
