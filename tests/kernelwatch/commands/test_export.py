import csv
import io
import json
import math

import numpy as np
import pytest

from kernelwatch.cli import main
from tests.kernelwatch.site.sample import GEMM, NORM, Sample, norm_record

LIGER_COLUMNS = (
    "kernel_name kernel_provider kernel_operation_mode metric_name metric_unit x_name x_label "
    "x_value y_value_50 y_value_20 y_value_80 extra_benchmark_config_str gpu_name timestamp "
    "liger_version"
)


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Sample(tmp_path, story=[11, 21, 22])


@pytest.fixture
def export(sample, capsys):
    def run(*arguments):
        assert main(["export", *arguments]) == 0
        return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))

    return run


def edit(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def test_tidy_has_a_row_per_commit_case_and_metric(sample, export):
    rows = export()
    # Three providers of four were measured, in three metrics; and three cases of GEMM.
    assert len(rows) == 3 * (3 * 6 * 3 + 3)
    indices = {commit: index for index, commit in sample.hashes.items()}
    for row in rows:
        if (row["benchmark"], row["metric"]) == (NORM, "value"):
            case = repr(row["param_provider"]), row["param_residual"], row["param_tokens"]
            stored = sample.value(indices[row["commit"]], *case)
            if stored is None:
                assert (row["status"], row["value"]) == ("failed", "")
            else:
                assert (row["status"], float(row["value"])) == ("ok", stored)
                assert float(row["q25"]) < float(row["q75"]) == pytest.approx(stored, rel=0.01)
    assert sum(row["status"] == "failed" for row in rows) == 3
    assert {row["unit"] for row in rows} == {"seconds", "GB/s", "%"}
    assert [row["version"] for row in rows if row["benchmark"] == GEMM] == ["1", "2", "2"] * 3


@pytest.mark.parametrize(("form", "column"), [("tidy", "param_<i>kernel"), ("liger", "x_value")])
def test_names_stay_text(export, form, column):
    rows = export("--format", form, "--bench", "^gemm", "--commit", "HEAD")
    assert [row[column] for row in rows] == ["gemm<half>", "'=1+1", '<b>a,"b']


def test_liger_has_the_latest_times_in_milliseconds(sample, export):
    # A side branch's result is newer by date, but is not the project's latest.
    sample.git("checkout", "--quiet", "-b", "side", "HEAD~1")
    sample.dates[23] = sample.dates[22] + 100
    sample.store(23, commit=sample.commit("Aside"))
    rows = export("--format", "liger", "--bench", r"Rows.*triton.*True")
    assert list(rows[0]) == LIGER_COLUMNS.split()
    assert [row["x_value"] for row in rows] == ["128", "256", "1024"]
    row = list(rows[-1].values())
    assert row[:7] == ["norm.Rows", "triton", "forward", "speed", "ms", "tokens", "tokens"]
    processes = norm_record(22, ("'triton'", "True", "1024")).values["value"]
    expected = 1e3 * np.percentile(processes, [50, 20, 80])
    assert list(map(float, row[8:11])) == pytest.approx(expected, rel=1e-12)
    assert row[11:13] == ['{"residual": true}', "H100"]
    assert row[14] == sample.hashes[22]

    row = export("--format", "liger", "--bench", "Rows", "--x", "residual")[0]
    assert (row["x_value"], row["extra_benchmark_config_str"]) == ("False", '{"tokens": 128}')


def test_liger_takes_memory_and_a_mode_parameter_without_evidence(sample, export):
    params = [["'forward'", "'full'"], ["-1"]]
    entry = {"unit": "bytes", "params": params, "param_names": ["pass", "dim"]}
    edit(sample.results_dir / "benchmarks.json", lambda data: data.update(track_peak=entry))
    row = [[2**20, 2**21], params]
    edit(sample.paths[22], lambda data: data["results"].update(track_peak=row))
    rows = export("--format", "liger", "--bench", "peak")
    assert [list(row.values())[2:11] for row in rows] == [
        ["forward", "memory", "MB", "dim", "dim", "-1", "1.0", "", ""],
        ["full", "memory", "MB", "dim", "dim", "-1", "2.0", "", ""],
    ]


def test_keeps_cases_that_benchmarks_json_no_longer_lists(sample, export):
    edit(sample.results_dir / "benchmarks.json", lambda data: data[NORM]["params"][2].pop(0))
    rows = export("--format", "liger", "--bench", "triton.*False")
    assert [row["x_value"] for row in rows] == ["128", "256", "1024"]


def test_a_benchmark_that_failed_whole_has_a_row_per_case(sample, export):
    edit(sample.paths[22], lambda data: data["results"][GEMM].__setitem__(0, None))
    assert [row["status"] for row in export("-b", "^gemm", "--commit", "main")] == ["failed"] * 3


def test_writes_a_file_and_names_what_it_passes_over(sample, capsys):
    sample.store(22, machine="other")
    edit(sample.paths[22], lambda data: data["results"][GEMM][0].__setitem__(0, math.inf))
    assert main(["export", "-b", "^gemm", "--machine", "h100", "-o", "out.csv"]) == 0
    output = capsys.readouterr()
    assert not output.out
    assert "is inf, not a finite number" in output.err
    rows = list(csv.DictReader((sample.root / "out.csv").read_text().splitlines()))
    assert [row["machine"] for row in rows] == ["h100"] * 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--bench", "nothing"], "no result matches"),
        (["--bench", "("], "not a regular expression"),
        (["--machine", "b200"], "there are h100"),
        (["--commit", "nowhere"], "names no commit"),
        (["--results", "absent"], "is not a folder"),
        (["--format", "liger", "--x", "width"], "has the parameter width"),
        (["--x", "tokens"], "belongs to --format liger"),
        (["--output", "absent/out.csv"], "cannot write"),
    ],
)
def test_mistakes_are_messages(sample, capsys, arguments, message):
    assert main(["export", *arguments]) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out
