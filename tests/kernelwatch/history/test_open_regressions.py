import numpy as np
import pytest

from kernelwatch.history.change import regressions_in
from kernelwatch.history.changes import find_changes
from kernelwatch.history.states import Triage, with_states
from kernelwatch.model.case import Benchmark
from kernelwatch.model.settings import Settings
from kernelwatch.store.history import read_histories
from tests.kernelwatch.made_up import history_of, track_of
from tests.kernelwatch.site.sample import SLOWER_FROM, Sample

LENGTH = 20


def judged(history):
    changes = find_changes(history, Settings())
    return with_states(history, changes, Settings(), Triage(history, Settings()))


def open_levels(ours, peers=None, higher_is_better=False):
    """The indices of the levels that began a regression which still stands."""
    benchmark = Benchmark(
        "track", param_names=("provider",), peers=("peer",), higher_is_better=higher_is_better
    )
    noise = np.random.default_rng(0).normal(1, 0.001, LENGTH * len(ours))
    series = [
        track_of(benchmark, np.repeat(levels, LENGTH) * noise, name)
        for name, levels in (("ours", ours), ("peer", peers or [1] * len(ours)))
    ]
    changes = judged(history_of(series, gpu_at=lambda index: index))
    return [change.after.date / LENGTH for change in changes if change.state == "open"]


@pytest.mark.parametrize(
    ("levels", "still_open"),
    [
        ([1, 1.2], [1]),
        ([1, 0.8], []),
        ([1, 1.2, 1], []),
        ([1, 1.2, 1.005], []),
        ([1, 1.2, 0.9], []),
        ([1, 1.2, 1.1], [1]),
        ([1, 1.2, 1, 1.2], [3]),
        ([1, 1.2, 1.5, 1.2], [1]),
        ([0, 4096, 0], []),
        ([0, 4096], [1]),
    ],
)
def test_a_regression_is_open_until_the_series_comes_back(levels, still_open):
    assert open_levels(levels) == still_open


def test_a_fall_is_the_regression_where_higher_is_better():
    assert open_levels([1, 0.8, 0.9], higher_is_better=True) == [1]
    assert open_levels([1, 0.8, 1], higher_is_better=True) == []


def test_new_hardware_neither_opens_nor_closes_a_regression():
    assert open_levels([1, 2], peers=[1, 2]) == []
    assert open_levels([1, 1.2, 0.6], peers=[1, 1, 0.5]) == [1]
    assert open_levels([1, 1.2, 2.4, 2], peers=[1, 1, 2, 2]) == []


@pytest.mark.parametrize(
    ("second_run", "confirmed"),
    [({}, True), ({"evidence": False}, False), ({"gpu": "A100"}, False)],
)
def test_two_commits_are_enough_for_a_step(tmp_path, second_run, confirmed):
    sample = Sample(tmp_path, story=[SLOWER_FROM - 1, SLOWER_FROM])
    sample.paths[SLOWER_FROM].with_suffix(".evidence.jsonl").unlink()
    sample.store(SLOWER_FROM, **second_run)
    (history,) = read_histories(sample.results_dir, pytest.fail)
    changes = find_changes(history, Settings())
    described = [(c.series.case.params[:2], c.worse, c.step.confirmed) for c in changes]
    assert described == [(("'triton'", "True"), True, confirmed)] * 3


def test_steps_that_noise_scatters_are_listed_under_one_commit():
    rng = np.random.default_rng(0)
    level = np.repeat([1, 1.03], 60)
    listed = (Benchmark.from_entry({"name": str(index)}) for index in range(30))
    history = history_of([track_of(each, level * rng.normal(1, 0.01, 120)) for each in listed])
    changes = judged(history)
    assert any(c.after != history.results[c.step.candidates[0].after] for c in changes)
    listed = regressions_in(changes)
    assert len({each.commit for each in listed}) == len(listed)
    assert max(listed, key=lambda each: len(each.changes)).commit == "60"
