"""The Compare page's verdicts, held against the judge's on the same examples."""

import json
import random
import statistics
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from kernelwatch import site
from kernelwatch.compare.causes import system_differences
from kernelwatch.compare.digests import output_differences
from kernelwatch.compare.pair import compare, nothing_changed
from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.digests import Digest, Sketch
from kernelwatch.model.record import Launch, Point, Record, System, as_dict
from kernelwatch.model.settings import Settings
from kernelwatch.site.parts import LaunchChanges

pytestmark = pytest.mark.xdist_group("site")


@pytest.fixture(scope="module")
def page(browser):
    page = browser.new_page()
    for name in ("format.js", "intervals.js", "judge.js", "digests.js"):
        page.add_script_tag(path=Path(site.__file__).with_name("static") / name)
    yield page
    page.close()


def example(chance):
    """Steady, noisy, two-valued, constant or signed processes, with or without evidence."""
    noise, count = chance.choice([0, 0.001, 0.01, 0.05]), chance.choice([1, 2, 3, 5, 6, 12])
    speeds = chance.choice([[1], [1], [1, 1.13], [1] * 9 + [1.6], [-1], [0]])
    has_evidence = chance.random() < 0.85

    def side(factor, count):
        values = [factor * chance.choice(speeds) * chance.gauss(1, noise) for _ in range(count)]
        method = chance.choice(methods)
        return {
            "value": statistics.median(values),
            "processes": values if has_evidence else [],
            "interval": [min(values), max(values)] if count > 1 else None,
            "threshold": threshold,
            "signature": chance.choice(signatures),
            "quick": chance.random() < 0.1,
            "method": method,
            "timerRevision": chance.choice(revisions.get(method, [None])),
            "onTheHost": method in ("host", None),
            **chance.choice([{}, {}, {}, {"overwrites": ["x"]}, {"restored": ["x"]}]),
        }

    signatures = chance.choice([[None], ["a"], ["a", "b", None]]) if has_evidence else [None]
    revisions = {"graph": chance.choice([[2], [1, 2]]), "host": chance.choice([[2], [None, 2, 3]])}
    timers = [["host"], ["graph"], ["graph"], ["graph", "cupti", "host"], ["events", "cupti"]]
    methods = chance.choice(timers) if has_evidence else [None]
    threshold = chance.choice([0.01, 0.03, 0.1])
    is_rate = has_evidence and count > 1 and speeds[0] > 0 and chance.random() < 0.2
    direction = {"higherIsBetter": is_rate or chance.random() < 0.3, "isRate": is_rate}
    other_count = chance.choice([count, count, 1, 5]) if not is_rate else count
    factor = chance.choice([1, 1.004, 1.006, 1.008, 1.02, 0.98, 1.12, 0.85, 2])
    return [side(1, count), side(factor, other_count), direction, chance.choice([0.005, 1e-5])]


def judged_in_python(before, after, direction, alpha):
    is_rate, higher = direction["isRate"], direction["higherIsBetter"]
    own = Benchmark("b", threshold=before["threshold"], higher_is_better=higher and not is_rate)
    rate = Benchmark("r", derived_from="b", metric="bandwidth", higher_is_better=True)

    def point(side):
        facts = {"signature": side["signature"], "quick": side["quick"]}
        facts |= {"method": side["method"], "timer_revision": side["timerRevision"]}
        facts |= {key: side.get(key) for key in ("overwrites", "restored")}
        record = (
            Record("b", values={"value": side["processes"]}, **facts) if side["processes"] else None
        )
        interval = dict(zip(("ci_99_a", "ci_99_b"), side["interval"] or (), strict=False))
        return Point(side["value"], interval, record=record)

    series = Series(Case(own), rate if is_rate else own)
    return compare(series, point(before), point(after), Settings(), alpha).status


def in_the_page(page, function, examples):
    # One string travels far more quickly than many objects.
    calls = f"text => JSON.stringify(JSON.parse(text).map((each) => {function}(...each)))"
    return json.loads(page.evaluate(calls, json.dumps(examples, default=as_dict)))


def test_the_page_and_the_judge_agree(page):
    chance = random.Random(0)
    examples = [example(chance) for _ in range(1500)]
    expected = [judged_in_python(*each) for each in examples]
    assert in_the_page(page, "judgePair", examples) == expected
    assert len(Counter(expected)) == 4 and min(Counter(expected).values()) > 100


