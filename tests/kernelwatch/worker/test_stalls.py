"""The host timer on asv's real loop, with a clock that only the benchmark moves."""

import random
import statistics
import time

import pytest
from asv_runner.benchmarks import time as asv_time

from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.record import WITH_STALLS, WITHOUT_STALLS
from kernelwatch.model.tasks import Time
from kernelwatch.worker.stalls import median_with_stalls
from kernelwatch.worker.suites import asv_classes
from kernelwatch.worker.suites.instance import Roles
from kernelwatch.worker.timers import host


class Machine:
    """Each call takes what `cost` says for its number, and then waits for a CPU as `wait` says."""

    has_check, roles = False, Roles()

    def __init__(self, cost, wait, has_setup, attributes):
        self.now = self.preempted = self.calls = 0

        def time_it():
            self.calls += 1
            waited = wait(self.calls)
            self.now += cost(self.calls) + waited
            self.preempted += waited

        vars(time_it).update(attributes, timer=lambda: self.now)
        if has_setup:
            time_it.setup = lambda: None
        self._benchmark = asv_time.TimeBenchmark("time_it", time_it, [time_it])

    def run_on_host(self, synchronize, restore):
        return asv_classes.run_on_host(self._benchmark, synchronize, restore)

    def attribute(self, name):
        return None


@pytest.fixture
def measure(monkeypatch):
    def measure(cost, wait=lambda call: 0, has_setup=True, **attributes):
        machine = Machine(cost, wait, has_setup, attributes)
        with monkeypatch.context() as patch:
            patch.setattr(time, "perf_counter", lambda: machine.now)
            patch.setattr(asv_time, "wall_timer", lambda: machine.now)
            patch.setattr(host, "seconds_preempted", lambda: machine.preempted)
            patch.setattr(host, "steady_malloc", bool)
            task = Time(Case(Benchmark("time_it", type="time")))
            return host.HostTimer(None).measure(lambda: machine, task), machine.calls

    return measure


@pytest.mark.parametrize("has_setup", [True, False])
@pytest.mark.parametrize("usual", [5e-5, 1e-3, 4e-3, 0.012])
@pytest.mark.parametrize(("period", "multiple"), [(8, 17), (3, 4), (2, 1.6)])
def test_a_stall_that_recurs_counts_as_in_the_mean(measure, usual, has_setup, period, multiple):
    mean = usual * statistics.mean([multiple] + [1] * (period - 1))
    for phase in range(period):
        costs = [usual * (multiple if call == phase else 1) for call in range(period)]
        sample, calls = measure(lambda call, costs=costs: costs[call % period], has_setup=has_setup)
        # A first sample that uses up the time is all that there is to go by.
        assert sample.values["value"] == pytest.approx(mean if calls > 3 else max(costs), rel=0.25)
        assert sample.values["value"] > 1.15 * usual


def test_a_time_says_whether_it_has_stalls(measure):
    assert measure(lambda call: 1e-3 * (1 + 16 * (call % 8 == 0)))[0].timer_revision == WITH_STALLS
    assert measure(lambda call: 1e-3)[0].timer_revision == WITHOUT_STALLS


@pytest.mark.parametrize("seed", range(10))
def test_two_hiccups_or_a_busy_scheduler_add_nothing(measure, seed):
    chance = random.Random(seed)
    hiccups = chance.sample(range(20, 100), 2)
    sample, _ = measure(lambda call: 0.02 if call in hiccups else 1e-3)
    assert sample.values["value"] == pytest.approx(1e-3)
    sample, _ = measure(lambda call: 1e-3, wait=lambda call: 3e-3 * (chance.random() < 0.3))
    assert sample.values["value"] == pytest.approx(1e-3)


def test_a_long_call_or_a_benchmarks_own_repeat_gets_no_further_calls(measure):
    assert measure(lambda call: 0.06)[1] < 5
    assert measure(lambda call: 1e-3, repeat=2, warmup_time=0)[1] == 2


def test_on_a_gpu_only_long_stalls_that_recur_count():
    assert median_with_stalls([1, 1, 1, 1, 1, 1, 1, 17] * 3) == 3
    assert median_with_stalls([1, 1, 2] * 8) == median_with_stalls([1] * 23 + [17]) == 1
