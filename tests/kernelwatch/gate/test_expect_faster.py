"""`--expect-faster`: right and certainly faster, or exit 1."""

import random

import pytest

from kernelwatch.model.case import Benchmark
from tests.kernelwatch.made_up import series_of
from tests.kernelwatch.runner.simulated import simulated_gate

KERNEL = """
clock = 0.0
COST, PEER, ANSWER, ERROR, OTHER = 1e-3, 1e-3, 42.0, 0.5, 1e-3
"""
SUITE = """
import random
import toy

class Kernel:
    params, param_names, peers = ["ours", "other", "theirs"], ["provider"], ("theirs",)
    timer = staticmethod(lambda: toy.clock)
    repeat, number, warmup_time = 1, 1, 0

    def time_run(self, provider):
        cost = {"ours": toy.COST, "other": toy.OTHER, "theirs": toy.PEER}[provider]
        toy.clock += cost * random.SystemRandom().gauss(1, 0.001)
        return toy.ANSWER

def track_error():
    return toy.ERROR
"""
NO_GAIN = "Failed: no case is certainly faster"


@pytest.mark.parametrize(
    ("edit", "options", "exit_code", "summary"),
    [
        ("COST /= 2", [], 0, "Passed: 1 case got faster, and nothing got worse"),
        ("COST /= 2", ["-b", "other"], 1, NO_GAIN),
        ("COST /= 2; OTHER *= 2", [], 1, "Failed: 1 regression"),
        ("COST *= 0.97", [], 1, NO_GAIN),
        ("PEER /= 2", [], 1, NO_GAIN),
        ("ERROR /= 2", [], 1, NO_GAIN),
        ("ERROR /= 2", ["-b", "error"], 0, "Passed: 1 case got faster"),
        ("COST /= 2; ANSWER = 0.0", ["--accept", "Kernel"], 1, NO_GAIN),
        ("", [], 1, "Failed: nothing can be faster, since the two sides are identical"),
        ("COST /= 2", ["-b", "nothing"], 2, "No verdict"),
    ],
)
def test_only_a_selected_case_of_ours_that_is_right_counts(
    start, edit, options, exit_code, summary
):
    project = start(SUITE, KERNEL)
    project.write({"src/toy/__init__.py": KERNEL + edit})
    report = project.gate("main", "--expect-faster", *options, expect=exit_code)
    assert report["summary"].startswith(summary)


def test_identical_sides_are_never_faster_whatever_their_times(start):
    suite = "import os\ndef track_cost():\n    return 2 - (os.environ['ASV_COMMIT'] != BASE)\n"
    project = start(suite + "BASE = os.environ['FIRST']", "")
    options = {"FIRST": project.git("rev-parse", "main"), "expect": 1}
    report = project.gate("main", "--always", "--expect-faster", **options)
    assert (report["summary"], report["cases"][0]["ratio"]) == (NO_GAIN, 0.5)


def test_a_quarantined_gain_does_not_count(start):
    project = start(SUITE, KERNEL, quarantine=["Kernel"])
    project.write({"src/toy/__init__.py": KERNEL + "COST /= 2"})
    assert project.gate("main", "--expect-faster", expect=1)["summary"] == NO_GAIN


def faster(base, head, cases, is_expected=True, **options):
    timed = Benchmark("b.time_it", "seconds", type="time")
    hoped_for = {series_of(timed, str(index)) for index in range(cases) if is_expected}
    comparisons, _ = simulated_gate(base, head, cases, hoped_for=hoped_for, **options)
    return [each.series.case.params for each in comparisons if each.status == "faster"]


@pytest.mark.parametrize("signatures", [None, "ab"])
def test_a_case_that_was_lucky_at_first_is_no_gain(signatures):
    def lucky():
        calls = iter(range(10**6))
        return lambda key, process: 0.9 if key[1] == ("0",) and next(calls) < 3 else 1.0

    def steady(key, process):
        return 1.0

    assert faster(steady, lucky(), 2, is_expected=False, signatures=signatures) == [("0",)]
    assert faster(steady, lucky(), 2, signatures=signatures) == []


def noisy(seed, noise, factor=1.0):
    chance = random.Random(seed)
    return lambda key, process: factor * chance.gauss(1, noise)


@pytest.mark.slow
def test_noise_across_many_cases_is_no_gain():
    def fooled(**options):
        return sum(
            bool(faster(noisy(seed, 0.015), noisy(seed + 100, 0.015), 40, **options))
            for seed in range(1, 11)
        )

    assert fooled(is_expected=False) >= 3
    assert fooled() == 0


def test_a_gain_that_the_noise_hides_at_first_gets_its_rounds():
    found = [faster(noisy(s, 0.02), noisy(s + 100, 0.02, 0.95), 1) for s in range(1, 21)]
    assert sum(map(bool, found)) >= 19
