"""The timers' own logic, on a model of a GPU: streams, a clock, and CUPTI's records."""

import contextlib
import itertools
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.record import GpuState
from kernelwatch.model.sample import Calibration
from kernelwatch.model.tasks import Time
from kernelwatch.worker import accelerators
from kernelwatch.worker.cuda import bursts, call_work, spans
from kernelwatch.worker.cuda.activations import activations_of
from kernelwatch.worker.cuda.allocations import CallMemory
from kernelwatch.worker.cuda.cupti import CuptiError
from kernelwatch.worker.stalls import mean_of_the_middle
from kernelwatch.worker.suites.instance import Roles
from kernelwatch.worker.timers import activities, device, graph, host_time
from kernelwatch.worker.timers.timer import NotTimeable, Unsuitable

CURRENT = 0


def task(timer=None, bound="memory"):
    return Time(Case(Benchmark("b.time_it")), Calibration(timer, bound=bound))


class Gpu:
    """In microseconds. A launch starts when the host has asked for it and its stream is free."""

    def __init__(self):
        self.now, self.free_at, self.records = 1, {}, []
        self._correlations = itertools.count()

    def launch(self, stream, duration):
        self.now += 2
        start = max(self.now, self.free_at.get(stream, 0))
        self.free_at[stream] = start + duration
        times = {"start": 1000 * start, "end": 1000 * (start + duration)}
        self.records.append(
            SimpleNamespace(correlation=next(self._correlations), stream=stream, **times)
        )

    def wait(self, *streams):
        ends = (self.free_at.get(each, 0) for each in streams or self.free_at)
        self.now = max([self.now, *ends]) + 3

    def sleep(self, seconds):
        self.now += round(1e6 * seconds)

    @contextlib.contextmanager
    def recording(self):
        self.records, found = [], []
        yield found
        found += reversed(self.records)


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    stream = SimpleNamespace(synchronize=lambda: gpu.wait(CURRENT))
    monkeypatch.setattr(torch.cuda, "synchronize", gpu.wait)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    for module in spans, bursts, host_time:
        clock = SimpleNamespace(perf_counter=lambda: gpu.now / 1e6, sleep=gpu.sleep)
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(accelerators, "gpu_wait", lambda: gpu.wait)
    monkeypatch.setattr(activities, "flush_cache", lambda: gpu.launch(CURRENT, 20))
    monkeypatch.setattr(device, "watch_call", lambda call: call() or CallMemory(0, 0, ()))
    monkeypatch.setattr(spans, "hold_stream", lambda _: gpu.launch(CURRENT, 1))
    for module in activities, graph:
        monkeypatch.setattr(module, "Cupti", lambda *_, **__: gpu)
    monkeypatch.setattr(accelerators, "jax_wait", lambda: None)
    gpu.device = device.Device.__new__(device.Device)
    gpu.device.graphs = SimpleNamespace(begin_case=lambda: None, capture=captured)
    gpu.device.monitor = SimpleNamespace(state=GpuState)
    gpu.device.flush = lambda: gpu.launch(CURRENT, 20)
    gpu.device.wait_until_quiet = lambda: None

    def one_span(prepare, timed, *_):
        prepare()
        timed()
        gpu.wait()
        return 1e-5, GpuState()

    monkeypatch.setattr(spans, "median_span", one_span)
    return gpu


def captured(call):
    raise graph.CaptureFailed


def factory(gpu, *launches, only_once=False):
    """Of instances that, as under asv, need the one before them torn down."""
    alive = set()

    def make():
        assert not alive
        alive.add(calls := itertools.count())
        gpu.launch(CURRENT, 500)

        def call():
            assert not (next(calls) and only_once)
            for each in launches:
                gpu.launch(*each)

        def check():
            assert gpu.now > max(gpu.free_at.values())

        return SimpleNamespace(
            roles=Roles(),
            call=call,
            check=check,
            teardown=lambda: alive.discard(calls),
            attribute=lambda _: None,
        )

    return make


@pytest.mark.parametrize("only_once", [False, True])
@pytest.mark.parametrize(
    ("launches", "microseconds"),
    [
        ([(1, 357)], 357),
        ([(CURRENT, 5), (1, 356)], 358),
        ([(CURRENT, 1), (1, 100), (1, 100)], 201),
        ([(1, 150), (2, 150)], 152),
    ],
)
def test_work_on_other_streams_is_noticed_and_timed(gpu, launches, microseconds, only_once):
    found = graph.GraphTimer(gpu.device).measure(
        factory(gpu, *launches, only_once=only_once), task()
    )
    assert found == Unsuitable("cupti", spoiled_the_process=True)
    make = factory(gpu, *launches, only_once=only_once)
    sample = activities.CuptiTimer(gpu.device).measure(make, task())
    assert (sample.calibration.timer, sample.cache) == ("cupti", "cold")
    assert sample.values["value"] == pytest.approx(microseconds / 1e6)
    assert sample.values["host_time"] == pytest.approx(2 * len(launches) / 1e6)


