"""Results that a release stored, in evidence format 1 or 2, must open whole in every later one."""

import csv
import json
import shutil

import pytest

from kernelwatch.cli import main
from kernelwatch.model.record import GpuState, Launch, Record, System
from kernelwatch.store.evidence import Evidence, rewrite_run
from kernelwatch.store.rechecks import Recheck, read_rechecks
from kernelwatch.store.triage import Decision, read_decisions
from tests.kernelwatch.ci.results_in_process import results
from tests.kernelwatch.warm import WarmScratch
from tests.scratch import table_rows

BEFORE, SLOWER, WRONG = "8fccf622", "97925ba8", "34829529"
FORMAT_2 = {
    "c.evidence.jsonl": '{"format":2,"run_id":"ab","benchmark":"b.time_it",'
    '"cases":"f1a3a2486688918e","shared":["4ee1d3d99e972b70","9911131e37ae0988"],'
    '"states":[{"sm_clock_mhz":1980,"throttle_reasons":[],"other_processes":0}],'
    '"values":{"value":[[2e-06,3e-06],null]},"started_at":[1.5,2.5],"calls":[256,null],'
    '"rounds":[2,null],"signature":["5167",null],"system":[0,0],"launches":[1,null],'
    '"seconds":[[1e-06],null],"gpu_states":[[0,0],[]]}\n',
    "shared/f1a3a2486688918e.jsonl": '{"cases":[{"params":["\'cuda\'"],"version":"3+p1",'
    '"quick":false,"status":"ok","method":"graph","bound":"memory"},{"params":["\'vllm\'"],'
    '"version":"3+p1","quick":false,"status":"skipped","reason":"no vllm"}]}\n',
    "shared/4ee1d3d99e972b70.jsonl": '{"system":{"cpu":"c","gpu":"g","gpu_uuid":"u","driver":"d",'
    '"libraries":{"torch":"2.11.0"}}}\n',
    "shared/9911131e37ae0988.jsonl": '{"launches":[{"name":"k","grid":[4,1,1],"block":[32,1,1],'
    '"registers":40,"code":"c0de"}]}\n',
}
SYSTEM = System("c", "g", "u", "d", {"torch": "2.11.0"})
IN_FORMAT_2 = [
    Record(
        *("b.time_it", ("'cuda'",), "3+p1", "ab", 1.5),
        values={"value": [2e-6, 3e-6]},
        method="graph",
        calls=256,
        bound="memory",
        launches=(Launch("k", (4, 1, 1), (32, 1, 1), 40, code="c0de", seconds=1e-6),),
        signature="5167",
        gpu_states=(GpuState(1980, (), 0),) * 2,
        rounds=2,
        system=SYSTEM,
    ),
    Record("b.time_it", ("'vllm'",), "3+p1", "ab", 2.5, False, "skipped", "no vllm", system=SYSTEM),
]
RECHECK = (
    '{"format": 1, "environment": "e", "benchmark": "b", "params": ["8"], "before": "a", '
    '"after": "c", "verdict": "same", "ratio": 1.0, "interval": [0.9, null], "checked_at": 1.5}\n'
)
DECISION = (
    '{"format": 1, "machine": "m", "environment": "e", "benchmark": "b", "params": ["8"], '
    '"kind": "step", "before": "a", "after": "c", "ratio": 1.25, "action": "accept", '
    '"note": "Safer", "decided_at": 2.5}\n'
)


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        header, *rest = csv.reader(file)
    return header, sorted(rest)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def project_of(released):
    project = WarmScratch(released / "project")
    project.commit("Unrelated to the results")
    shutil.copytree(released / "results", project.results_dir)
    return project


@pytest.mark.parametrize("form", ["tidy", "liger"])
def test_every_value_is_read_as_the_release_read_it(released, form, tmp_path):
    options = ["--results", str(released / "results"), "--format", form]
    assert main(["export", *options, "--output", str(tmp_path / "now.csv")]) == 0
    assert rows(tmp_path / "now.csv") == rows(released / f"{form}.csv")


def test_every_record_is_read_as_the_release_read_it(released):
    paths = list(released.glob("results/*/*.evidence.jsonl"))
    assert len(paths) == 12
    for path in paths:
        # In format 1, the lines are the records.
        expected = path if released.name == "h100" else released / "records" / path.name
        records = Evidence(path.read_bytes(), path, pytest.fail).records
        assert [json.loads(record.to_json()) for record in records] == json_lines(expected)


def test_format_2_is_read_whole(tmp_path):
    (tmp_path / "shared").mkdir()
    for name, text in FORMAT_2.items():
        (tmp_path / name).write_text(text)
    assert Evidence.beside(tmp_path / "c.json", pytest.fail).records == IN_FORMAT_2


def test_format_2_is_written_as_it_was_released(tmp_path):
    rewrite_run(tmp_path / "c.evidence.jsonl", "ab", IN_FORMAT_2, packed=True)
    files = {p.relative_to(tmp_path).as_posix(): p.read_text() for p in tmp_path.rglob("[!.]*.*")}
    assert files == FORMAT_2


@pytest.mark.parametrize("form", ["tidy", "liger"])
def test_results_give_the_same_values_with_some_of_them_packed(h100, form, tmp_path):
    for path in sorted(h100.glob("results/*/*.evidence.jsonl"))[::2]:
        records = Evidence(path.read_bytes(), path, pytest.fail).records
        rewrite_run(path, records[0].run, records, packed=True)
        assert b'"format":1' not in path.read_bytes()
        assert Evidence(path.read_bytes(), path, pytest.fail).records == records
    test_every_value_is_read_as_the_release_read_it(h100, form, tmp_path)


def test_compare_finds_the_slowdown_and_the_wrong_kernel_with_their_causes(h100):
    project = project_of(h100)
    output = project.asv("compare", BEFORE, SLOWER, "--only-changed")
    times = {name: row for name, row in table_rows(output).items() if ".time_" in name}
    assert len(times) >= 5 and all("'triton'" in name for name in times)
    assert {row[0] for row in times.values()} == {"+"}
    assert "block 256 -> " in output or "block 512 -> " in output
    assert "wrong output" in project.asv("compare", BEFORE, WRONG)


def test_rechecks_and_decisions_are_read_whole(tmp_path):
    (tmp_path / "rechecks.jsonl").write_text(RECHECK)
    (tmp_path / "triage.jsonl").write_text(DECISION)
    assert list(read_rechecks(tmp_path)) == [
        Recheck("e", "b", ("8",), "a", "c", "same", 1.0, [0.9, None], 1.5)
    ]
    assert read_decisions(tmp_path, pytest.fail) == [
        Decision("m", "e", "b", ("8",), "step", "a", "c", 1.25, "accept", "Safer", 2.5)
    ]


def test_a_store_and_a_fetch_keep_every_byte(released, tmp_path):
    project = project_of(released)
    machine = next(project.results_dir.glob("*/machine.json")).parent
    note = '{"run": "54e879b83d894aea", "cases": [["rmsnorm.Tokens.time_forward", ["1"]]]}'
    (machine / "30e03f5f-kernelwatch-py3.12.unfinished").write_text(note)
    (machine / "rechecks.jsonl").write_text(RECHECK)

    def files():
        return {path: path.read_bytes() for path in project.results_dir.rglob("[!.]*.*")}

    before = files()
    project.git("init", "--quiet", "--bare", str(tmp_path / "origin.git"))
    project.git("remote", "add", "origin", str(tmp_path / "origin.git"))
    results(project, "store")
    shutil.rmtree(project.results_dir)
    results(project, "fetch")
    assert files() == before
