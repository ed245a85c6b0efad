import json
import re
import time
from pathlib import Path

import pytest

from tests.kernelwatch.ci.origin import BENCHMARKS

OURS, THEIRS = ("cost.Cost.track_cost", "'ours'"), ("cost.Cost.track_cost", "'theirs'")


def catch_up(checkout, *arguments, **options):
    return checkout.run("kernelwatch", "catch-up", *arguments, **options)


def measured(output):
    """The short hashes in the summary, in the order of measurement."""
    return re.match(r"(  \w+\n)*", output.partition("\nNew results:\n")[2])[0].split()


def short(*commits):
    return [commit[:8] for commit in commits]


def test_a_shallow_checkout_catches_up_newest_first_over_several_runs(origin):
    first, second, third = origin.push(30, 20, 10)
    checkout = origin.checkout(depth=1)

    output = catch_up(checkout, "--minutes=0")
    assert measured(output) == short(third)
    assert "2 commits left for the next run" in output
    assert measured(catch_up(checkout)) == short(second, first)
    assert [checkout.values(c)[OURS] for c in (first, second, third)] == [30, 20, 10]

    files = {path: path.read_bytes() for path in checkout.results_dir.glob("box/*.json*")}
    assert "Nothing new" in catch_up(checkout)
    assert {path: path.read_bytes() for path in files} == files


def test_other_machines_results_and_commits_beyond_the_checkout_do_not_count(origin):
    first, _ = origin.push(10, 20)
    checkout = origin.checkout(first)
    checkout.asv("run", "HEAD", KERNELWATCH_MACHINE="other")
    assert measured(catch_up(checkout)) == short(first)


def test_a_failing_case_is_named_once_the_rest_is_measured(origin):
    good, bad = origin.push(10, "1 / 0")
    checkout = origin.checkout()
    output = catch_up(checkout, "--markdown=notes/summary.md", expect=1)

    assert output.endswith("Failed: cost.Cost.track_cost('ours')\n")
    summary = (checkout.root / "notes/summary.md").read_text()
    assert f"{bad[:8]} cost.Cost.track_cost('ours'): ZeroDivisionError" in summary
    assert checkout.values(bad) == {OURS: None, THEIRS: 7, ("cost.track_other",): 1}
    assert checkout.values(good)[OURS] == 10
    assert "Nothing new" in catch_up(checkout)


def test_nothing_measurable_fails_on_every_run_and_closes_no_commit(origin):
    origin.author.write({"benchmarks/cost.py": BENCHMARKS.partition("def track_other")[0]})
    first, second = origin.push(20, 10)
    checkout = origin.checkout()
    for _ in range(2):
        output = catch_up(checkout, expect=2, SKIP_OURS="it needs a GPU")
        assert f"no case of ours can be measured at {second[:8]}: it needs a GPU" in output
    assert measured(catch_up(checkout)) == short(second, first)


def test_strict_names_a_missing_gpu_and_peer_before_it_measures(origin):
    origin.push(10)
    checkout = origin.checkout(SKIP_THEIRS="rival is not installed")
    assert "torch finds no GPU; rival is not installed" in catch_up(checkout, "--strict", expect=2)
    assert not list(checkout.results_dir.glob("box/*-*.json"))


def test_damaged_and_unfinished_results_are_measured_again(origin):
    damaged, quick, whole = origin.push(30, 20, 10)
    checkout = origin.checkout()
    checkout.asv("run", f"{quick}^!", "--quick")
    checkout.asv("run", "HEAD")
    (path,) = checkout.results_dir.glob(f"box/{whole[:8]}-*.json")
    path.with_name(path.name.replace(whole[:8], damaged[:8])).write_text('{"commit_ha')

    assert measured(catch_up(checkout)) == short(quick, damaged)
    assert checkout.values(damaged)[OURS] == 30


def test_results_of_rewritten_commits_are_kept_and_reported(origin):
    (old,) = origin.push(10)
    before = origin.checkout()
    before.asv("run")
    before.run("kernelwatch", "results", "store")
    origin.author.git("commit", "--quiet", "--amend", "--message=Reworded")
    origin.push()

    after = origin.checkout()
    after.run("kernelwatch", "results", "fetch")
    output = catch_up(after)
    assert f"Results kept of commits that no branch has:\n  {old[:8]}\n" in output
    assert after.values(old)[OURS] == after.values(after.git("rev-parse", "HEAD"))[OURS] == 10


