from dataclasses import replace

import pytest

from kernelwatch.compare.causes import causes
from kernelwatch.compare.findings import findings
from kernelwatch.compare.pair import compare
from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.record import GpuState, Launch, Record, System
from kernelwatch.model.settings import Settings

NORM = Launch("norm", (128, 1, 1), (256, 1, 1), 64, 0, 32)
SYSTEM = System("cpu", "H100", "GPU-a", "580", {"triton": "3.6"})
BEFORE = Record(
    "b.time_it",
    values={"value": [1.0] * 3, "host_time": [1.0] * 3, "peak_memory": [0.0] * 3},
    method="graph",
    launches=(NORM,),
    gpu_states=(GpuState(1980),),
    system=SYSTEM,
)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        (
            {"launches": (replace(NORM, registers=168, spill_bytes=48),)},
            ["registers 64 -> 168, now spills 48 B"],
        ),
        ({"launches": (replace(NORM, grid=(64, 2, 1)),)}, ["grid 128 -> 64x2"]),
        ({"launches": (Launch("void fill<half>(int)"), NORM)}, ["2 launches, was 1 (adds fill)"]),
        ({"launches": (replace(NORM, name="other"),)}, ["kernel norm -> other"]),
        ({"values": {"peak_memory": [4096.0]}}, ["allocates 4,096 B more at its peak"]),
        (
            {"gpu_states": (GpuState(1425, ("power cap",)),)},
            ["SM clock 1980 -> 1425 MHz", "now throttled by power cap"],
        ),
        ({"system": replace(SYSTEM, libraries={"triton": "3.7"})}, ["triton 3.6 -> 3.7"]),
        ({"system": replace(SYSTEM, gpu_uuid="GPU-b")}, ["another H100: GPU-a -> GPU-b"]),
        ({"method": "events"}, ["timer graph -> events"]),
    ],
)
def test_causes(change, expected):
    assert causes(BEFORE, replace(BEFORE, **change)) == expected


def slowed(factor, method="b.time_it", provider="ours", size=1, metric="value", kernel="norm"):
    before = replace(BEFORE, launches=(replace(NORM, name=kernel),))
    after = replace(before, values={**before.values, metric: [factor] * 3})
    own = Benchmark(method, param_names=("provider", "size"), peers=("peer",))
    stored = own if metric == "value" else replace(own, name=method + metric, metric=metric)
    series = Series(Case(own, (provider, str(size))), stored)
    return compare(series, series.point(before), series.point(after), Settings())


def test_shapes_metrics_and_benchmarks_of_one_kernel_are_one_finding():
    one = [
        slowed(1.02),
        slowed(1.05, size=2),
        slowed(1.5, metric="host_time"),
        slowed(1.03, "c.time_it"),
    ]
    other = slowed(1.2, provider="second", kernel="other")
    first, second = findings([*one, other], ["slower"])
    assert first.comparisons == (other,)
    assert (second.worst, second.case_count, len(second.comparisons)) == (one[1], 3, 4)


@pytest.mark.parametrize(
    ("peer", "cause"),
    [
        (1.02, "the peers moved too, by +2.0%: perhaps the machine, not the code"),
        (1.0, "nothing in the evidence differs"),
    ],
)
def test_peers_tell_the_machine_from_the_code(peer, cause):
    (finding,) = findings([slowed(1.021), slowed(peer, provider="peer")], ["slower"])
    assert finding.causes == (cause,)
