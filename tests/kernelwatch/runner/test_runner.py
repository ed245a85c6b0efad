"""What the runner asks of a host: in which order, with which calibration, and how often."""

import itertools
import random
from collections import Counter, defaultdict

import pytest

from kernelwatch.model.build import Build, Tree
from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.record import Launch
from kernelwatch.model.sample import Calibration, Failure, Sample, Skip
from kernelwatch.model.tasks import Time, Trace
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner
from kernelwatch.runner.sequential import Sequential
from tests.kernelwatch.fake_host import GPU, FakeHost
from tests.kernelwatch.runner.simulated import judged

BASE, HEAD = BUILDS = Build("base"), Build("head")
ONE, CRASH, WRONG = Sample({"value": 1.0}), Failure("crashed: once"), Failure("wrong output: 41")
KERNEL = Launch("k", code="a")


def case(name="b.track_it", *params, **attributes):
    return Case(Benchmark(name, **{"type": "track", "rounds": 5} | attributes), params)


def answering(*answers, then=ONE):
    answers = itertools.chain(answers, itertools.repeat(then))
    return FakeHost(lambda *_: next(answers))


def asked(host, kind=Time):
    return [(b.commit, t) for b, tasks in host.processes for t in tasks if isinstance(t, kind)]


@pytest.mark.parametrize("for_storage", [False, True])
def test_one_failure_in_the_fourth_process_is_tried_again_and_stays_in_the_evidence(for_storage):
    host = answering(ONE, ONE, ONE, CRASH)
    samples = Runner(host, for_storage=for_storage).measure([HEAD], [case()], FixedRounds())
    record = samples.record(HEAD, case())
    assert (record.status, record.processes, record.retried) == ("ok", 5, ("crashed",))
    assert len(host.processes) == 6


@pytest.mark.parametrize(("first", "processes"), [((), 3), ((ONE,), 1 + 12)])
def test_a_lasting_failure_is_believed_sooner_if_the_case_never_ran(first, processes):
    host = answering(*first, then=CRASH)
    record = Runner(host).measure([HEAD], [case()], FixedRounds()).record(HEAD, case())
    assert (record.status, record.reason, record.values) == ("failed", CRASH.reason, {})
    assert len(host.processes) == processes


def test_a_kernel_that_was_wrong_once_gets_no_stored_time_but_is_flaky_in_a_comparison():
    def tally(for_storage):
        runner = Runner(answering(ONE, WRONG), for_storage=for_storage)
        return runner.measure([HEAD], [case()], FixedRounds()).tally(HEAD, case())

    assert tally(True).record.is_wrong and not tally(True).record.values
    assert tally(False).is_flaky and tally(False).processes == 5


def test_a_skip_is_not_tried_again_and_a_failed_build_fails_every_case():
    host, broken = answering(Skip("not here")), Build("x", Tree(failure=Failure("no compiler")))
    samples = Runner(host).measure([HEAD, broken], [case()], FixedRounds())
    assert [each.reason for each in samples.records(case())] == ["not here", "no compiler"]
    assert Counter(commit for commit, _ in asked(host))["head"] == 1


def test_each_retry_has_a_process_to_itself_after_the_other_cases():
    host, cases = answering(CRASH, CRASH), [case(name, rounds=1) for name in "abc"]
    Runner(host).measure([HEAD], cases, FixedRounds())
    assert ["".join(t.case.name for t in tasks) for _, tasks in host.processes] == list("abcab")


@pytest.mark.parametrize("seed", range(20))
def test_whatever_fails_a_case_ends_with_all_its_values_in_order_or_with_none(seed):
    chance, given = random.Random(seed), defaultdict(list)
    cases = [case(str(n), rounds=chance.randint(1, 4)) for n in range(5)]
    builds = BUILDS[: 1 + seed % 2]
    odds = {(b, c): chance.choice([0, 0.3, 0.9, 1]) for b in builds for c in cases}

    def answer(build, task):
        if chance.random() < odds[build, task.case]:
            return CRASH
        given[build, task.case].append(value := chance.random())
        return Sample({"value": value})

    samples = Runner(FakeHost(answer)).measure(builds, cases, FixedRounds())
    for (build, each), failing in odds.items():
        record = samples.record(build, each)
        if record.status == "ok":
            assert record.values["value"] == given[build, each]
            assert len(record.retried or ()) == len(samples.tally(build, each).failures)
            # A build that gave up gets further tries, in later rounds, once the other proves flaky.
            assert record.processes == each.benchmark.rounds or len(builds) > 1
        else:
            assert failing and not record.values


def test_later_processes_repeat_the_calibration_and_builds_share_the_calls_of_a_graph():
    def answer(build, task):
        calls = task.calibration.calls or 13
        return Sample({"value": 1.0}, Calibration(task.case.name, calls, "memory"))

    cases = [case(timer, rounds=2) for timer in ("graph", "host")]
    Runner(host := FakeHost(answer)).measure(BUILDS, cases, FixedRounds())
    again = [Calibration(timer, 13, "memory") for timer in ("graph", "host")]
    first = [Calibration(), Calibration(), Calibration(calls=13), Calibration()]
    assert [task.calibration for _, task in asked(host)] == first + 2 * again

    Runner(host := FakeHost(answer), for_storage=True).measure([HEAD], cases[:1], FixedRounds())
    assert asked(host)[1][1].calibration == Calibration("graph", 13, bound=None)


