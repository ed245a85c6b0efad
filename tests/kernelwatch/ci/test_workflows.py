"""The workflows' own shell steps, run here, and the promises that no linter checks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.kernelwatch.ci.origin import BENCHMARKS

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


def test_the_gate_judges_the_merge_although_main_changed_the_benchmarks_call(origin, tmp_path):
    author, package = origin.author, "src/toy/__init__.py"
    function = "def cost({}):\n    return COST\n" + "\n" * 5 + "COST = {}\n"
    author.commit("Start", {package: function.format("", 100)})
    author.git("switch", "--quiet", "--create", "change")
    author.commit("Slower", {package: function.format("", 130)})
    author.git("switch", "--quiet", "main")
    suite = BENCHMARKS.replace("toy.cost()", "toy.cost(1)")
    base = author.commit("Main", {package: function.format("n", 100), "benchmarks/cost.py": suite})
    author.git("switch", "--quiet", "--detach")
    author.git("merge", "--quiet", "--no-edit", "change")
    author.git("push", "--quiet", "origin", "main", "HEAD:refs/pull/7/merge")
    checkout = origin.checkout()
    checkout.git("fetch", "--quiet", "origin", "refs/pull/7/merge")
    checkout.git("checkout", "--quiet", "FETCH_HEAD")

    temp, merge = tmp_path / "gpu", checkout.git("rev-parse", "HEAD")
    failed = run_job(JOBS["gate"]["measure"], checkout, temp, QUEUE_BASE="", GPU="h100")
    assert failed == ["Compare the merge with its first parent"]
    summary = (temp / "summary.md").read_text()
    assert summary == (temp / "gate/h100.md").read_text()
    assert re.search(rf"Failed.*\+30\.0%.*{base[:8]} -\\> {merge[:8]}", summary, re.DOTALL)


def test_a_merge_queue_that_rebases_is_judged_from_its_own_base(origin, tmp_path):
    base, *_ = origin.push(100, 130, 130)
    job = JOBS["gate"]["measure"]
    assert run_job(job, origin.checkout(), tmp_path / "gpu", QUEUE_BASE=base, GPU="h100")
    workflow = yaml.safe_load((PROJECT / ".github/workflows/kernelwatch-gate.yml").read_text())
    # YAML reads the key "on" as true.
    assert "merge_group" in workflow[True] and "'merge_group'" in job["if"]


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
