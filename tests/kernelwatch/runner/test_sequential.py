"""The gate's procedure on simulated processes, whose true change is known."""

import random
from collections import Counter

import pytest

from kernelwatch.gate.outcome import Outcome
from kernelwatch.gate.report import as_markdown
from kernelwatch.model.record import System
from tests.kernelwatch.fake_host import FakeHost
from tests.kernelwatch.runner.simulated import simulated_gate


def gate(base, head, *arguments, **options):
    comparisons, log = simulated_gate(base, head, *arguments, **options)
    return Outcome("base", "head", comparisons, System()), log


def noisy(seed, noise, factor=1.0):
    chance = random.Random(seed)
    return lambda key, process: factor * chance.gauss(1, noise)


@pytest.mark.parametrize(
    ("noise", "runs", "exit_code"), [(0.002, 20, 0), (0.015, 8, 0), (0.08, 2, 2)]
)
@pytest.mark.slow
def test_identical_code_never_fails_and_passes_unless_very_noisy(noise, runs, exit_code):
    outcomes = [gate(noisy(s, noise), noisy(s + 1000, noise), 40)[0] for s in range(1, runs + 1)]
    assert {outcome.conclusion[0] for outcome in outcomes} == {exit_code}


def test_one_and_a_half_percent_is_caught():
    outcomes = [gate(noisy(s, 0.003), noisy(s + 1000, 0.003, 1.015))[0] for s in range(1, 11)]
    caught = [each.status == "slower" for outcome in outcomes for each in outcome.comparisons]
    assert sum(caught) >= 0.95 * len(caught)
    assert all(outcome.conclusion == (1, "Failed: 1 regression") for outcome in outcomes)


def test_two_valued_timings_pass_and_still_show_a_shift():
    def two_valued(seed, factor=1.0):
        chance = random.Random(seed)
        return lambda key, process: factor * chance.choice([22.5, 25.5]) * chance.gauss(1, 0.001)

    def exits(factor):
        return [
            gate(two_valued(s), two_valued(-s, factor), 1)[0].conclusion[0] for s in range(1, 101)
        ]

    assert exits(1.0).count(0) >= 98 and 1 not in exits(1.0)
    assert exits(1.03).count(0) <= 5 and exits(1.03).count(1) >= 80


def test_an_outlying_process_does_not_decide():
    quiet = noisy(1, 0.001)
    outcome, _ = gate(
        noisy(2, 0.001), lambda key, process: 1.5 if process == 3 else quiet(key, 0), 3
    )
    assert {each.status for each in outcome.comparisons} == {"same"}


def test_a_slowdown_that_fresh_processes_do_not_repeat_is_no_failure():
    quiet = noisy(1, 0.001)
    outcome, _ = gate(
        noisy(2, 0.001), lambda key, process: quiet(key, 0) * (1.05 if process <= 6 else 1), 3
    )
    assert outcome.conclusion[0] != 1


def test_a_suspect_that_is_not_confirmed_gets_the_rounds_to_clear_it():
    def disturbed(seed):
        quiet, chance = noisy(seed, 0.001), random.Random(seed)

        def draw(key, process):
            delay = 0.05 if process <= 6 else chance.uniform(-0.05, 0.05) * (process <= 30)
            return quiet(key, 0) * (1 + delay)

        return draw

    exits = [gate(noisy(s + 1000, 0.001), disturbed(s), 1)[0].conclusion[0] for s in range(1, 31)]
    assert 2 not in exits and exits.count(0) >= 29


def test_alternation_cancels_drift():
    def drifting(key, process):
        return 1 + 0.001 * process

    outcome, log = gate(drifting, drifting)
    assert [name for name, _ in log[:6]] == ["base", "head", "head", "base", "base", "head"]
    assert outcome.conclusion[0] == 0


def test_further_rounds_go_to_undecided_cases_alone():
    loud = noisy(1, 0.01)
    _, log = gate(
        lambda key, process: 1.0, lambda key, process: loud(key, 0) if key[1] == ("7",) else 1.0
    )
    assert len(log) > 6
    assert all(cases == [("b.time_it", ("7",))] for _, cases in log[6:])


def with_the_same_code(noise, factor, method, runs):
    """The exit code and the processes a side, of gates over one case."""
    sides = ((noisy(s, noise), noisy(s + 1000, noise, factor)) for s in range(1, runs + 1))
    gates = [gate(*each, 1, signatures="aa", method=method) for each in sides]
    return [outcome.conclusion[0] for outcome, _ in gates], [len(log) / 2 for _, log in gates]


@pytest.mark.parametrize(
    ("noise", "method", "most"), [(0.002, "graph", 1.2), (0.035, "steps", 2.6)]
)
def test_unchanged_code_needs_few_rounds_and_never_fails(noise, method, most):
    exits, rounds = with_the_same_code(noise, 1, method, 200)
    assert set(exits) == {0} and sum(rounds) < most * len(rounds)


def host_times(base, head, cases, **options):
    outcome, log = gate(base, head, cases, signatures="aa", metric="host_time", **options)
    return [each.status for each in outcome.comparisons[cases:]], outcome.conclusion[0], log


