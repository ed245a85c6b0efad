"""Signatures in records, and what the judge makes of them and of a revised timer."""

import json
import random
from dataclasses import replace

import pytest

from kernelwatch.compare.causes import causes
from kernelwatch.compare.launches import matched
from kernelwatch.compare.pair import compare
from kernelwatch.model.case import Benchmark
from kernelwatch.model.inspection import Inspection, signed
from kernelwatch.model.record import WITH_STALLS, WITHOUT_STALLS, Launch, Ranks, Record
from kernelwatch.model.settings import Settings
from kernelwatch.store.evidence import parse_line
from tests.kernelwatch.made_up import series_of

NORM = Launch("norm", (128, 1, 1), (256, 1, 1), 32, 0, 0, "a", seconds=1e-5)
FILL = replace(NORM, name="void at::elementwise<4, at::FillFunctor<float>>(int)", code="b")
COPY = Launch("memcpy", attributes=("512 B",), seconds=1e-6)
SERIES = series_of(Benchmark("b.time_it", "seconds"))


def record_of(*launches, method="events", other_ranks=()):
    values = {"value": [sum(each.seconds for each in launches)]}
    record = Record("b.time_it", method=method, values=values)
    return signed(record, Inspection(launches, other_ranks=other_ranks))


def test_all_that_a_launch_does_counts_but_its_name_and_time():
    changes = {"code": "z", "grid": (1, 1, 1), "block": (1, 1, 1), "shared_bytes": 8}
    changes |= {"attributes": ("cluster 2x1x1",)}
    calls = [(replace(NORM, **{name: value}), COPY) for name, value in changes.items()]
    calls += [(NORM, COPY), (COPY, NORM), (NORM,), (NORM, replace(COPY, attributes=("4 B",)))]
    assert len({record_of(*each).signature for each in calls}) == len(calls)
    assert record_of(NORM).signature == record_of(replace(NORM, name="n", seconds=1)).signature
    assert record_of(NORM).signature != record_of(NORM, other_ranks=((FILL,),)).signature


def test_no_launch_or_a_doubt_is_no_signature():
    assert record_of().signature is None
    record = signed(Record("b", method="events"), Inspection((NORM,), "lost records"))
    assert (record.signature, record.no_signature) == (None, "lost records")


def test_a_signature_must_fit_the_launches_that_were_timed():
    timed = Record("b", method="graph", launches=(replace(NORM, code=None, seconds=None),))
    assert signed(timed, Inspection((NORM,))).launches == (NORM,)
    other = signed(timed, Inspection((replace(NORM, block=(64, 1, 1)),)))
    assert (other.signature, other.launches) == (None, timed.launches)
    assert "other kernels than the timed one" in other.no_signature


def test_a_long_list_is_stored_folded_and_read_back_whole():
    record = record_of(*[NORM, FILL, COPY] * 50, method="steps")
    assert [(each.count, each.seconds) for each in record.launches] == [(50, 5e-4)] * 2 + [
        (50, 5e-5)
    ]
    assert parse_line(record.to_json().encode()) == record
    (plain,) = json.loads(Record("b", launches=(Launch("k"),)).to_json())["launches"]
    assert list(plain) == ["name", "grid", "block", "registers", "spill_bytes", "shared_bytes"]


def chain(**changes):
    return record_of(*[NORM] * 36, replace(NORM, **changes), *[NORM] * 27)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (record_of(NORM), record_of(NORM), ["no kernel's machine code or launch changed"]),
        (record_of(NORM), record_of(replace(NORM, code="z")), ["machine code of norm changed"]),
        (
            record_of(NORM),
            record_of(replace(NORM, attributes=("programmatic launch 1",))),
            ["no kernel's machine code changed", "attributes none -> programmatic launch 1"],
        ),
        (
            chain(),
            chain(seconds=5e-5),
            [
                "no kernel's machine code or launch changed",
                "grew most in launch 37 of 64, norm: 10μs -> 50μs",
            ],
        ),
        (
            chain(seconds=5e-5),
            chain(grid=(1, 1, 1)),
            [
                "no kernel's machine code changed",
                "norm: grid 128 -> 1",
                "shrank most in launch 37 of 64, norm: 50μs -> 10μs",
            ],
        ),
        (
            record_of(NORM),
            record_of(FILL, NORM),
            [
                "2 launches, was 1 (adds at::elementwise<FillFunctor>)",
                "no other kernel's machine code changed",
                "grew most in launch 1 of 2, at::elementwise<FillFunctor>: none -> 10μs",
            ],
        ),
        (
            record_of(NORM, NORM, method=None),
            record_of(NORM, replace(NORM, code="z"), method=None),
            ["machine code of norm changed"],
        ),
        (
            record_of(NORM, other_ranks=((NORM,),)),
            replace(record_of(NORM, other_ranks=((FILL,),)), ranks=Ranks(2, "nccl")),
            ["no kernel's machine code changed on rank 0"],
        ),
        (replace(record_of(NORM), signature=None), record_of(NORM), []),
        (
            record_of(NORM),
            replace(record_of(NORM), signature=None, no_signature="no CUPTI"),
            ["the machine code is unknown: no CUPTI"],
        ),
    ],
)
def test_causes(before, after, expected):
    assert causes(before, after) == expected


def test_matching_keeps_every_launch_once_and_in_order():
    chance = random.Random(0)
    kinds = [NORM, FILL, COPY, replace(NORM, code="z"), replace(NORM, grid=(1, 1, 1))]
    for _ in range(300):
        before, after = (chance.choices(kinds, k=chance.randrange(8)) for _ in range(2))
        matches = matched(before, after)
        assert [each.before for each in matches if each.before] == before
        assert [each.after for each in matches if each.after] == after
        assert any(each.differs for each in matches) == (before != after)


def status(before, after, old=None, new=None):
    records = (
        Record("b.time_it", values={"value": values}, **({"method": "graph"} | (facts or {})))
        for values, facts in ((before, old), (after, new))
    )
    return compare(SERIES, *map(SERIES.point, records), Settings()).status


@pytest.mark.parametrize(
    ("after", "signature", "expected"),
    [
        ([1.004], "a", "same"),
        ([1.006], "a", "undecided"),
        ([1.0], "b", "undecided"),
        ([1.04], "a", "slower"),
        ([1.019, 1.02, 1.021, 1.02, 1.02], "b", "slower"),
        ([0.99, 1.02, 1.05, 1.0, 1.04], "b", "undecided"),
    ],
)
def test_a_result_of_one_process(after, signature, expected):
    assert status([1.0], after, {"signature": "a"}, {"signature": signature}) == expected


@pytest.mark.parametrize(
    ("factor", "revision", "expected"),
    [(1.03, None, "slower"), (1.03, 2, "undecided"), (1.06, 2, "slower"), (1.001, 2, "same")],
)
def test_a_small_shift_across_a_revision_of_the_timer_is_no_verdict(factor, revision, expected):
    values = [1, 1.0001, 0.9999]
    assert (
        status(values, [factor * v for v in values], new={"timer_revision": revision}) == expected
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (None, WITH_STALLS, "undecided"),
        (None, WITHOUT_STALLS, "slower"),
        (WITHOUT_STALLS, WITH_STALLS, "slower"),
    ],
)
def test_stalls_are_the_timers_only_if_the_earlier_one_could_not_see_them(old, new, expected):
    facts = ({"method": "host", "timer_revision": each} for each in (old, new))
    assert status([1, 1.01, 0.99], [3, 3.01, 2.99], *facts) == expected
