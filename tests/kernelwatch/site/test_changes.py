from pathlib import Path

import numpy as np
import pytest

from kernelwatch.judge.changes import find_changes
from kernelwatch.report.changes import Timeline
from kernelwatch.site.changes import changes_of, open_regressions
from kernelwatch.site.overview import Overview
from kernelwatch.store.history import CaseHistory, Details, History, read_histories
from kernelwatch.store.history_evidence import EvidenceLookup
from kernelwatch.store.methods import methods_of
from kernelwatch.store.result_file import Benchmark, Run
from tests.kernelwatch.site.sample import FASTER_FROM, SLOWER_FROM, Sample

LENGTH = 20


def open_levels(ours, peers=None, higher_is_better=False):
    """The indices of the levels that began a regression which still stands."""
    benchmark = Benchmark(
        "track", param_names=("provider",), peers=("peer",), higher_is_better=higher_is_better
    )
    noise = np.random.default_rng(0).normal(1, 0.001, LENGTH * len(ours))
    series = [
        CaseHistory(benchmark, (name,), None, np.repeat(levels, LENGTH) * noise)
        for name, levels in (("ours", ours), ("peer", peers or [1] * len(ours)))
    ]
    runs = tuple(Run(Path(), "m", "e", str(index), index) for index in range(len(noise)))
    changes = find_changes(History("m", "e", runs, tuple(series)), lambda *_: True)
    return [change.after.date / LENGTH for change in open_regressions(changes)]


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
    ("second_run", "found"), [({}, 3), ({"evidence": False}, 0), ({"gpu": "A100"}, 0)]
)
def test_two_commits_are_judged_by_their_evidence(tmp_path, second_run, found):
    sample = Sample(tmp_path, story=[SLOWER_FROM - 1, SLOWER_FROM])
    sample.paths[SLOWER_FROM].with_suffix(".evidence.jsonl").unlink()
    sample.store(SLOWER_FROM, **second_run)
    (history,), _ = read_histories(sample.results_dir, details=True)
    changes = changes_of(history, EvidenceLookup())
    described = [(c.series.params[:2], c.worse, c.step.confirmed) for c in changes]
    assert described == [(("'triton'", "True"), True, False)] * found


@pytest.mark.parametrize(("threshold", "found"), [(0.01, 6), (0.02, 0)])
def test_a_small_early_change_needs_a_cause(tmp_path, threshold, found):
    sample = Sample(tmp_path, story=[FASTER_FROM - 1, FASTER_FROM])
    path = sample.results_dir / "benchmarks.json"
    path.write_text(path.read_text().replace('"unit":', f'"threshold": {threshold}, "unit":'))
    (history,), _ = read_histories(sample.results_dir, details=True)
    assert len(changes_of(history, EvidenceLookup())) == found


def test_steps_that_noise_scatters_are_listed_under_one_commit(tmp_path):
    rng = np.random.default_rng(0)
    level = np.repeat([1, 1.03], 60)
    series = [
        CaseHistory(
            Benchmark(str(i)), (), None, level * rng.normal(1, 0.01, 120), Details.blank(120)
        )
        for i in range(30)
    ]
    runs = tuple(Run(tmp_path / "absent.json", "m", "e", str(i), i) for i in range(120))
    history, evidence = History("m", "e", runs, tuple(series)), EvidenceLookup()
    timeline = Timeline(history, changes_of(history, evidence), "date")
    assert any(change.after != runs[change.step.places[0].after] for change in timeline.changes)
    listed = Overview(timeline, methods_of(history), evidence).as_data()["regressions"]
    assert len({commit["hash"] for commit in listed}) == len(listed)
    assert max(listed, key=lambda commit: len(commit["rows"]))["hash"] == "60"