@pytest.mark.parametrize(("cases", "runs"), [(1, 100), (100, 1)])
def test_host_time_that_is_slower_by_one_and_a_half_thresholds_is_never_the_same(cases, runs):
    sides = ((noisy(s, 0.05), noisy(s + 1000, 0.05, 1.15)) for s in range(1, runs + 1))
    statuses, exits, _ = zip(*(host_times(*each, cases) for each in sides), strict=True)
    assert set().union(*statuses) <= {"slower", "undecided"} and exits.count(1) >= 0.8 * runs


def test_a_busy_host_seldom_passes_a_slowdown_by_chance():
    def exits(factor):
        sides = ((noisy(s, 0.12), noisy(s + 1000, 0.12, factor)) for s in range(1, 61))
        return Counter(host_times(*each, 1)[1] for each in sides)

    assert exits(1.22)[1] >= 48
    assert exits(1) == {0: 60}


def among_neighbours(seed, factor=1.0, paces=(1, 1.5, 2), waits=False):
    """Each process meets one of these paces, which slows it too unless it waits for the GPU."""
    chance = random.Random(seed)

    def process(key, number):
        pace = chance.choice(paces) * chance.gauss(1, 0.02)
        seconds = factor * chance.gauss(1, 0.01 if waits else 0.04) * (1 if waits else pace)
        return {"value": 1.0, "host_time": seconds, "host_pace": pace}

    return process


@pytest.mark.parametrize("waits", [False, True])
def test_neighbours_on_the_host_neither_hide_a_slowdown_nor_cause_one(waits):
    def gates(factor):
        for seed in range(1, 41):
            base = among_neighbours(seed, waits=waits)
            yield host_times(base, among_neighbours(-seed, factor, waits=waits), 1)

    assert {exit_code for _, exit_code, _ in gates(1.2)} == {1}
    _, exits, logs = zip(*gates(1), strict=True)
    assert set(exits) == {0} and sum(map(len, logs)) / len(logs) / 2 < 5


def test_a_change_that_slows_the_host_itself_is_not_excused_by_the_pace():
    base, head = among_neighbours(1, paces=[1]), among_neighbours(2, paces=[1.4])
    assert host_times(base, head, 1)[:2] == (["slower"], 1)


def test_a_large_suite_is_not_settled_by_a_base_that_met_a_slower_host():
    def base(key, number):
        seconds, pace = (1.8, 1.5) if number <= 2 else (1, 1)
        return {"value": 1.0, "host_time": seconds, "host_pace": pace}

    def head(key, number):
        return {"value": 1.0, "host_time": 1.2, "host_pace": 1}

    assert host_times(base, head, 20)[:2] == (["slower"] * 20, 1)


def test_the_evidence_keeps_the_times_that_were_measured():
    base, head = among_neighbours(1, paces=[1, 2]), among_neighbours(2, 1.5, paces=[1, 2])
    own, on_the_host = gate(base, head, 1, signatures="aa", metric="host_time")[0].comparisons
    measured = own.before.record.values["host_time"]
    assert max(measured) > 1.7 * min(measured)
    assert on_the_host.after.value / on_the_host.before.value == pytest.approx(1.5, rel=0.07)


def test_a_slowdown_that_fresh_processes_cannot_confirm_is_no_pass():
    outcomes = [gate(noisy(s, 0.015), noisy(s + 1000, 0.015, 1.011), 1)[0] for s in range(1, 41)]
    shown = [
        each.conclusion[0]
        for each in outcomes
        if (cost := each.comparisons[0].verdict.cost).low > 1 and cost.ratio >= 1.01
    ]
    assert set(shown) == {1, 2}


@pytest.mark.parametrize(("later", "exit_code"), [(1.2, 1), (1.0, 0)])
def test_a_suspect_whose_fresh_processes_were_too_noisy_is_judged_again_by_more(later, exit_code):
    def side(factor, noise, afterwards):
        # Three rounds raise the suspicion, and the next twelve scatter widely.
        scatter = [1, 1.001, 1.002, *noise * 4]
        values = iter([factor * each for each in scatter] + [afterwards, 1.01 * afterwards] * 12)
        return lambda key, process: next(values)

    base, head = side(1, (0.7, 1, 1.4), 1), side(1.2, (1.4, 1, 0.7), later)
    assert host_times(base, head, 1)[1] == exit_code


def test_a_large_suite_measures_few_host_times_again():
    _, exit_code, log = host_times(noisy(1, 0.03), noisy(2, 0.03), 100)
    assert exit_code == 0 and sum(len(cases) for _, cases in log) < 2 * 120


def test_the_same_program_needs_one_round_however_noisy_the_host_is():
    chance = random.Random(0)

    def wild(key, process):
        return chance.uniform(67, 257)

    statuses, exit_code, log = host_times(wild, wild, 9, same_program=True)
    assert (set(statuses), exit_code, len(log)) == ({"same"}, 0, 2)


