from dataclasses import replace

import numpy as np
import pytest

from kernelwatch.compare.pair import compare
from kernelwatch.history.changes import find_changes, with_rates
from kernelwatch.history.steps.detector import find_steps
from kernelwatch.model.case import Benchmark, Series
from kernelwatch.model.record import Point, Record
from kernelwatch.model.settings import Settings
from tests.kernelwatch.made_up import history_of, track_of

NORM = Benchmark("time_norm", "seconds", param_names=("rows", "provider"), peers=("'vllm'",))


def stepping(ratio, at=30, count=60, sigma=0.002, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(1, sigma, count) * np.where(np.arange(count) >= at, ratio, 1)


def changes_of(tracks, new_gpu_at=None):
    history = history_of(tracks, lambda index: new_gpu_at is not None and index >= new_gpu_at)
    return find_changes(history, Settings())


def suite(rows):
    return [track_of(Benchmark(str(i), "seconds"), row) for i, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("higher_is_better", "ratio", "worse"),
    [(False, 2, True), (False, 0.5, False), (True, 2, False), (True, 0.5, True)],
)
def test_direction(higher_is_better, ratio, worse):
    benchmark = Benchmark("track", higher_is_better=higher_is_better)
    (change,) = changes_of([track_of(benchmark, stepping(ratio))])
    assert change.worse is worse


@pytest.mark.parametrize(
    ("ours", "peers", "new_gpu_at", "by_machine"),
    [
        (1.02, 1.02, 30, True),
        (1.33, 1.3, 30, True),
        (0.7, 0.7, 30, True),
        (1.02, 1.02, None, False),
        (1.02, 1.02, 10, False),
        (1.02, 1.0, 30, False),
        (1.1, 1.02, 30, False),
        (1.1, 0.9, 30, False),
    ],
)
def test_a_machine_change_needs_a_new_gpu_and_peers_that_moved_alike(
    ours, peers, new_gpu_at, by_machine
):
    series = [
        track_of(NORM, stepping(ours), "1", "'triton'"),
        track_of(NORM, stepping(peers, seed=1), "1", "'vllm'"),
    ]
    (change,) = [each for each in changes_of(series, new_gpu_at) if each.series == series[0].series]
    assert change.excuse == ("machine" if by_machine else None)


@pytest.mark.parametrize(("higher_is_better", "ratio"), [(True, 0.5), (False, 2)])
def test_a_scripts_own_metric_follows_the_time_in_its_own_direction(higher_is_better, ratio):
    time = Benchmark("time_plot", "seconds")
    own = Benchmark(
        "track", derived_from=time.name, metric="script", higher_is_better=higher_is_better
    )
    tracks = [track_of(time, stepping(2)), track_of(own, 7 * stepping(ratio))]
    tracks[1] = replace(tracks[1], series=Series(tracks[0].series.case, own))
    history = history_of(tracks)
    _, restated = with_rates(history, find_changes(history, Settings()))
    assert (restated.worse, restated.step.ratio) == (True, pytest.approx(ratio, rel=0.01))

    records = (Record(time.name, values={"value": [t, 1.001 * t, t]}) for t in (1, 2))
    points = (Point(1.0, record=each) for each in records)
    verdict = compare(tracks[1].series, *points, Settings()).verdict
    assert (verdict.kind, verdict.change.ratio) == ("slower", pytest.approx(ratio))


def test_the_peer_at_the_same_shape_is_the_control():
    moves = {("1", "'triton'"): 1.3, ("1", "'vllm'"): 1, ("2", "'vllm'"): 1.3, ("3", "'vllm'"): 1.3}
    series = [track_of(NORM, stepping(ratio), *case) for case, ratio in moves.items()]
    regressions = [each for each in changes_of(series, new_gpu_at=30) if not each.excuse]
    assert [each.series.case.params for each in regressions] == [("1", "'triton'")]


def test_a_new_gpu_without_peers_accounts_for_nothing():
    (change,) = changes_of(suite([stepping(1.1)]), new_gpu_at=30)
    assert not change.excuse


def test_nothing_is_suspected_at_the_end_of_a_replaced_version():
    old, new = stepping(1.2, at=29), stepping(1.2, at=59)
    values = np.concatenate([old[:30], new[30:]])
    changes = changes_of([track_of(NORM, values, versions=["1"] * 30 + ["2"] * 30)])
    assert [(each.after.commit, each.step.confirmed) for each in changes] == [("59", False)]


def test_faint_steps_of_many_cases_gather_at_their_common_commit():
    rows = [stepping(1.025, 100, 200, sigma=0.01, seed=seed) for seed in range(20)]
    assert len({step.candidates[0].after for row in rows for step in find_steps(row)}) > 2
    assert [each.after.commit for each in changes_of(suite(rows))] == ["100"] * 20


def test_a_sharp_step_keeps_its_commit_beside_a_crowded_one():
    changes = changes_of(suite([stepping(1.1, seed=s) for s in range(20)] + [stepping(1.1, 31)]))
    assert [each.after.commit for each in changes] == ["30"] * 20 + ["31"]


def test_a_small_step_shows_although_runs_land_on_different_hosts():
    rng = np.random.default_rng(0)
    hosts = rng.choice([1, 0.8, 0.6], 300, p=[0.75, 0.15, 0.1])
    hosts[148:152] = 1
    rows = [
        stepping(1.04 if seed == 0 else 1, 150, 300, 0.005, seed) * hosts ** rng.uniform(0.7, 1.3)
        for seed in range(12)
    ]
    assert find_steps(rows[0]) == []
    found = [(c.series.benchmark.name, c.after.commit) for c in changes_of(suite(rows))]
    assert found == [("0", "150")]


def test_a_brief_slowdown_of_everything_shows_on_a_steady_host():
    rows = [stepping(1.2, 100, 200, seed=seed) for seed in range(12)]
    changes = changes_of(suite([row / np.where(np.arange(200) >= 105, 1.2, 1) for row in rows]))
    assert [each.after.commit for each in changes] == ["100"] * 12 + ["105"] * 12


@pytest.mark.parametrize("visit", [slice(200, 204), slice(298, 300)])
def test_a_few_runs_in_a_row_on_another_host_are_no_change(visit):
    hosts = np.ones(300)
    hosts[visit], hosts[visit.start - 10] = 0.7, 0.6
    # The first benchmark is blind to one kind of host, so alone it would trust the visit.
    blind = stepping(1, count=300) * hosts
    hosts[3::4] *= 0.85
    assert find_steps(blind)
    rows = [blind, *(stepping(1, count=300, seed=seed) * hosts for seed in range(1, 12))]
    assert changes_of(suite(rows)) == []


@pytest.mark.parametrize(
    ("metric", "threshold", "ratio", "found"),
    [
        ("host_time", None, 1.05, 0),
        ("host_time", None, 1.15, 1),
        ("host_time", 0.02, 1.05, 1),
        ("value", None, 1.05, 1),
    ],
)
def test_host_time_must_move_by_a_tenth_by_default(metric, threshold, ratio, found):
    benchmark = Benchmark("track", "seconds", threshold=threshold, metric=metric)
    assert len(changes_of([track_of(benchmark, stepping(ratio))])) == found
