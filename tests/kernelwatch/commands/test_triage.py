"""The states of a regression: by `kernelwatch triage`, a commit message, the gate or a fix."""

import json
import shutil

import pytest

from kernelwatch.store.merge import merge_group
from tests.kernelwatch.recorded import ENTRY, NAME, Recorded


@pytest.fixture
def project(tmp_path):
    return Recorded(tmp_path)


@pytest.fixture
def slowed(project):
    """Two cases are slower from the fifth commit on."""
    project.add_many([1] * 4)
    project.add_many([1.2] * 3, other=1.1)
    return project


def states(project, *arguments):
    rows = project.rows(*arguments)
    return {row["params"][0].strip("'"): row["state"] for row in rows if row["worse"]}


def test_a_regression_is_accepted_called_noise_and_reopened(slowed):
    output = slowed.kernelwatch("triage", "HEAD~2", "accept", "--note", "More exact\x1b[2J")
    assert "Marked 2 regressions" in output
    assert states(slowed) == {"ours": "accepted", "other": "accepted"}
    assert "note: More exact\\x1b[2J" in slowed.kernelwatch("changes")
    assert "No confirmed regression is open" in slowed.kernelwatch("changes", "--open")
    slowed.kernelwatch("triage", slowed.hashes[4][:8], "noise", "--bench", f"{NAME}('ours')")
    slowed.kernelwatch("triage", slowed.hashes[4], "reopen", "--bench", "other")
    assert states(slowed) == {"ours": "noise", "other": "open"}
    assert states(slowed, "--open") == {"other": "open"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD", "accept"], "there is no regression at"),
        (["nonsense", "accept"], "is no commit of this history"),
        (["HEAD~2", "accept", "-b", "ours", "-b", "misspelt"], "'misspelt' matches no regression"),
        (["HEAD~2", "accept", "-b", "("], "not a regular expression"),
        (["HEAD~2", "accept", "--note", "x" * 2001], "may have 2000 characters"),
    ],
)
def test_bad_input_is_named_and_decides_nothing(slowed, arguments, message):
    assert message in slowed.kernelwatch("triage", *arguments, expect=2)
    assert not (slowed.results_dir / "triage.jsonl").exists()


def test_the_latest_decision_counts_in_any_order_of_lines_and_whatever_the_clock(slowed):
    path = slowed.results_dir / "triage.jsonl"
    slowed.kernelwatch("triage", "HEAD~2", "noise")
    ahead = [{**json.loads(line), "decided_at": 4e9} for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(each) + "\n" for each in ahead))
    slowed.kernelwatch("triage", "HEAD~2", "accept")
    path.write_text("\r\n".join(reversed(path.read_text().splitlines())))
    assert set(states(slowed).values()) == {"accepted"}


def test_a_damaged_line_is_named_and_the_others_count(slowed):
    (slowed.results_dir / "triage.jsonl").write_text('{"format": 1, "machi')
    slowed.kernelwatch("triage", "HEAD~2", "accept")
    output = slowed.kernelwatch("changes", "--open")
    assert "triage.jsonl, line 1" in output and "No confirmed regression is open" in output


def test_it_works_without_a_repository(slowed):
    shutil.rmtree(slowed.root / ".git")
    slowed.kernelwatch("triage", slowed.hashes[4][:8], "accept")
    assert set(states(slowed).values()) == {"accepted"}


def test_an_acceptance_holds_on_every_machine_and_noise_only_where_it_was_seen(slowed):
    slowed.kernelwatch("triage", "HEAD~2", "accept", "-b", "ours")
    slowed.kernelwatch("triage", "HEAD~2", "noise", "-b", "other")
    for index in range(7):
        slowed.store(index, *[1.2 if index >= 4 else 1] * 2, machine="second")
    assert [(r["machine"], r["params"]) for r in slowed.rows("--open")] == [("second", ["'other'"])]


def test_a_decision_covers_a_machine_that_passed_over_the_commit(project):
    project.add_many([1] * 3 + [1.2] * 5)
    for index in (0, 1, 2, 5, 6, 7):
        project.store(index, *[1.2 if index >= 3 else 1] * 2, machine="sparse")
    project.kernelwatch("triage", project.hashes[3], "accept")
    assert [(r["machine"], r["params"]) for r in project.rows("--open")] == [
        ("sparse", ["'other'"])
    ]


def test_a_decision_follows_its_step_when_that_is_narrowed_and_covers_no_later_one(project):
    project.add_many([1, 1, 1, "unmeasured", "unmeasured", "unmeasured", 1.2, 1.2, 1.2])
    project.kernelwatch("triage", project.hashes[5], "accept")
    for index, level in ((3, 1), (4, 1.2), (5, 1.2)):
        project.store(index, level)
    project.add(1.4, code="b")
    assert [(at, state) for at, _, _, state in project.story()] == [(4, "accepted"), (9, "open")]


def test_a_decision_follows_a_renamed_benchmark(slowed):
    slowed.kernelwatch("triage", "HEAD~2", "noise")
    slowed.configure(kernelwatch={"renamed": {"norm": "rms"}})
    slowed.list_benchmarks({**ENTRY, "name": "rms.time_forward"})
    assert {(r["benchmark"], r["state"]) for r in slowed.rows()} == {("rms.time_forward", "noise")}


