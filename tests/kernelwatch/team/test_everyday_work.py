"""Branches, edits and mishaps, one at a time."""

import json

import pytest
from asv.results import iter_results

from kernelwatch.report.timelines import read_timelines
from kernelwatch.store.locations import Locations
from tests.kernelwatch.team.clones import CONFIG, NAME, Team
from tests.scratch import table_rows

SLOW, SLOWER, EDIT = {"src/toy/slow": "1"}, {"src/toy/slower": "2"}, {"benchmarks/edit": "3"}


@pytest.fixture
def team(tmp_path):
    with Team(tmp_path, size=2) as team:
        team.clones[0].run("asv", "run")
        yield team


@pytest.fixture
def clone(team):
    return team.clones[0]


def pushed(clone, *changes, measured=True):
    commits = [clone.commit(files).hash for files in changes]
    clone.git("push", "--quiet", "--force", "origin", "main")
    if measured:
        clone.run("asv", "run")
    return commits


def regressions(clone, only_pushed=True):
    """Maps each culprit to its state and its ratio."""
    project = Locations.of(CONFIG, clone.root)
    (timeline,) = read_timelines(project, lambda _: None, only_pushed=only_pushed)
    found = [(c.commit, (c.state, c.step.ratio)) for c in timeline.changes if c.state]
    assert len(found) == len(dict(found))
    return dict(found)


def test_a_run_on_a_branch_that_edits_the_benchmark_leaves_mains_result(clone):
    (slow,) = pushed(clone, SLOW)
    clone.git("checkout", "--quiet", "-b", "topic")
    clone.commit({"benchmarks/blind": ""})
    clone.run("asv", "run")
    assert regressions(clone) == regressions(clone, only_pushed=False) == {slow: ("open", 2)}
    versions = {
        r.commit_hash: r.benchmark_version[NAME] for r in iter_results(clone.root / "results")
    }
    assert versions[slow] == "blind"
    for ends, cells in (("main", "HEAD"), ["", "1.000"]), (("main^", "main"), ["+", "2.000"]):
        assert table_rows(clone.run("asv", "compare", *ends))[NAME][::3] == cells
    clone.run("kernelwatch", "export", f"--commit={slow}", "--output=all.csv")
    rows = (clone.root / "all.csv").read_text().splitlines()[1:]
    assert {row.rpartition(",")[2] for row in rows} == {"first", "blind"}


def test_a_regression_that_two_versions_show_is_listed_and_decided_once(clone):
    (slow,) = pushed(clone, SLOW)
    pushed(clone, EDIT, measured=False)
    clone.run("asv", "run", "ALL")
    assert regressions(clone) == {slow: ("open", 2)}
    assert "Marked 1 regression" in clone.run("kernelwatch", "triage", slow, "noise")
    assert regressions(clone) == {slow: ("noise", 2)}
    pushed(clone, {"benchmarks/edit2": ""}, measured=False)
    clone.run("asv", "run", "ALL")
    assert regressions(clone) == {slow: ("open", 2)}


def test_results_of_commits_that_were_never_pushed_close_nothing(team):
    author, runner = team.clones
    (slow,) = pushed(author, SLOW)
    author.commit({"src/toy/slow": None})
    author.run("asv", "run")
    author.run("kernelwatch", "results", "store")
    runner.git("pull", "--quiet")
    runner.run("kernelwatch", "results", "fetch")
    assert regressions(runner, only_pushed=False) == regressions(author) == {slow: ("open", 2)}
    assert regressions(author, only_pushed=False) == {slow: ("fixed", 2)}


def test_a_result_stands_in_for_a_reworded_commit_but_not_for_an_amended_one(team):
    author, runner = team.clones
    (slow,) = pushed(author, SLOW)
    author.run("kernelwatch", "results", "store")
    runner.run("kernelwatch", "results", "fetch")
    for edit, expected in ({}, {slow: ("open", 2)}), ({"src/toy/slow": None}, {}):
        for name in edit:
            author.git("rm", "--quiet", name)
        author.git("commit", "--quiet", "--amend", "--allow-empty", "--message=Other words")
        pushed(author, measured=False)
        runner.git("fetch", "--quiet", "origin", "main")
        assert runner.git("cat-file", "-t", slow, check=False) is None
        assert regressions(runner) == expected


def test_a_history_whose_every_commit_was_reworded_stays_on_its_branch(clone):
    (slow,) = pushed(clone, SLOW)
    clone.git("rebase", "--quiet", "--root", "--signoff")
    pushed(clone, measured=False)
    assert regressions(clone) == {slow: ("open", 2)}
    assert "2 commits of main" in clone.run("kernelwatch", "changes")


