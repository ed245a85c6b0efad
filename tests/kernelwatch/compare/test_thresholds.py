from dataclasses import replace

import pytest

from kernelwatch.compare.thresholds import threshold_for
from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.record import Record
from kernelwatch.model.settings import Settings

MEMORY, COMPUTE = (Record("b", method="graph", bound=bound) for bound in ("memory", "compute"))


def series(metric="value", **declared):
    own = Benchmark("b.time_it", **declared)
    derived = Benchmark(f"b.track_it_{metric}", derived_from=own.name, metric=metric)
    return Series(Case(own), own if metric == "value" else derived)


@pytest.mark.parametrize(
    ("metric", "record", "threshold"),
    [
        ("value", MEMORY, 0.01),
        ("value", COMPUTE, 0.03),
        ("tflops", COMPUTE, 0.03),
        ("peak_memory", COMPUTE, 0.01),
        ("host_time", MEMORY, 0.1),
        ("value", replace(MEMORY, method="host"), 0.1),
        ("value", Record("b"), 0.1),
        ("value", None, 0.1),
    ],
)
def test_defaults(metric, record, threshold):
    assert threshold_for(series(metric), record, Settings()) == threshold


def test_the_setting_beats_the_benchmark_and_a_rate_follows_its_time():
    settings = Settings(thresholds={"time_it": 0.2, "": 0.5})
    for metric in ("value", "bandwidth"):
        assert threshold_for(series(metric, threshold=0.05), MEMORY, Settings()) == 0.05
        assert threshold_for(series(metric, threshold=0.05), MEMORY, settings) == 0.2
    assert threshold_for(series("host_time"), MEMORY, settings) == 0.5


@pytest.mark.parametrize("name", ["b.time_it(128)", r"time_it\(128\)", "b.time_it(size=128)"])
def test_the_setting_can_name_one_case(name):
    def threshold(size, metric):
        whole = series(metric, param_names=("size",))
        case = Series(Case(whole.case.benchmark, (size,)), whole.benchmark)
        return threshold_for(case, MEMORY, Settings(thresholds={name: 0.2, "time_it$": 0.3}))

    metrics = "value", "bandwidth", "host_time"
    assert [threshold("128", metric) for metric in metrics] == [0.2, 0.2, 0.1]
    assert [threshold("1", metric) for metric in metrics] == [0.3, 0.3, 0.1]