@pytest.mark.parametrize(
    ("bound", "microseconds", "pauses"),
    [("compute", 10_000, [0.03] * 5), ("compute", 400, []), ("memory", 10_000, [])],
)
def test_long_compute_bound_calls_each_get_a_rest(gpu, monkeypatch, bound, microseconds, pauses):
    slept = []
    monkeypatch.setattr(bursts, "rest", lambda: None)
    monkeypatch.setattr(activities, "time", SimpleNamespace(sleep=slept.append))
    make = factory(gpu, (1, microseconds))
    sample = activities.CuptiTimer(gpu.device).measure(make, task(bound=bound))
    assert slept == pytest.approx(pauses)
    assert sample.values["value"] == pytest.approx(microseconds / 1e6)


def test_one_off_work_on_another_stream_does_not_cost_a_case_its_graph(gpu, monkeypatch):
    monkeypatch.setattr(graph, "_has_cupti", lambda: False)
    instance = factory(gpu, (CURRENT, 400))()
    each_call, calls = instance.call, itertools.count()
    instance.call = lambda: gpu.launch(1, 5000) if next(calls) == 0 else each_call()
    found = graph.GraphTimer(gpu.device).measure(lambda: instance, task())
    assert found.instead == "events"


def test_a_call_that_cannot_be_captured_is_timed_without_the_hosts_waits(gpu):
    found = graph.GraphTimer(gpu.device).measure(factory(gpu, (CURRENT, 400)), task())
    assert found == Unsuitable("cupti", spoiled_the_process=True)


def test_a_driver_that_is_slow_after_each_call_does_not_cost_a_process(gpu, monkeypatch):
    def slow_after_a_launch():
        gpu.wait()
        gpu.now += 300 * bool(gpu.records)
        gpu.records = []

    monkeypatch.setattr(graph, "_has_cupti", lambda: False)
    monkeypatch.setattr(torch.cuda, "synchronize", slow_after_a_launch)
    assert spans.outlasts_the_stream(lambda: gpu.launch(CURRENT, 400))
    found = graph.GraphTimer(gpu.device).measure(factory(gpu, (CURRENT, 400)), task())
    assert found.instead == "events", "it went on to the capture, which fails in this model"
    found = graph.GraphTimer(gpu.device).measure(factory(gpu, (1, 400)), task())
    assert found.instead == "cupti"


def test_a_slow_wait_for_the_gpu_does_not_cost_a_case_its_graph(gpu, monkeypatch):
    monkeypatch.setattr(graph, "_has_cupti", lambda: False)
    monkeypatch.setattr(spans, "surely_outlasts_the_stream", lambda _: True)
    monkeypatch.setattr(spans, "outlasts_the_stream", lambda call: call() or gpu.wait() or True)
    timer = graph.GraphTimer(gpu.device)
    found = timer.measure(factory(gpu, (CURRENT, 400)), task())
    assert found == Unsuitable("graph", spoiled_the_process=True)
    again = timer.measure(factory(gpu, (CURRENT, 400)), task(timer="graph"))
    assert again.instead == "events", "it went on to the capture, which fails in this model"


def test_a_recorded_call_finds_its_activations_written_after_the_flush(gpu, monkeypatch):
    order = []
    monkeypatch.setattr(activities, "flush_cache", lambda: order.append("flush"))
    monkeypatch.setattr(
        activities, "rewrite_activations", lambda _: order.append("write") or gpu.launch(CURRENT, 9)
    )
    timer = activities.CuptiTimer(gpu.device)
    assert timer.measure(factory(gpu, (CURRENT, 4000)), task()).cache == "cold"
    assert set(order) == {"flush"}
    order.clear()
    recorded = Time(Case(Benchmark("b.time_it", recorded_calls=("b", 3))), task().calibration)
    sample = timer.measure(factory(gpu, (CURRENT, 4000)), recorded)
    assert (sample.cache, sample.values["value"]) == ("mixed", pytest.approx(4e-3))
    assert order == ["flush", "write"] * 6


