"""The detector uses processes, signatures, sources and cards, and not only the medians."""

import random

import pytest

from tests.kernelwatch.recorded import Recorded

OPEN, SUSPECTED = ("worse", "confirmed", "open"), ("worse", "suspected", "open")
FIXED, BETTER = ("worse", "confirmed", "fixed"), ("better", "confirmed", None)


@pytest.fixture
def project(tmp_path):
    return Recorded(tmp_path)


@pytest.mark.parametrize("earlier", [1, 2, 12])
def test_a_clear_move_with_new_machine_code_is_confirmed_at_once(project, earlier):
    project.add_many([1] * earlier)
    project.add(1.015, code="b")
    assert project.story() == [(earlier, *OPEN)]


@pytest.mark.parametrize("earlier", [1, 12])
def test_the_same_machine_code_is_suspected_until_the_level_lasts(project, earlier):
    project.add_many([1] * earlier + [1.5])
    assert project.story() == [(earlier, *SUSPECTED)]
    assert project.story("--open") == []


def test_new_machine_code_within_the_noise_of_its_processes_is_not_confirmed(project):
    project.add(1, noise=0.03)
    project.add(1.015, code="b", noise=0.03)
    assert project.story("--open") == []


def test_steps_at_most_commits_are_not_taken_for_noise(project):
    project.add_many([1, 1])
    for level in (2, 3, 4, 5, 6, 8, 9):
        project.add(level, code=str(level))
    assert project.story() == [(index, *OPEN) for index in range(2, 9)]


def test_one_slow_commit_stays_in_the_history_as_fixed(project):
    project.add_many([1] * 5)
    project.add(1.1, code="b")
    project.add_many([1] * 5)
    assert project.story() == [(5, *FIXED), (6, *BETTER)]


def test_an_outlier_at_new_machine_code_is_withdrawn_by_the_next_results(project):
    project.add_many([1] * 5)
    project.add_many([1.1, 1, 1], code="b")
    assert project.story() == []


def test_without_signatures_a_large_move_at_an_edit_of_the_package_is_confirmed(project):
    on_a_cpu = {"code": None, "method": "host", "noise": 0.01}
    project.add_many([1, 1.97], **on_a_cpu)
    assert project.story() == [(1, *OPEN)]


def test_without_signatures_a_series_that_has_spiked_before_is_only_suspected(project):
    project.add_many([1] * 5, code=None)
    project.add_many([1.3, 1], code=None, edits="README.md")
    project.add_many([1] * 5 + [1.3], code=None)
    assert project.story() == [(12, *SUSPECTED)]


@pytest.mark.parametrize("later", [1, 6])
@pytest.mark.parametrize("edits", ["README.md", "docs/figure.png"])
def test_a_move_where_nothing_changed_is_no_regression(project, edits, later):
    project.add_many([1] * 4)
    project.add_many([1.3] * later, edits=edits)
    assert project.story() == []
    assert "unexplained" in project.kernelwatch("changes")


@pytest.mark.parametrize(
    "what", [{"edits": "benchmarks/data.py"}, {"torch": "2.1"}, {"code": "b"}], ids=str
)
def test_the_suite_a_library_and_the_machine_code_each_count_as_a_change(project, what):
    project.add_many([1] * 4)
    project.add_many([1.3] * 3, **{"edits": "README.md", **what})
    assert project.story() == [(4, *OPEN)]


def test_a_faint_step_goes_to_the_commit_that_changed_something(project):
    noise = random.Random(3)
    for index in range(60):
        level = noise.gauss(1.03 if index >= 30 else 1, 0.004)
        # By the numbers alone, the step would be one commit late.
        level = 1.013 if index == 30 else level
        project.add(level, edits="src/toy/__init__.py" if index == 30 else "README.md")
    assert project.story() == [(30, *OPEN)]


@pytest.mark.parametrize("turns", ["ABC" * 6, "AAAABBBBAAAABBBBCC", "A" * 9 + "B" * 9, "AB"])
def test_differences_between_cards_are_no_steps(project, turns):
    for card in turns:
        project.add({"A": 1, "B": 1.03, "C": 0.985}[card], card=card)
    assert project.story() == []


@pytest.mark.parametrize("at", [8, 9])
def test_a_step_smaller_than_the_difference_between_cards_is_found(project, at):
    for index, card in enumerate("AB" * 9):
        project.add({"A": 1, "B": 1.04}[card] * (1.02 if index >= at else 1), card=card)
    assert project.story() == [(at, *OPEN)]
    assert project.rows()[0]["ratio"] == pytest.approx(1.02, abs=0.002)


def test_a_large_step_is_not_attributed_to_a_new_card(project):
    project.add_many([1] * 4)
    project.add_many([1.2] * 4, card="B")
    assert project.story() == [(4, *OPEN)]


def test_a_card_for_every_run_accounts_for_nothing(project):
    for index in range(12):
        project.add(1.03 if index >= 6 else 1, card=str(index))
    assert project.story() == [(6, *OPEN)]


def test_the_gate_overrules_the_attribution_to_a_new_card(project):
    project.add_many([1] * 4)
    project.add_many([1.03] * 4, card="B")
    assert project.story() == []
    project.recheck(3, 4, "slower", 1.03)
    assert project.story() == [(4, *OPEN)]


def test_slow_drift_is_reported_against_the_best_level(project):
    project.add_many([1.004, 1.002, 1, 1, 1, *(1.003**n for n in range(1, 21))])
    (row,) = project.rows("--open")
    assert (row["kind"], row["ratio"]) == ("drift", pytest.approx(1.059, abs=0.005))
    assert project.hashes.index(row["before"]) in (2, 3, 4, 5)
    assert "slow drift" in project.kernelwatch("changes")
    project.add(1, code="b")
    assert project.story("--open") == []


@pytest.mark.parametrize("why", ["peers", "docs"])
def test_drift_that_is_not_the_codes_is_no_regression(project, why):
    for level in (1.003**n for n in range(20)):
        project.add(level, **({"peer": level} if why == "peers" else {"edits": "README.md"}))
    assert project.story() == []


def test_a_case_that_starts_failing_is_an_event(project):
    project.add_many([None, 1, 1, None])
    assert project.story() == [(3, "failure", "confirmed", "open")]
    assert "wrong output: row 3" in project.kernelwatch("changes", "--open")
    project.add_many([None, 1])
    assert project.story() == [(3, "failure", "confirmed", "fixed")]


def test_a_failure_where_nothing_changed_and_a_peers_failure_are_no_regressions(project):
    project.add_many([1, 1])
    project.add(None, peer=None, edits="README.md", reason="timed out")
    assert project.story() == []
    assert "timed out" in project.kernelwatch("changes")