def test_an_accepted_commit_stays_accepted_when_it_is_reworded_and_rebased(clone):
    (slow,) = pushed(clone, SLOW)
    clone.run("kernelwatch", "triage", slow, "accept")
    clone.git("reset", "--quiet", "--hard", "HEAD^")
    (other,) = pushed(clone, SLOWER)
    clone.git("cherry-pick", slow)
    clone.git("commit", "--quiet", "--amend", "--message=Other words")
    pushed(clone)
    tip = clone.git("rev-parse", "HEAD")
    assert regressions(clone) == {other: ("open", 2), tip: ("accepted", 2)}


def test_a_bisection_speaks_for_its_own_version_and_for_all_its_culprits(clone):
    first, second = pushed(clone, SLOW, SLOWER)
    (clone.root / "benchmarks/blind").touch()
    clone.run("kernelwatch", "bisect", f"{first}^", second, "--bench", NAME, expect=[1])
    assert regressions(clone) == {second: ("open", 4)}
    (clone.root / "benchmarks/blind").unlink()
    clone.run("kernelwatch", "bisect", f"{first}^", second, "--bench", NAME)
    assert regressions(clone) == {first: ("open", 2), second: ("open", 2)}
    assert clone.run("kernelwatch", "alert", "--dry-run").endswith("2 issues would change\n")
    pushed(clone, {"src/toy/slower": None})
    assert regressions(clone) == {first: ("open", 2), second: ("fixed", 2)}


@pytest.mark.parametrize("command", [("kernelwatch", "catch-up"), ("asv", "run", "NEW")])
def test_a_slowdown_does_not_hide_behind_a_later_edit_of_its_benchmark(clone, command):
    slow, _ = pushed(clone, SLOW, EDIT, measured=False)
    clone.run(*command)
    assert regressions(clone) == {slow: ("open", 2)}
    clone.run("kernelwatch", "catch-up")
    assert not clone.team.samples


def test_a_step_between_two_results_that_catch_up_cut_to_one_process_is_found(clone):
    pushed(clone, {"src/toy/plain": ""})
    (first,) = pushed(clone, SLOW)
    _, second, _ = pushed(clone, {"src/toy/a": ""}, SLOWER, {"src/toy/b": ""}, measured=False)
    clone.run("kernelwatch", "catch-up")
    assert len(clone.team.samples) == 1 + 1 + 2
    assert regressions(clone) == {first: ("open", 2), second: ("open", 2)}


def test_catch_up_measures_a_commit_that_only_a_branchs_benchmark_has_measured(clone):
    (slow,) = pushed(clone, SLOW, measured=False)
    (clone.root / "benchmarks/blind").touch()
    clone.run("asv", "run")
    (clone.root / "benchmarks/blind").unlink()
    clone.run("kernelwatch", "catch-up")
    assert regressions(clone) == {slow: ("open", 2)}


@pytest.mark.parametrize("command", [("kernelwatch", "catch-up"), ("asv", "run")])
def test_a_full_disk_is_not_stored_as_the_commits_failure(clone, command):
    (slow,), before = pushed(clone, SLOW, measured=False), clone.values()
    clone.team.mishap = lambda: "OSError: [Errno 28] No space left on device"
    assert "No space left on device" in clone.run(*command, expect=[1, 2])
    assert clone.values() == before
    assert not list(clone.root.glob(f"results/box/{slow[:8]}*.json*"))
    clone.team.mishap = None
    clone.run("kernelwatch", "catch-up")
    assert regressions(clone) == {slow: ("open", 2)}


@pytest.mark.parametrize("command", [("kernelwatch", "catch-up"), ("asv", "run", "HEAD^^!")])
def test_a_build_that_finds_the_disk_full_is_not_stored_either(clone, command):
    build = "sh -c 'test ! -e src/toy/slow || echo built | tee /dev/full'"
    config = {"asv.conf.json": json.dumps({**CONFIG, "build_command": [build]})}
    slow, _ = pushed(clone, SLOW, {**config, "src/toy/slow": None}, measured=False)
    assert "The machine is at fault" in clone.run(*command, expect=[1, 2])
    assert not list(clone.root.glob(f"results/box/{slow[:8]}*.json*"))


def test_a_quick_run_leaves_a_measured_commits_file_as_it_is(clone):
    (path,) = clone.root.glob("results/box/*-*.json")
    before = path.read_bytes()
    clone.run("asv", "run", "--quick")
    assert clone.team.samples and path.read_bytes() == before