@pytest.mark.parametrize(("only_once", "batch"), [(False, 25), (True, 1)])
def test_the_host_makes_recorded_calls_in_a_row_if_they_allow_it(
    gpu, monkeypatch, only_once, batch
):
    monkeypatch.setattr(activities, "rewrite_activations", lambda _: None)
    monkeypatch.setattr(activities, "host_values", lambda ready, _: {"host_time": len(ready())})
    recorded = Time(Case(Benchmark("b.time_it", recorded_calls=("b", 3))), task().calibration)
    make = factory(gpu, (CURRENT, 3), only_once=only_once)
    assert activities.CuptiTimer(gpu.device).measure(make, recorded).values["host_time"] == batch


@pytest.mark.parametrize("microseconds", [10, 900])
@pytest.mark.parametrize("busy_from", [0, 700, 1300, 8000, 10**9])
def test_the_host_time_in_paces_is_the_same_whenever_a_neighbour_comes(
    gpu, monkeypatch, microseconds, busy_from
):
    def work(length):
        gpu.now += length * (2 if gpu.now > busy_from else 1)

    monkeypatch.setattr(host_time, "_PATTERN", SimpleNamespace(match=lambda _: work(5)))
    values = host_time.host_values(lambda: [lambda: work(microseconds)] * 4, with_pace=True)
    assert round(1e6 * values["host_time"] / microseconds, 6) in (1, 1.5, 2)
    assert values["host_time"] / values["host_pace"] == pytest.approx(microseconds / 5)


def test_the_mean_of_the_middle_lies_between_two_ticks_and_ignores_an_outlier():
    assert mean_of_the_middle([32, 64, 32, 64, 32, 64, 32, 900]) == 48


def test_weights_and_caches_are_no_activations():
    x, up, rest = torch.ones(2), torch.ones(3), torch.ones(4)
    members = {"x": x, "upstream": [up], "module": torch.nn.BatchNorm1d(2), "eps": 1e-6}
    members |= {"gain": torch.nn.Parameter(rest), "wq": rest, "w_scale": rest, "k_cache": rest}
    members |= {"adjacency": rest.to_sparse()}
    found = activations_of(SimpleNamespace(members=members.items))
    assert list(map(id, found)) == [id(x), id(up)]


def test_the_wait_for_jax_is_not_part_of_the_time(gpu, monkeypatch):
    monkeypatch.setattr(accelerators, "jax_wait", lambda: lambda: gpu.launch(1, 7))
    sample = activities.CuptiTimer(gpu.device).measure(factory(gpu, (1, 50), (2, 9)), task())
    assert sample.values["value"] == pytest.approx(50e-6)


def test_without_cupti_or_without_work_there_is_no_time(gpu, monkeypatch):
    timer = activities.CuptiTimer(gpu.device)
    assert timer.measure(factory(gpu), task()) == Unsuitable("host")
    with pytest.raises(NotTimeable, match="no work"):
        timer.measure(factory(gpu), task(timer="cupti"))

    def missing(*_, **__):
        raise CuptiError("libcupti.so.13: cannot open shared object file")

    for module in activities, graph:
        monkeypatch.setattr(module, "Cupti", missing)
    assert graph.GraphTimer(gpu.device).measure(factory(gpu, (1, 500)), task()).instead == "cupti"
    with pytest.raises(NotTimeable, match=r"only CUPTI sees .* \(libcupti"):
        activities.CuptiTimer(gpu.device).measure(factory(gpu, (1, 50)), task())


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 20))))
def test_the_busy_time_counts_each_moment_once(launches):
    found = [SimpleNamespace(start=start, end=start + length) for start, length in launches]
    moments = {moment for each in found for moment in range(each.start, each.end)}
    assert call_work.busy_seconds(found) == len(moments) / 1e9


@pytest.mark.parametrize(
    ("probes", "pauses"),
    [([[100], [101]], 0), ([[100], [110, 110, 100]], 2), ([[100], [110] * 50, [110]], 50)],
)
def test_timing_waits_for_the_memory_to_be_quiet_but_not_for_ever(monkeypatch, probes, pauses):
    readings, slept = itertools.chain(*probes), []
    monkeypatch.setattr(spans, "span_seconds", lambda _: next(readings))
    monkeypatch.setattr(device, "time", SimpleNamespace(sleep=slept.append))
    card = device.Device.__new__(device.Device)
    card._quiet_seconds = float("inf")
    for _ in probes:
        card.wait_until_quiet()
    assert (len(slept), list(readings)) == (pauses, [])