def wait_for(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_run_leaves_no_worker_and_its_commit_open(origin, tmp_path):
    pid_file = tmp_path / "worker"
    (commit,) = origin.push(10)
    checkout = origin.checkout()
    with checkout.start("kernelwatch", "catch-up", PID_FILE=str(pid_file)) as process:
        wait_for(lambda: pid_file.exists() and pid_file.read_text())
        process.kill()
    wait_for(lambda: not Path("/proc", pid_file.read_text()).exists())

    assert measured(catch_up(checkout)) == short(commit)
    assert checkout.values(commit)[OURS] == 10


def test_the_deadline_stops_a_case_that_hangs_and_the_next_run_goes_on_there(origin, tmp_path):
    pid_file = tmp_path / "worker"
    hanging, _ = origin.push("__import__('hang').now()", 10)
    checkout = origin.checkout()
    hang = f"""
    import os, time
    def now():
        print(os.getpid(), file=open({str(pid_file)!r}, "w"), flush=True)
        time.sleep(600 * bool(os.environ.get("HANG")))
        return 20
    """
    origin.author.write({"notes/hang.py": hang})
    catch_up(checkout, "--minutes=0")
    # The first commit of a run has no deadline, so there must be another.
    checkout.git("commit", "--quiet", "--allow-empty", "--message=Newer")
    checkout.git("branch", "main")
    checkout.host = None
    output = catch_up(checkout, "--minutes=0.08", HANG="1")
    del checkout.host
    assert f"Time ran out in {hanging[:8]}" in output and "1 commit left" in output
    assert not Path("/proc", pid_file.read_text().strip()).exists()
    assert measured(catch_up(checkout)) == short(hanging)
    assert checkout.values(hanging)[OURS] == 20


def test_suspected_steps_go_before_the_gate_once(origin):
    *_, level = origin.push(100, 100.1, 99.9, 100, 100.1)
    checkout = origin.checkout()
    checkout.asv("run", "ALL")

    def advance(cost):
        (commit,) = origin.push(cost)
        checkout.git("fetch", "--quiet")
        checkout.git("checkout", "--quiet", commit)
        return commit

    outlier = advance(100)
    checkout.asv("run", "HEAD", NOISE="1.5")
    assert f"{level[:8]}..{outlier[:8]} {OURS[0]}('ours'): same" in catch_up(checkout)
    assert checkout.values(outlier)[OURS] == 100

    slower = advance(130)
    assert f"{outlier[:8]}..{slower[:8]} {OURS[0]}('ours'): slower +30.0%" in catch_up(checkout)
    assert "Steps" not in catch_up(checkout)
    lines = (checkout.results_dir / "box/rechecks.jsonl").read_text().splitlines()
    rechecks = [(each["after"], each["verdict"]) for each in map(json.loads, lines)]
    assert rechecks == [(outlier, "same"), (slower, "slower")]


def test_a_step_across_unmeasured_commits_is_bisected_once_and_by_one_shard(origin):
    # Shard 1 of so many has no commit of its own, so the gap stays.
    commits, first, second = origin.push(100, 100.1, 100.2, 197, 197.1), "1/999983", "2/999983"
    checkout = origin.checkout()
    for commit in (commits[0], commits[-1]):
        checkout.asv("run", f"{commit}^!")
    assert "Steps" not in catch_up(checkout, "--shard", second)
    assert "is left for the next run" in catch_up(checkout, "--shard", first, "--minutes=0")

    narrowed = f"{commits[2][:8]}..{commits[3][:8]} {OURS[0]}('ours'): slower +96.6%"
    assert narrowed in catch_up(checkout, "--shard", first)
    assert "Steps" not in catch_up(checkout, "--shard", first)
    (change,) = json.loads(checkout.run("kernelwatch", "changes", "--open", "--json"))
    assert [change["before"], change["after"]] == commits[2:4]


def test_shards_that_start_at_different_tips_and_moments_measure_each_commit_once(origin):
    commits, done = origin.push(10, 10), []

    def run(checkout, shard):
        checkout.run("kernelwatch", "results", "fetch")
        done.extend(measured(catch_up(checkout, "--shard", shard)))
        return checkout

    early = run(origin.checkout(), "1/2")
    commits += origin.push(10)
    for checkout in (run(origin.checkout(depth=1), "2/2"), early):
        checkout.run("kernelwatch", "results", "store")
    last = run(origin.checkout(), "1/2")
    assert sorted(done) == sorted(short(*commits))
    assert [last.values(commit)[OURS] for commit in commits] == [10] * 3


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--minutes=nan", "--minutes must be 0 or more"),
        ("--markdown=asv.conf.json/summary.md", "cannot write"),
        ("--shard=0/2", "--shard must be I/N"),
        ("--shard=3/2", "--shard must be I/N"),
        ("--config=absent.json", "absent.json"),
    ],
)
def test_bad_arguments_get_a_message(origin, argument, message):
    output = catch_up(origin.author, argument, expect=2)
    assert message in output
    assert "Traceback" not in output