@pytest.mark.parametrize(("rehearsal", "processes"), [(ONE, 2), (CRASH, 4)])
def test_two_builds_rehearse_their_ranks_and_a_fault_there_counts_for_nothing(rehearsal, processes):
    host = FakeHost(lambda _, task: rehearsal if task.is_rehearsal else ONE, GPU)
    ranked = case(world_size=2)
    samples = Runner(host).measure(BUILDS, [ranked], FixedRounds(last=1))
    assert sum(task.is_rehearsal for _, task in asked(host)) == 2
    assert len(host.processes) == processes
    assert [(t.processes, t.failures) for t in samples.tallies(ranked)] == [(1, [])] * 2


def test_a_stored_case_is_signed_once_after_its_first_round_with_its_launches_times():
    def answer(build, task):
        if isinstance(task, Trace):
            return Inspection((Launch("k", code="a", seconds=1.0 if task.wanted else None),))
        return Sample({"value": 1.0}, Calibration("events"))

    host, timed = FakeHost(answer, GPU), case("b.time_it", type="time", rounds=2)
    samples = Runner(host, for_storage=True).measure([HEAD], [timed], FixedRounds())
    kinds = [[type(task) for task in tasks] for _, tasks in host.processes]
    assert kinds == [[Time], [Trace], [Time]]
    record = samples.record(HEAD, timed)
    assert record.signature and record.launches[0].seconds == 1 and record.processes == 2


def test_if_one_builds_timer_missed_work_both_are_timed_again_on_all_streams():
    def answer(build, task):
        if isinstance(task, Trace):
            return Inspection((KERNEL,), uses_other_streams=build is HEAD)
        timer = task.calibration.timer or "events"
        return Sample({"value": {"events": 1.0, "cupti": 9.0}[timer]}, Calibration(timer))

    runner, timed = Runner(FakeHost(answer, GPU)), case("b.time_it", type="time", rounds=2)
    runner.signer.sign(samples := runner.measure(BUILDS, [timed], FixedRounds()))
    for record in samples.records(timed):
        assert (record.method, record.values["value"]) == ("cupti", [9, 9]) and record.signature


def test_the_controls_are_four_peers_that_run_and_one_that_fails_is_not_tried_again():
    benchmark = Benchmark("b.time_it", param_names=("provider", "n"), peers=("a", "b", "c"))
    cases = [Case(benchmark, (p, str(n))) for p in ("ours", *benchmark.peers) for n in range(6)]
    answers = {"a": Skip("a is not installed"), "b": CRASH}
    runner = Runner(host := FakeHost(lambda _, task: answers.get(task.case.provider, ONE)))
    runner.measure(BUILDS, cases[:6], FixedRounds(last=1))
    rule = Sequential([Series(c, benchmark) for c in cases], judged, 12, lambda *_: None)
    controls = rule.verdicts(runner.measure(BUILDS, cases[:6], rule))[6:]
    assert [(c.series.case.provider, c.after.record.processes) for c in controls] == [("c", 2)] * 4
    tries = Counter(task.case for _, task in asked(host) if task.case.provider in answers)
    assert set(tries.values()) == {1}


def test_what_goes_wrong_beside_other_processes_is_measured_alone_and_not_held_against_it():
    def answer(build, task):
        is_alone = len(host.processes[-1][1]) == 1 and len(host.processes) > 2
        if task.case == crowded and not is_alone:
            return Failure("OutOfMemoryError: CUDA out of memory")
        own = 64 if build is BASE else 32
        return Sample({"value": 1.0}, Calibration("graph", task.calibration.calls or own))

    crowded, planned = case("b.time_large", type="time"), case("b.time_small", type="time")
    host = FakeHost(answer, GPU)
    host.lane_count = 2
    samples = Runner(host).measure([BASE, HEAD], [crowded, planned], FixedRounds(last=1))
    assert all(each.is_ok and not each.failures for each in samples.tallies(crowded))
    assert [(r.calls, r.processes) for r in samples.records(planned)] == [(64, 1)] * 2


def test_a_wrong_output_beside_other_processes_counts_although_the_next_process_is_right():
    def answer(build, task):
        is_first = build is HEAD and len(host.processes) <= 2
        return Failure("wrong output: AssertionError") if is_first else Sample({"value": 1.0})

    host, racy = FakeHost(answer, GPU), case("b.time_it", type="time")
    host.lane_count = 2
    samples = Runner(host).measure([BASE, HEAD], [racy], FixedRounds(last=1))
    assert samples.tally(HEAD, racy).is_flaky


@pytest.mark.parametrize("lanes", [1, 6])
def test_the_second_process_takes_its_long_look_however_much_room_there_is(lanes):
    host = FakeHost(lambda *_: ONE)
    host.lane_count = lanes
    Runner(host).measure([HEAD], [case()], FixedRounds(last=3))
    looks = [task.seconds_of_repeats for _, tasks in host.processes for task in tasks]
    assert len(looks) == 3 and looks[:2] == [0.03, 1.0]


def test_no_peer_runs_when_there_is_no_time_for_it_to_control():
    benchmark = Benchmark("b.time_it", param_names=("provider",), peers=("peer",))
    ours, peer = Case(benchmark, ("ours",)), Case(benchmark, ("peer",))
    runner = Runner(host := FakeHost(lambda build, _: WRONG if build is HEAD else ONE))
    runner.measure(BUILDS, [ours], FixedRounds(last=1))
    rule = Sequential([Series(c, benchmark) for c in (ours, peer)], judged, 12, lambda *_: None)
    runner.measure(BUILDS, [ours], rule)
    assert {task.case for _, task in asked(host)} == {ours}
