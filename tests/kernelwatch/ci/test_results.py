import shutil
import sys
import zipfile
from types import SimpleNamespace

import pytest

from kernelwatch.store.evidence import Evidence
from tests.kernelwatch.ci.results_in_process import fetched, results
from tests.kernelwatch.warm import FakeScratch

pytestmark = pytest.mark.xdist_group("results")

SUITE = """
import os

def track_it(case):
    return float(os.environ["VALUE"])

track_it.params = ["a", "b"]
"""
A, B, NEW = (("s.track_it", repr(case)) for case in ("a", "b", "new"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folders that `asv run` leaves for one commit. A later run measures a higher value."""
    project = FakeScratch(tmp_path_factory.mktemp("runs"), preload=[], machine="box", rounds=1)
    project.hide_torch()
    commit = project.commit("Suite", {"benchmarks/s.py": SUITE})

    def run(value, *arguments, after=None):
        if after:
            shutil.copytree(after, project.results_dir)
        project.asv("run", *arguments, VALUE=str(value))
        return project.results_dir.rename(project.root / "notes" / str(value))

    runs = SimpleNamespace(commit=commit, whole=run(1, "--record-samples"))
    runs.a_again = run(2, "--bench", "'a'", after=runs.whole)
    runs.b_again = run(3, "--bench", "'b'", after=runs.whole)
    runs.quick = run(4, "--quick")
    runs.finished = run(5, after=runs.quick)
    other_suite = SUITE.replace('"a", "b"', '"new"') + "def track_more():\n    return 0\n"
    project.write({"benchmarks/s.py": other_suite})
    runs.other_suite = run(6, "--record-samples")
    return runs


@pytest.fixture
def origin(origin):
    origin.push(10)
    return origin


def holding(folder, checkout):
    shutil.rmtree(checkout.results_dir, ignore_errors=True)
    shutil.copytree(folder, checkout.results_dir)
    return checkout


def install_hook(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_results_make_the_round_trip_without_touching_the_checkout(origin, runs):
    checkout = origin.checkout(depth=1)
    assert "no branch results yet" in results(checkout, "fetch")
    holding(runs.whole, checkout)
    checkout.write({"results/box/.1234.tmp": "draft", "staged.txt": "work in progress"})
    checkout.git("add", "staged.txt")
    results(checkout, "store")

    assert checkout.git("status", "--short") == "A  staged.txt"
    assert checkout.git("rev-parse", "HEAD") == origin.git("rev-parse", "main")
    stem = f"box/{runs.commit[:8]}-kernelwatch-py3.{sys.version_info.minor}"
    names = {"benchmarks.json", "box/machine.json", f"{stem}.json", f"{stem}.evidence.jsonl"}
    names |= {f"box/shared/{part.name}" for part in checkout.results_dir.glob("box/shared/*")}
    assert origin.stored() == names
    copy = fetched(origin).results_dir
    assert all((copy / n).read_bytes() == (checkout.results_dir / n).read_bytes() for n in names)
    assert "Stored 0 files" in results(checkout, "store")
    assert origin.git("rev-list", "--count", "results") == "1"


def test_a_store_that_loses_a_race_merges_its_benchmarks_and_cases_with_the_winners(origin, runs):
    winner, loser = (holding(each, origin.checkout()) for each in (runs.other_suite, runs.whole))
    # The winner stores after the loser has fetched and before its push arrives.
    store = f'cd "{winner.root}" && env -u GIT_DIR "{sys.executable}" -m kernelwatch results store'
    install_hook(loser.root / ".git/hooks/pre-push", f'rm "$0"; {store}')
    results(loser, "store")

    both = fetched(origin)
    assert both.values(runs.commit) == {A: 1, B: 1, NEW: 6, ("s.track_more",): 0}
    assert set(both.evidence(runs.commit)) == {A, B, NEW, ("s.track_more",)}
    assert "s.track_more" in both.benchmarks()
    assert both.benchmarks()["s.track_it"]["params"] == [["'a'", "'b'", "'new'"]]
    assert origin.git("rev-list", "--count", "results") == "2"


def test_the_later_measurement_wins_in_either_order_but_never_a_quick_one(origin, runs):
    early = origin.checkout()
    for folder in (runs.a_again, runs.quick, runs.whole):
        results(holding(folder, early), "store")
    results(early, "fetch")

    for checkout in (early, fetched(origin)):
        assert checkout.values(runs.commit) == {A: 2, B: 1}
        (evidence,) = checkout.results_dir.glob("box/*.evidence.jsonl")
        assert len(Evidence(evidence.read_bytes(), evidence, pytest.fail).records) == 2 + 1 + 2
        assert not list(checkout.results_dir.glob("box/*.unfinished"))


def test_an_archive_carries_only_news_and_closes_an_unfinished_result(origin, runs):
    runner = holding(runs.quick, origin.checkout())
    results(runner, "store")
    assert any(path.endswith(".unfinished") for path in origin.stored())

    archive = runner.root / "notes/new.zip"
    results(holding(runs.finished, runner), "pack", str(archive))
    with zipfile.ZipFile(archive) as packed:
        names = [name for name in packed.namelist() if not name.startswith("box/shared/")]
        assert {name.partition("-")[0] for name in names} == {f"box/{runs.commit[:8]}"}
    results(origin.checkout(depth=1), "store", str(archive))
    assert not any(path.endswith(".unfinished") for path in origin.stored())
    assert fetched(origin).values(runs.commit) == {A: 5, B: 5}


def test_a_damaged_file_never_replaces_a_whole_one(origin, runs):
    checkout = holding(runs.whole, origin.checkout())
    results(checkout, "store")
    (path,) = checkout.results_dir.glob("box/*-*.json")
    path.write_text('{"commit_ha')

    assert f"{path.name} is damaged" in results(checkout, "store")
    assert f"{path.name} is damaged; kept as" in results(checkout, "fetch")
    assert checkout.values(runs.commit) == {A: 1, B: 1}
    assert [each.read_text() for each in path.parent.glob("*.damaged-*")] == ['{"commit_ha']


def test_an_archive_can_store_nothing_but_results(origin, tmp_path):
    others = ["../up.json", "/root.json", ".github/workflows/x.json", "box/.git/x.json", "run.sh"]
    with zipfile.ZipFile(tmp_path / "results.zip", "w") as archive:
        for name in [*others, "box/machine.json"]:
            archive.writestr(name, '{"machine": "box"}')
    output = results(origin.checkout(), "store", str(tmp_path / "results.zip"))
    assert origin.stored() == {"box/machine.json"}
    assert all(f"{name!r} in" in output for name in others)


def test_a_refused_push_fails_with_the_reason(origin):
    install_hook(origin.path / "hooks/pre-receive", "echo the branch is protected; exit 1")
    origin.author.write({"results/box/machine.json": '{"machine": "box"}'})
    assert "the branch is protected" in results(origin.author, "store", expect=2)


def test_an_unreachable_origin_is_not_an_empty_branch(origin, tmp_path):
    origin.author.git("remote", "set-url", "origin", str(tmp_path / "gone.git"))
    assert "git ls-remote failed" in results(origin.author, "fetch", expect=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["store"], "holds no results"),
        (["store", "asv.conf.json"], "cannot read the archive"),
        (["store", "--branch=main"], "holds the project"),
        (["fetch", "--branch=feature"], "holds the project"),
        (["fetch", "--branch=a..b"], "not a valid branch name"),
    ],
)
def test_mistakes_get_a_message(origin, arguments, message):
    origin.git("branch", "feature", "main")
    assert message in results(origin.author, *arguments, expect=2)


@pytest.mark.parametrize("order", [1, -1])
def test_reruns_of_different_cases_in_two_clones_both_stay(origin, runs, order):
    results(holding(runs.whole, origin.author), "store")
    clones = [holding(each, origin.checkout()) for each in (runs.a_again, runs.b_again)]
    for clone in clones[::order]:
        results(clone, "store")
    for clone in (*clones, origin.checkout()):
        results(clone, "fetch")
        assert clone.values(runs.commit) == {A: 2, B: 3}