@pytest.mark.parametrize(("signatures", "method"), [("aa", "graph"), ("ab", "steps")])
def test_the_same_program_excuses_no_time_of_the_device(signatures, method):
    options = {"signatures": signatures, "method": method, "same_program": True}
    assert gate(noisy(1, 0.001), noisy(2, 0.001, 1.2), 1, **options)[0].conclusion[0] == 1


@pytest.mark.parametrize(("last_slow", "is_faster"), [(6, False), (99, True)])
def test_a_gain_in_host_time_must_repeat_in_fresh_processes(last_slow, is_faster):
    quiet = noisy(1, 0.005)

    def base(key, process):
        return quiet(key, 0) * (1.7 if process <= last_slow else 1)

    statuses, exit_code, _ = host_times(base, noisy(2, 0.005), 1)
    assert (statuses == ["faster"], exit_code) == (is_faster, 0)


@pytest.mark.parametrize(
    ("noise", "factor", "method", "least"),
    [(0.002, 1.015, "graph", 0.97), (0.035, 1.2, "steps", 0.95), (0.035, 1.3, "steps", 1)],
)
def test_a_slowdown_is_caught_although_the_code_is_unchanged(noise, factor, method, least):
    exits, _ = with_the_same_code(noise, factor, method, 200)
    assert exits.count(1) >= least * len(exits)


def test_changed_code_gets_three_rounds_however_well_the_first_agrees():
    _, log = gate(noisy(1, 1e-5), noisy(2, 1e-5), signatures="ab")
    assert len(log) == 6


def test_an_obvious_slowdown_takes_four_rounds_and_one_slow_process_confirms_nothing():
    outcome, log = gate(noisy(1, 0.001), noisy(2, 0.001, 1.2), signatures="ab")
    assert (outcome.conclusion[0], len(log)) == (1, 8)
    quiet = noisy(2, 0.001)
    outcome, _ = gate(
        noisy(1, 0.001),
        lambda key, process: 1.5 if process == 2 else quiet(key, 0),
        signatures="ab",
    )
    assert {each.status for each in outcome.comparisons} == {"same"}


def test_a_huge_report_fits_a_comment():
    outcome, _ = gate(lambda key, process: 1.0, lambda key, process: 2.0, 400, name="é|" * 100)
    comment = as_markdown(outcome)
    assert len(comment.encode()) < 65536 and "more rows did not fit" in comment
    rows = [line for line in comment.splitlines() if line.startswith("| slower")]
    assert rows and all(row.replace("\\|", "").count("|") == 7 for row in rows)


def with_noisy_host_times(slowdown, **options):
    """The first case's device time changes. Returns the outcome, and each case's processes."""
    chance = random.Random(0)

    def side(factor):
        def values(key, process):
            device = chance.gauss(1, 0.001) * (factor(process) if key[1] == ("0",) else 1)
            return {"value": device, "host_time": chance.uniform(1, 1.25)}

        return values

    sides = side(lambda _: 1), side(slowdown)
    outcome, log = gate(*sides, 40, signatures="aa", metric="host_time", **options)
    return outcome, Counter(key[1][0] for _, keys in log for key in keys)


def test_a_failed_gate_spends_no_round_on_host_times():
    outcome, processes = with_noisy_host_times(lambda _: 1.2)
    assert outcome.conclusion[0] == 1 and len(outcome.findings) == 1
    assert processes.pop("0") == 8 and set(processes.values()) == {2}


@pytest.mark.parametrize("is_accepted", [True, False])
def test_they_get_their_rounds_if_the_suspect_is_accepted_or_cleared(is_accepted):
    def slowdown(process):
        return 1.2 if is_accepted or process == 2 else 1

    _, processes = with_noisy_host_times(slowdown, is_accepted=lambda _: is_accepted)
    assert sum(count >= 6 for count in processes.values()) > 5


def test_a_suspect_gets_its_fresh_processes_at_once_where_there_is_room(monkeypatch):
    batches, run = [], FakeHost.run_together
    monkeypatch.setattr(
        FakeHost, "run_together", lambda h, jobs: batches.append(len(jobs)) or run(h, jobs)
    )
    outcome, log = gate(noisy(1, 0.001), noisy(2, 0.001, 1.2), 1, signatures="ab", lanes=6)
    (found,) = outcome.comparisons
    values = [*found.before.record.values["value"], *found.after.record.values["value"]]
    assert (found.status, batches, len(log), len(set(values))) == ("slower", [4, 0, 6], 8, 8)


def test_the_noisy_host_time_of_a_slower_case_is_no_finding_of_its_own():
    chance = random.Random(0)

    def side(device, host):
        return lambda *_: {"value": chance.gauss(device, 0.001), "host_time": host.pop()}

    sides = side(1, [1, 1.6, 0.7, 1.1]), side(2, [1.5, 2.6, 0.9, 1.6])
    outcome, _ = gate(*sides, 1, signatures="ab", metric="host_time")
    assert [(c.status, c.verdict.is_open) for c in outcome.comparisons] == [
        ("slower", False),
        ("undecided", False),
    ]
