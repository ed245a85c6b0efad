"""The workflows' own shell steps, run here, and the promises that no linter checks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

PROJECT = Path(__file__).parents[3]
JOBS = {
    path.stem.removeprefix("kernelwatch-"): yaml.safe_load(path.read_text())["jobs"]
    for path in (PROJECT / ".github/workflows").glob("*.yml")
}
ALL_JOBS = [job for jobs in JOBS.values() for job in jobs.values()]
# There is no GPU here to be strict about, and the doctor has tests of its own.
KERNELWATCH = f"""#!/bin/bash
[ "$1" = doctor ] && exit
arguments=()
for each; do [ "$each" = --strict ] || arguments+=("$each"); done
exec "{sys.executable}" -m kernelwatch "${{arguments[@]}}"
"""


def run_job(job, checkout, temp, **environ):
    """Returns the names of the steps that failed. After one has, only conditional steps run."""
    (temp / "bin").mkdir(parents=True)
    (temp / "bin/kernelwatch").write_text(KERNELWATCH)
    (temp / "bin/kernelwatch").chmod(0o755)
    environ |= {
        "PATH": f"{temp}/bin:{Path(sys.executable).parent}:{checkout.environ['PATH']}",
        "RUNNER_TEMP": str(temp),
        "GITHUB_STEP_SUMMARY": str(temp / "summary.md"),
    }
    failed = []
    for step in job["steps"]:
        if "run" in step and (not failed or re.search(r"always|!cancelled", step.get("if", ""))):
            assert set(step.get("env", ())) | set(job.get("env", ())) <= set(environ)
            command = ["bash", "-e", "-c", step["run"]]
            done = subprocess.run(command, cwd=checkout.root, env=checkout.environ | environ)
            failed += [step["name"]] * bool(done.returncode)
    return failed


def test_history_stores_and_publishes_in_spite_of_a_failing_benchmark(origin, tmp_path):
    good, bad = origin.push(10, "1 / 0")
    jobs = JOBS["history-of-one-gpu"]
    gpu, hosted = tmp_path / "gpu", tmp_path / "hosted"

    failed = run_job(jobs["measure"], origin.checkout(), gpu, MINUTES="60")
    assert failed == ["Measure the commits that have no result"]
    assert "cost.Cost.track_cost('ours')" in (gpu / "summary.md").read_text()
    assert origin.git("branch", "--list", "results") == ""

    (hosted / "measured").mkdir(parents=True)
    (gpu / "results.zip").rename(hosted / "measured/results.zip")
    assert not run_job(jobs["store"], origin.checkout(depth=1), hosted)
    site = origin.checkout()
    assert not run_job(jobs["publish"], site, tmp_path / "pages")
    assert site.values(good)["cost.Cost.track_cost", "'ours'"] == 10
    assert site.values(bad)["cost.track_other",] == 1
    assert (site.root / "html/index.html").exists()


def test_the_gate_judges_a_pull_request_against_its_merge_base(origin, tmp_path):
    author = origin.author
    (base,) = origin.push(100)
    author.git("switch", "--quiet", "--create", "change")
    (head,) = origin.push(130)
    author.git("switch", "--quiet", "main")
    author.commit("Main moves on", {"README": "text"})
    author.git("switch", "--quiet", "--detach")
    author.git("merge", "--quiet", "--no-edit", "change")
    author.git("push", "--quiet", "origin", "main", "HEAD:refs/pull/7/merge")
    checkout = origin.checkout()
    checkout.git("fetch", "--quiet", "origin", "refs/pull/7/merge")
    checkout.git("checkout", "--quiet", "FETCH_HEAD")

    temp, event = tmp_path / "gpu", {"GITHUB_BASE_REF": "main", "HEAD": head, "GPU": "h100"}
    failed = run_job(JOBS["gate"]["measure"], checkout, temp, **event)
    assert failed == ["Compare with the merge base"]
    summary = (temp / "summary.md").read_text()
    assert summary == (temp / "gate/h100.md").read_text()
    assert re.search(rf"Failed.*{base[:8]} -\\> {head[:8]}.*\+30\.0%", summary, re.DOTALL)


def test_jobs_on_the_gpu_can_only_read_and_are_strict():
    on_gpu = [job for job in ALL_JOBS if "self-hosted" in job.get("runs-on", "")]
    assert len(on_gpu) == 2
    for job in on_gpu:
        assert job["permissions"] == {"contents": "read"}
        assert "secrets." not in str(job)
        assert any("--strict" in step.get("run", "") for step in job["steps"])


def test_no_expression_reaches_a_shell():
    scripts = [step["run"] for job in ALL_JOBS for step in job.get("steps", ()) if "run" in step]
    assert scripts
    assert not [script for script in scripts if "${{" in script]


def test_the_gate_and_the_history_use_the_same_gpus():
    assert JOBS["gate"]["measure"]["strategy"] == JOBS["history"]["history"]["strategy"]


@pytest.mark.parametrize(("result", "passes"), [("success", True), ("skipped", False)])
def test_the_required_check_fails_if_nothing_was_measured(origin, tmp_path, result, passes):
    verdict = JOBS["gate"]["verdict"]
    assert verdict["if"] == "always()"
    assert (not run_job(verdict, origin.author, tmp_path / "temp", RESULT=result)) == passes
