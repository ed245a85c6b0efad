"""Each stored value keeps the evidence of the run that gave it, through the real commands."""

import csv
import io
import json

import pytest

from kernelwatch.store.evidence import Evidence
from tests.kernelwatch.warm import FakeScratch

SUITE = """
import os, signal, toy

class Cases:
    params = [0, 1]

    def track_it(self, case):
        if os.environ.get("KILL") == str(case):
            os.kill(int(open(f"/proc/{os.getppid()}/stat").read().split()[3]), signal.SIGKILL)
        return toy.COST + float(os.environ.get("OFFSET", 0))
    track_it.unit = "seconds"
"""


@pytest.fixture
def project(tmp_path):
    project = FakeScratch(tmp_path / "project")
    project.hide_torch()
    project.commit("Old", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": "COST = 1"})
    project.head = project.commit("New", {"src/toy/__init__.py": "COST = 2"})
    project.asv("run", "ALL")
    (project.evidence_file,) = project.results_dir.glob(f"*/{project.head[:8]}*.jsonl")
    return project


@pytest.mark.parametrize("offset", ["0", "5"])
@pytest.mark.parametrize("knows_rounds", [True, False], ids=["today", "as 0.1.0 wrote it"])
def test_a_killed_rerun_lends_its_evidence_to_no_value(project, offset, knows_rounds):
    project.host = None
    project.asv("run", KILL="1", OFFSET=offset, expect=-9)
    evidence = Evidence(project.evidence_file.read_bytes(), project.evidence_file, pytest.fail)
    *whole, aborted = (json.loads(record.to_json()) for record in evidence.records)
    aborted["system"]["driver"] = "aborted"
    lines = [
        {k: v for k, v in r.items() if knows_rounds or k != "rounds"} for r in (*whole, aborted)
    ]
    project.evidence_file.write_text("".join(json.dumps(line) + "\n" for line in lines))

    exported = project.run("kernelwatch", "export", "--format", "liger")
    rows = list(csv.DictReader(io.StringIO(exported)))
    assert {(row["y_value_20"], row["y_value_50"]) for row in rows} == {("2000.0", "2000.0")}
    for output in project.run("kernelwatch", "changes"), project.asv("compare", "HEAD~1", "HEAD"):
        assert "nothing in the evidence differs" in output and "aborted" not in output


def test_damaged_evidence_is_named_and_passed_over(project):
    (sound,) = project.evidence_file.read_text().splitlines()
    damaged = sound.replace('"value":[[', '"value":[["fast",') + "\n" + "[" * 100_000
    project.evidence_file.write_text(f"{damaged}\n{sound}\n")
    part = project.evidence_file.parent / "shared" / f"{json.loads(sound)['cases']}.jsonl"
    part.unlink()
    for command in [
        ("asv", "compare", "HEAD~1", "HEAD"),
        ("asv", "publish"),
        ("kernelwatch", "changes"),
        ("kernelwatch", "export", "--format", "liger"),
        ("asv", "run"),
    ]:
        output = project.run(*command)
        assert f"{project.evidence_file.name}, line 1" in output and "Traceback" not in output
        assert f"{part.name}: missing" in output
    assert project.evidence_file.read_text().startswith(damaged)
    assert part.exists()


def test_a_run_of_some_cases_is_no_reason_to_warn(project):
    project.commit("More")
    project.asv("run", "--bench", r"\(0\)")
    for output in project.run("kernelwatch", "changes"), project.asv("publish"):
        assert "NaN" not in output and "passed over" not in output


def test_a_dry_run_writes_nothing(project):
    def files():
        return {p: p.read_bytes() for p in project.results_dir.rglob("*") if p.is_file()}

    before = files()
    project.write({"benchmarks/more.py": "def track_more():\n    return 1"})
    assert "more.track_more" in project.asv("run", "--dry-run", "--machine", "another")
    assert files() == before
    project.results_dir.rename(project.root / "notes" / "results")
    project.asv("run", "--dry-run")
    assert not project.results_dir.exists()
