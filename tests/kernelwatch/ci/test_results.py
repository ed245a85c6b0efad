import sys
import zipfile

import pytest

from kernelwatch.store.evidence import Evidence
from tests.kernelwatch.ci.origin import BENCHMARKS
from tests.kernelwatch.ci.results_in_process import fetched, results

OURS, THEIRS = ("cost.Cost.track_cost", "'ours'"), ("cost.Cost.track_cost", "'theirs'")


def install_hook(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_results_make_the_round_trip_without_touching_the_checkout(origin):
    (commit,) = origin.push(10)
    checkout = origin.checkout(depth=1)
    assert "no branch results yet" in results(checkout, "fetch")
    checkout.asv("run")
    checkout.write({"results/box/.1234.tmp": "draft", "staged.txt": "work in progress"})
    checkout.git("add", "staged.txt")
    results(checkout, "store")

    assert checkout.git("status", "--short") == "A  staged.txt"
    assert checkout.git("rev-parse", "HEAD") == commit
    stem = f"box/{commit[:8]}-kernelwatch-py3.{sys.version_info.minor}"
    names = {"benchmarks.json", "box/machine.json", f"{stem}.json", f"{stem}.evidence.jsonl"}
    names |= {f"box/shared/{part.name}" for part in checkout.results_dir.glob("box/shared/*")}
    assert origin.stored() == names
    copy = fetched(origin).results_dir
    assert all((copy / n).read_bytes() == (checkout.results_dir / n).read_bytes() for n in names)
    assert "Stored 0 files" in results(checkout, "store")
    assert origin.git("rev-list", "--count", "results") == "1"


def test_a_store_that_loses_a_race_merges_with_the_winner(origin):
    (commit,) = origin.push(10)
    winner, loser = origin.checkout(), origin.checkout()
    winner.write({"benchmarks/more.py": "def track_more():\n    return 3\n"})
    winner.asv("run", "--bench=ours|more")
    loser.asv("run", "--bench=theirs")
    # The winner stores after the loser has fetched and before its push arrives.
    store = f'cd "{winner.root}" && env -u GIT_DIR "{sys.executable}" -m kernelwatch results store'
    install_hook(loser.root / ".git/hooks/pre-push", f'rm "$0"; {store}')
    results(loser, "store")

    both = fetched(origin)
    assert both.values(commit) == {OURS: 10, THEIRS: 7, ("more.track_more",): 3}
    assert set(both.evidence(commit)) == {OURS, THEIRS, ("more.track_more",)}
    assert "more.track_more" in both.benchmarks()
    assert origin.git("rev-list", "--count", "results") == "2"


def test_the_later_measurement_wins_in_either_order_but_never_a_quick_one(origin):
    (commit,) = origin.push(10)
    early, late, quick = (origin.checkout() for _ in range(3))
    early.asv("run")
    late.asv("run", "--bench=ours", NOISE="2")
    quick.asv("run", "--quick", NOISE="3")
    for checkout in (late, quick, early):
        results(checkout, "store")
    results(early, "fetch")

    for checkout in (early, fetched(origin)):
        assert checkout.values(commit) == {OURS: 20, THEIRS: 7, ("cost.track_other",): 1}
        (evidence,) = checkout.results_dir.glob("box/*.evidence.jsonl")
        assert len(Evidence(evidence.read_bytes(), evidence, pytest.fail).records) == 3 + 1 + 3
        assert not list(checkout.results_dir.glob("box/*.unfinished"))


def test_an_archive_carries_only_news_and_closes_an_unfinished_result(origin):
    first, second = origin.push(10, 20)
    runner = origin.checkout()
    runner.asv("run", f"{first}^!")
    runner.asv("run", f"{second}^!", "--quick")
    results(runner, "store")
    assert any(path.endswith(".unfinished") for path in origin.stored())

    runner.asv("run", f"{second}^!", NOISE="2")
    archive = runner.root / "notes/new.zip"
    results(runner, "pack", str(archive))
    with zipfile.ZipFile(archive) as packed:
        names = [name for name in packed.namelist() if not name.startswith("box/shared/")]
        assert {name.partition("-")[0] for name in names} == {f"box/{second[:8]}"}
    results(origin.checkout(depth=1), "store", str(archive))
    assert not any(path.endswith(".unfinished") for path in origin.stored())
    assert fetched(origin).values(second)[OURS] == 40


def test_new_parameter_values_join_the_stored_ones(origin):
    (commit,) = origin.push(10)
    one, other = origin.checkout(), origin.checkout()
    other.write({"benchmarks/cost.py": BENCHMARKS.replace('"ours", "theirs"', '"new"')})
    for checkout in (one, other):
        checkout.asv("run", "--record-samples")
        results(checkout, "store")
    both = fetched(origin)
    assert both.benchmarks()[OURS[0]]["params"] == [["'ours'", "'theirs'", "'new'"]]
    assert both.values(commit) == {**one.values(commit), (OURS[0], "'new'"): 10}


def test_a_damaged_file_never_replaces_a_whole_one(origin):
    (commit,) = origin.push(10)
    checkout = origin.checkout()
    checkout.asv("run")
    results(checkout, "store")
    (path,) = checkout.results_dir.glob("box/*-*.json")
    path.write_text('{"commit_ha')

    assert f"{path.name} is damaged" in results(checkout, "store")
    assert f"{path.name} is damaged; kept as" in results(checkout, "fetch")
    assert checkout.values(commit)[OURS] == 10
    assert [each.read_text() for each in path.parent.glob("*.damaged-*")] == ['{"commit_ha']


def test_an_archive_can_store_nothing_but_results(origin, tmp_path):
    origin.push(10)
    others = ["../up.json", "/root.json", ".github/workflows/x.json", "box/.git/x.json", "run.sh"]
    with zipfile.ZipFile(tmp_path / "results.zip", "w") as archive:
        for name in [*others, "box/machine.json"]:
            archive.writestr(name, '{"machine": "box"}')
    output = results(origin.checkout(), "store", str(tmp_path / "results.zip"))
    assert origin.stored() == {"box/machine.json"}
    assert all(f"{name!r} in" in output for name in others)


def test_a_refused_push_fails_with_the_reason(origin):
    origin.push(10)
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
    origin.push(10)
    origin.git("branch", "feature", "main")
    assert message in results(origin.author, *arguments, expect=2)


@pytest.mark.parametrize("order", ["AB", "BA"])
def test_reruns_of_different_cases_in_two_clones_both_stay(origin, order):
    (commit,) = origin.push(10)
    clones = {"A": origin.checkout(), "B": origin.checkout()}
    suite = "import os\ndef track_it(case):\n    return float(os.environ['NOW'])\n"
    for clone in clones.values():
        clone.write({"benchmarks/two.py": suite + "track_it.params = [0, 1]"})
    clones["A"].asv("run", NOW="1")
    results(clones["A"], "store")
    results(clones["B"], "fetch")
    clones["A"].asv("run", "--bench", r"track_it\(0", NOW="2")
    clones["B"].asv("run", "--bench", r"track_it\(1", NOW="3")
    for name in order:
        results(clones[name], "store")
    for clone in (*clones.values(), origin.checkout()):
        results(clone, "fetch")
        assert [clone.values(commit)["two.track_it", case] for case in "01"] == [2, 3]
