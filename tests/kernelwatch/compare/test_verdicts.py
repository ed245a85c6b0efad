import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kernelwatch.compare.intervals import ratio_interval
from kernelwatch.compare.verdicts import judge

values = st.lists(st.floats(1e-9, 1e9), min_size=1, max_size=12)


@pytest.mark.parametrize(("count", "trim"), [(3, 0), (5, 0), (6, 0.2), (11, 0.2)])
def test_the_interval_is_scipys(count, trim):
    before, after = np.random.default_rng(count).lognormal(0, [[0.01], [0.03]], (2, count))
    expected = stats.ttest_ind(np.log(after), np.log(before), equal_var=False, trim=trim)
    interval = ratio_interval(list(before), list(after), 0.005)
    assert [interval.low, interval.high] == pytest.approx(
        np.exp(expected.confidence_interval(0.99))
    )


@pytest.mark.parametrize("count", [3, 6, 12])
def test_the_interval_covers_the_truth(count):
    chance = random.Random(count)

    def draw(mean):
        return [mean * chance.lognormvariate(0, 0.02) for _ in range(count)]

    intervals = [ratio_interval(draw(1), draw(1.05), 0.005) for _ in range(1000)]
    assert sum(each.low <= 1.05 <= each.high for each in intervals) >= 980


@given(values, values)
def test_swapping_sides_or_direction_swaps_the_verdict(before, after):
    opposite = {"slower": "faster", "faster": "slower"}
    verdict = judge(before, after, 0.013)
    assert verdict.change.low <= verdict.change.ratio <= verdict.change.high
    assert judge(after, before, 0.013).kind == opposite.get(verdict.kind, verdict.kind)
    assert judge(before, after, 0.013, True).kind == opposite.get(verdict.kind, verdict.kind)


@pytest.mark.parametrize(
    ("before", "after", "kind", "blocks"),
    [
        ([100, 100.1, 99.9], [100.5, 100.4, 100.6], "same", False),
        ([100, 100.1, 99.9], [102, 102.1, 101.9], "slower", False),
        ([100, 100.3, 99.7], [100.5, 100.8, 100.2], "undecided", False),
        ([100, 105, 95], [100, 105, 95], "undecided", True),
        ([100], [200], "undecided", True),
        ([0, 0, 0], [0, 0, 0], "same", False),
        ([0, 0, 0], [512, 512, 512], "slower", False),
        ([512, 512, 512], [0, 0, 0], "faster", False),
        ([-10, -10, -10], [-9, -9, -9], "slower", False),
    ],
)
def test_verdicts(before, after, kind, blocks):
    verdict = judge(before, after, 0.01)
    assert (verdict.kind, verdict.blocks) == (kind, blocks)
    assert not math.isnan(verdict.change.ratio)


def test_a_wide_gap_shows_what_an_outlier_hides_from_the_interval():
    before, after = [1.0, 1.0, 1.1, 1.0, 1.4], [2.0, 2.1, 2.0, 9.0, 2.0]
    assert ratio_interval(before, after, 0.005).low < 1
    assert (judge(before, after, 0.1).kind, judge(after, before, 0.1).kind) == ("slower", "faster")
    assert judge(before, after, 0.2).kind == judge(before[1:], after, 0.1).kind == "undecided"


def test_two_speeds_are_compared_apart_unless_their_shares_moved():
    def processes(fast, slow):
        return [
            speed * (1 + i * 1e-4) for speed, n in ((22.5, fast), (25.5, slow)) for i in range(n)
        ]

    assert (
        stats.fisher_exact([[8, 4], [4, 8]]).pvalue
        > 0.01
        > stats.fisher_exact([[11, 1], [2, 10]]).pvalue
    )
    assert judge(processes(8, 4), processes(4, 8), 0.01).kind == "same"
    assert judge(processes(11, 1), processes(2, 10), 0.01).kind == "slower"
