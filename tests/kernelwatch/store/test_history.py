import json
import math

import numpy as np
import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from kernelwatch.store.history import read_histories


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "results [old] copy"
    folder.mkdir()
    (folder / "benchmarks.json").write_text('{"version": 2}')
    return folder


def save(folder, day, values, params=(), version="v1", machine="box", environment="py3"):
    """Written by asv itself. Hashes sort against the dates."""
    commit = f"{99 - day:02}" * 20
    results = Results({"machine": machine}, {}, commit, day * 86_400_000, "3", environment, {})
    empty = [None] * len(values)
    results.add_result(
        {"name": "time_a", "params": list(params), "version": version},
        BenchmarkResult(values, empty, empty, 0, "", None),
    )
    results.save(str(folder))
    return folder / machine / f"{commit[:8]}-{environment}.json"


def read(folder):
    problems = []
    return read_histories(folder, problems.append), problems


def table(history):
    parts = [part for track in history.tracks for part in track.by_version()]
    return {(p.series.case.params, p.versions[p.measured[0]]): p.values for p in parts}


def test_cases_keep_their_series_as_parameters_change_but_not_as_versions_do(folder):
    save(folder, 1, [1.0, 2.0], [["'a'", "'b'"], ["8"]])
    save(folder, 2, [3.0, 4.0, 5.0], [["'c'", "'b'", "'a'"], ["8"]])
    save(folder, 3, [6.0], [["'a'"], ["8"]], version="v2")
    (history,), problems = read(folder)
    expected = {
        (("'a'", "8"), "v1"): [1, 5, np.nan],
        (("'b'", "8"), "v1"): [2, 4, np.nan],
        (("'c'", "8"), "v1"): [np.nan, 3, np.nan],
        (("'a'", "8"), "v2"): [np.nan, np.nan, 6],
    }
    np.testing.assert_equal(table(history), expected)
    assert problems == []


def test_machines_and_environments_are_told_apart_by_content_not_by_folder(folder):
    save(folder, 1, [1.0])
    (folder / "box").rename(folder / "some [other] name")
    save(folder, 2, [2.0])
    save(folder, 1, [3.0], environment="py4")
    save(folder, 1, [4.0], machine="rack 2")
    histories, _ = read(folder)
    assert [(h.machine, h.environment, h.tracks[0].values.tolist()) for h in histories] == [
        ("box", "py3", [1, 2]),
        ("box", "py4", [3]),
        ("rack 2", "py3", [4]),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_copies_and_stray_files_do_no_harm(folder, encoding):
    path = save(folder, 1, [1.0])
    path.write_text(path.read_text(), encoding=encoding)
    path.with_name("copy (1).json").write_bytes(path.read_bytes())
    (folder / "box" / "notes.txt").write_text("{")
    (folder / "box" / "loop").symlink_to(folder)
    (history,), problems = read(folder)
    assert (history.tracks[0].values.tolist(), problems) == ([1], [])


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: '{"name": "something else"}',
        lambda text: json.dumps({**json.loads(text), "date": None}),
        lambda text: json.dumps({**json.loads(text), "version": 3}),
        lambda text: json.dumps({**json.loads(text), "result_columns": 7}),
        lambda text: json.dumps({**json.loads(text), "results": {"time_a": 7}}),
        lambda text: json.dumps({**json.loads(text), "results": {"time_a": [[1, 2], []]}}),
        lambda text: json.dumps({**json.loads(text), "results": {"time_a": [[1], 7]}}),
        *(
            lambda text, value=value: text.replace("[2.5]", f"[{value}]")
            for value in ("Infinity", "-Infinity", '"fast"', "{}", "9" * 400)
        ),
    ],
)
def test_damage_is_named_and_passed_over(folder, damage):
    save(folder, 1, [1.0])
    path = save(folder, 2, [2.5])
    path.write_text(damage(path.read_text()))
    (history,), (problem,) = read(folder)
    (values,) = table(history).values()
    assert values[~np.isnan(values)].tolist() == [1]
    assert str(path) in problem


def test_failed_and_skipped_cases_are_no_damage(folder):
    params = [["'failing'", "'never run'", "'lapsing'"]]
    save(folder, 0, [1.0, math.nan, 1.0], params)
    for day in range(1, 9):
        save(folder, day, [None, math.nan, math.nan], params)
    (history,), problems = read(folder)
    assert [int(track.failed.sum()) for track in history.tracks] == [8, 0] and problems == []


def test_the_first_result_format_is_read(folder):
    path = save(folder, 1, [1.0])
    old = {key: value for key, value in json.loads(path.read_text()).items() if "result" not in key}
    results = {"time_a": 1.5, "time_b": {"result": [2.0, 3.0], "params": [["1", "2"]]}}
    path.write_text(json.dumps({**old, "results": results, "version": 1}))
    (history,), _ = read(folder)
    expected = {((), None): [1.5], (("1",), None): [2], (("2",), None): [3]}
    np.testing.assert_equal(table(history), expected)


@pytest.mark.parametrize(
    ("entry", "higher_is_better"),
    [
        ({"unit": "seconds"}, False),
        ({"unit": "%", "higher_is_better": True}, True),
        ({"unit": "TFLOP/s"}, True),
        ({"unit": "errors/s", "higher_is_better": False}, False),
        ({"unit": 3, "higher_is_better": "yes", "threshold": "big", "peers": 1}, False),
    ],
)
def test_direction_is_declared_or_follows_from_a_rate_unit(folder, entry, higher_is_better):
    save(folder, 1, [1.0])
    (folder / "benchmarks.json").write_text(json.dumps({"time_a": entry, "version": 2}))
    (history,), _ = read(folder)
    assert history.tracks[0].series.benchmark.higher_is_better is higher_is_better


def test_results_are_read_without_benchmarks_json(folder):
    save(folder, 1, [1.0])
    (folder / "benchmarks.json").unlink()
    (history,), (problem,) = read(folder)
    assert history.tracks[0].series.benchmark.unit == "seconds"
    assert "benchmarks.json" in problem
