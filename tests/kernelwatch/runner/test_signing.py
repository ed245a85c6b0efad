"""Where there is room, the first round traces its cases beside the timers."""

import pytest

from kernelwatch.model.case import Benchmark, Case, cases_of
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.record import Launch
from kernelwatch.model.sample import Calibration, Failure, Sample
from kernelwatch.model.tasks import Trace
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner
from tests.kernelwatch.fake_host import GPU, FakeHost
from tests.kernelwatch.made_up import series_of
from tests.kernelwatch.runner.simulated import BUILDS


@pytest.mark.parametrize(
    ("lanes", "timer", "restored", "fails_at_first", "traces"),
    [
        (4, "graph", None, False, [None]),
        (3, "graph", None, False, ["graph"]),
        (4, "events", None, False, [None, "events"]),
        (4, "graph", ("x",), False, [None, "graph"]),
        (4, "graph", None, True, [None, "graph"]),
    ],
)
def test_an_early_trace_stands_only_if_a_later_one_would_do_the_same(
    lanes, timer, restored, fails_at_first, traces
):
    asked = {build: [] for build in BUILDS}

    def answer(build, task):
        if not isinstance(task, Trace):
            launches = (Launch("k"),)
            return Sample({"value": 1.0}, Calibration(timer), launches=launches, restored=restored)
        asked[build].append(task.timed_by)
        if fails_at_first and task.timed_by is None:
            return Failure("out of memory")
        return Inspection((Launch("k", code=build.commit),))

    runner = Runner(host := FakeHost(answer, GPU))
    host.lane_count = lanes
    cases = cases_of([series_of(Benchmark("b.time_it", "seconds", type="time"), "0")])
    runner.signer.expected.update(cases)
    runner.signer.sign(samples := runner.measure(BUILDS, cases, FixedRounds(last=1)))
    assert list(asked.values()) == [traces, traces]
    assert [record.launches[0].code for record in samples.records(*cases)] == ["base", "head"]


def test_each_process_warms_its_providers_up_before_it_times_any_launch(monkeypatch):
    def answer(build, task):
        if not isinstance(task, Trace):
            return Sample({"value": 1.0}, Calibration("graph"), launches=(Launch("k"),))
        # Like an autotuner's, the first call is no guide.
        return Inspection((Launch("k", code="timed" if task.wanted else "cold", seconds=1e-6),))

    monkeypatch.setattr("kernelwatch.runner.signing.usable_cores", lambda: 2)
    benchmark = Benchmark("b.time_it", "seconds", type="time", param_names=("provider", "n"))
    cases = [Case(benchmark, (provider, str(n))) for provider in "abcd" for n in range(20)]
    runner = Runner(host := FakeHost(answer, GPU), for_storage=True)
    samples = runner.measure(BUILDS[:1], cases, FixedRounds(last=1))
    traced = [tasks for _, tasks in host.processes if isinstance(tasks[0], Trace)]
    assert [[t.case.provider for t in tasks[:2]] for tasks in traced] == [["a", "b"], ["c", "d"]]
    assert all([bool(t.wanted) for t in tasks] == 2 * [False] + 40 * [True] for tasks in traced)
    assert {samples.record(BUILDS[0], case).launches[0].code for case in cases} == {"timed"}