def test_a_series_that_returns_is_fixed_by_itself(slowed):
    slowed.kernelwatch("triage", "HEAD~2", "accept", "-b", "other")
    fix = slowed.add_many([1] * 3)[0]
    assert states(slowed) == {"ours": "fixed", "other": "fixed"}
    assert f"fixed at {fix[:8]}" in slowed.kernelwatch("changes")
    assert "have returned" in slowed.kernelwatch("triage", slowed.hashes[4], "reopen", expect=2)


def test_a_series_that_creeps_back_is_fixed(project):
    project.add_many([1] * 4)
    project.add_many([1.02] * 6 + [1.02 - 0.002 * n for n in range(10)] + [1] * 20, code="b")
    assert states(project) == {"ours": "fixed"}


def test_editing_the_benchmark_neither_closes_a_regression_nor_keeps_it_from_a_fix(slowed):
    slowed.add_many([2.4] * 4, other=2.2, version="2")
    assert states(slowed) == {"ours": "open", "other": "open"}
    slowed.add_many([2] * 3, other=2.2, version="2")
    assert states(slowed) == {"ours": "fixed", "other": "open"}


def test_removing_a_benchmark_lets_its_regressions_go(slowed):
    for path in slowed.folder.glob("*.json"):
        stored = json.loads(path.read_text())
        stored["results"]["time_kept"] = [[1.0], []]
        path.write_text(json.dumps(stored))
    slowed.list_benchmarks({"name": "time_kept"})
    assert set(states(slowed).values()) == {"accepted"}


def test_a_merged_commits_message_accepts_the_cases_that_it_names(project):
    project.add_many([1] * 4)
    project.git("switch", "--quiet", "--create", "side")
    trailers = f"Kernelwatch-Accept: (\nKernelwatch-Accept: {NAME}('ours')"
    project.commit(f"Be exact\n\n{trailers}", {"src/toy/exact.py": ""})
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "--no-commit", "side")
    project.add_many([1.2] * 3, other=1.1)
    assert states(project) == {"ours": "accepted", "other": "open"}
    project.kernelwatch("triage", "side", "reopen")
    project.add(1.5, other=1.1, code="b")
    assert [state for *_, state in project.story()] == ["open"] * 3


def test_a_commits_message_accepts_no_failure(project):
    project.add(1)
    project.add(None, message="Kernelwatch-Accept: .")
    assert states(project) == {"ours": "open"}


def test_an_accepted_drift_opens_again_when_it_goes_on(project):
    project.add_many(1.003**n for n in range(12))
    project.kernelwatch("triage", project.rows()[0]["after"], "accept")
    project.add(1.003**12)
    assert states(project) == {"ours": "accepted"}
    project.add_many(1.003**n for n in range(13, 19))
    assert states(project) == {"ours": "open"}


def test_a_bisection_narrows_and_confirms_a_step(project):
    project.add_many([1, 1, 1, 1, "unmeasured", "unmeasured"])
    project.add("unmeasured", message="The culprit")
    project.add(1.1, message="Kernelwatch-Accept: .")
    assert project.story() == [(7, "worse", "suspected", "accepted")]
    project.recheck(3, 7, "slower", 1.1)
    project.recheck(5, 6, "slower", 1.1)
    assert project.story() == [(6, "worse", "confirmed", "open")]
    assert project.rows()[0]["before"] == project.hashes[5]
    assert "The culprit\n" in project.kernelwatch("changes")


def test_a_step_that_the_gate_does_not_find_is_noise(project):
    project.add_many([1] * 4 + [1.1])
    project.recheck(3, 4, "undecided")
    assert states(project) == {"ours": "open"}
    project.recheck(3, 4, "same", 1.0)
    assert states(project) == {"ours": "noise"}


def test_a_spike_that_the_gate_proved_is_a_fixed_regression(project):
    project.add_many([1] * 4 + [1.1] + [1] * 4)
    assert project.story() == []
    project.recheck(3, 4, "slower", 1.1)
    assert project.story()[0] == (4, "worse", "confirmed", "fixed")


def test_a_peer_has_no_state_and_a_quarantined_case_is_marked(tmp_path):
    project = Recorded(tmp_path, quarantine=["ours"])
    project.add_many([1] * 3)
    project.add_many([1.5] * 3, peer=1.1)
    assert states(project) == {"ours": "open", "peer": None}
    assert "worse, quarantined" in project.kernelwatch("changes", "--open")


def test_a_branchs_benchmark_neither_makes_a_failure_nor_hides_one(project):
    def also(index, level):
        """Adds a result of another version, as a merge of two copies would."""
        paths = list(project.folder.glob(f"{project.hashes[index][:8]}-*"))
        old = {path.name: path.read_bytes() for path in paths}
        project.store(index, level, version="2")
        new = {path.name: path.read_bytes() for path in paths}
        for name, content in merge_group(min(old, key=len), old, new, pytest.fail).items():
            (project.folder / name).write_bytes(content)

    project.add_many([1, 1, 1])
    also(1, None), also(2, None)
    assert project.story() == []
    project.add(None)
    also(3, 1)
    assert project.story() == [(3, "failure", "confirmed", "open")]
    also(0, 1)
    assert [(at, state) for at, *_, state in project.story()] == [(1, "fixed"), (3, "open")]