def test_the_pages_quantiles_are_scipys(page):
    points = [[f, alpha] for f in (1, 1.3, 2, 4.7, 22, 200) for alpha in (0.005, 1e-4, 1e-7)]
    found = page.evaluate("all => all.map((each) => studentQuantile(...each))", points)
    assert found == pytest.approx([stats.t.isf(alpha, f) for f, alpha in points], rel=1e-4)


def pair_of_records(chance):
    """Alike, but for a few edits."""
    system = System("Xeon", "H100", "GPU-1", "580", {"torch": "2.11", "triton": "3.6"})
    systems = [
        *[{}] * 12,
        *({name: value} for name in ("gpu", "gpu_uuid", "driver") for value in ("other", None)),
        *({"libraries": {name: "9"}} for name in ("torch", "vllm")),
        {"cpu": "EPYC"},
    ]
    edits = [
        *[{}] * 25,
        *({"code": value} for value in ("other", None)),
        *({"spill_bytes": value} for value in (8, None)),
        *({"name": value} for value in ("renamed", "memset")),
        {"code": None, "attributes": ("PDL",)},
        *({"attributes": ("PDL",)}, {"grid": (2, 1, 1)}, {"registers": 40}, {"count": 2}),
    ]

    def record():
        names = chance.choice([*["ab"] * 8, "ba", "abc", ""])
        launches = (Launch(name, (1, 1, 1), (32, 1, 1), code=name) for name in names)
        return Record(
            "b",
            system=replace(system, **chance.choice(systems)),
            launches=tuple(replace(each, **chance.choice(edits)) for each in launches),
            signature=chance.choice([None, None, "a", "a", "b"]),
        )

    return record(), record()


def as_published(records):
    changes = LaunchChanges()
    for part, record in enumerate(records):
        changes.add(0, 0, part, record)
    sides = (
        {"part": part, "signature": record.signature, "system": record.system}
        for part, record in enumerate(records)
    )
    return [*sides, changes.pairs()]


def test_the_page_and_the_judge_agree_on_what_differs(page):
    chance = random.Random(0)
    pairs = [pair_of_records(chance) for _ in range(1000)]
    alike = [nothing_changed(False, *(Point(record=each) for each in pair)) for pair in pairs]
    examples = list(map(as_published, pairs))
    assert in_the_page(page, "ranAlike", examples) == alike and 150 < sum(alike) < 850
    systems = [[record.system for record in pair] for pair in pairs]
    expected = [system_differences(*pair) for pair in systems]
    assert in_the_page(page, "systemDifferences", systems) == expected


def pair_of_digests(chance):
    def sketch(name):
        numbers = [chance.choice([0, 1, 1, 1]) * chance.randint(2**17, 2**18)]
        numbers += [chance.randint(-numbers[0], numbers[0]) for _ in range(6)]
        return Sketch(name, "f[8]", -9, tuple(numbers), chance.choice([1e-12, 5e-5, 0.016]))

    def edited(old):
        by = chance.choice([1, 10, 3000, 10**7])
        numbers = tuple(each + chance.randint(0, by) for each in old.numbers)
        edits = [{"name": f"{old.name}2"}, {"form": "f[7]"}, {"not_finite": chance.randint(1, 2)}]
        edit = chance.choice([*[{}] * 9, *[{"numbers": numbers}] * 4, {"exponent": -8}, *edits])
        return replace(old, **edit)

    old = [sketch(name) for name in "abcdefgh"[: chance.choice([1, 1, 2, 8])]]
    new = chance.choice([[], [], [sketch("z")]]) + list(map(edited, old))
    new = new[chance.choice([0, 0, 0, 1]) :][:8]
    return Digest("in", tuple(old)), Digest(chance.choice([*["in"] * 9, "other"]), tuple(new))


def test_the_page_and_the_judge_agree_on_outputs(page):
    chance = random.Random(0)
    pairs = [pair_of_digests(chance) for _ in range(600)]
    expected = [output_differences(*(Record("b", digest=d) for d in pair)) for pair in pairs]
    assert in_the_page(page, "outputDifferences", pairs) == expected
    assert expected.count(None) > 30 and expected.count([]) > 100 < sum(map(bool, expected))
