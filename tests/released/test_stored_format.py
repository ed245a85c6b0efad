"""Results that release 0.1.0 stored must open, whole, in every later release."""

import csv
import json
import shutil

import pytest

from kernelwatch.cli import main
from tests.scratch import Scratch, table_rows

BEFORE, SLOWER, WRONG = "8fccf622", "97925ba8", "34829529"


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        header, *rest = csv.reader(file)
    return header, sorted(rest)


@pytest.fixture
def project(h100, tmp_path):
    project = Scratch(tmp_path / "project")
    project.commit("Unrelated to the results")
    shutil.copytree(h100 / "results", project.results_dir)
    return project


@pytest.mark.parametrize("form", ["tidy", "liger"])
def test_every_value_is_read_as_the_release_read_it(h100, form, tmp_path):
    options = ["--results", str(h100 / "results"), "--format", form]
    assert main(["export", *options, "--output", str(tmp_path / "now.csv")]) == 0
    assert rows(tmp_path / "now.csv") == rows(h100 / f"{form}.csv")


def test_every_evidence_line_is_read_whole(project):
    for path in project.results_dir.glob("*/*.evidence.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        records = project.evidence(path.name)
        for line in lines:
            assert json.loads(records[line["benchmark"], *line["params"]].to_json()) == line


def test_compare_finds_the_slowdown_and_the_wrong_kernel_with_their_causes(project):
    output = project.asv("compare", BEFORE, SLOWER, "--only-changed")
    times = {name: row for name, row in table_rows(output).items() if ".time_" in name}
    assert len(times) >= 5 and all("'triton'" in name for name in times)
    assert {row[0] for row in times.values()} == {"+"}
    assert "block 256 -> " in output or "block 512 -> " in output
    assert "wrong output" in project.asv("compare", BEFORE, WRONG)


def test_changes_keeps_its_keys(h100, capsys):
    assert main(["changes", "--results", str(h100 / "results"), "--json"]) == 0
    steps = json.loads(capsys.readouterr().out)
    keys = "machine environment benchmark params before after ratio worse status"
    assert steps and all(set(keys.split()) <= set(step) for step in steps)
    assert {step["status"] for step in steps} <= {"confirmed", "suspected"}


def test_a_store_and_a_fetch_keep_every_byte(project, tmp_path):
    machine = next(project.results_dir.glob("*/machine.json")).parent
    note = '{"run": "54e879b83d894aea", "cases": [["rmsnorm.Tokens.time_forward", ["1"]]]}'
    (machine / "30e03f5f-kernelwatch-py3.12.unfinished").write_text(note)
    (machine / "rechecks.jsonl").write_text(
        '{"format": 1, "environment": "e", "benchmark": "b", "params": [], "before": "a", '
        '"after": "b", "verdict": "same", "ratio": 1.0, "interval": [1, 1], "checked_at": 1.5}\n'
    )

    def files():
        return {path: path.read_bytes() for path in project.results_dir.rglob("[!.]*.*")}

    before = files()
    project.git("init", "--quiet", "--bare", str(tmp_path / "origin.git"))
    project.git("remote", "add", "origin", str(tmp_path / "origin.git"))
    project.run("kernelwatch", "results", "store")
    shutil.rmtree(project.results_dir)
    project.run("kernelwatch", "results", "fetch")
    assert files() == before
