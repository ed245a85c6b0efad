import pytest

from kernelwatch.model.case import Benchmark

RATES = """GB/s, GBps, GiB/sec, Gbps, GB / s, gbps, MB/S, bytes/cycle, TFLOP/s, TFLOPS,
tflops, TOPS, tokens per second, tokens_per_sec, tok/s/gpu, it/s, items/min, req/h,
ops/ms, ops/µs, fps, QPS, IOPS, MHz, samples s^-1, s⁻¹, itemsPerSecond, per second, throughput"""
COSTS = "seconds, s, ms, ps, µs, us, cycles, bytes, MiB, s/it, ms/token, ms per step, bytes/sample"
EITHER = "%, unit, x, score, steps, ulps, warps, eps, ops, loss, tokens"


def direction(unit, **entry):
    benchmark = Benchmark.from_entry({"name": "b", "unit": unit.strip(), **entry})
    return benchmark.higher_is_better, benchmark.direction_is_assumed


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        (RATES, (True, False)),
        (COSTS, (False, False)),
        (EITHER, (False, True)),
        ("GFLOPs", (True, True)),
    ],
    ids=["rates", "costs", "either", "a count or a rate"],
)
def test_a_unit_tells_the_direction_or_admits_that_it_cannot(units, expected):
    assert [unit for unit in units.split(",") if direction(unit) != expected] == []


def test_a_declared_direction_rules():
    assert direction("errors/s", higher_is_better=False) == (False, False)
    assert direction("%", higher_is_better=True) == (True, False)
