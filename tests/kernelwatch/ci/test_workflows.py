"""The workflows' own shell steps, run here, and the promises that no linter checks."""

import json
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kernelwatch.ci.catch_up.shard import Shard
from tests.kernelwatch.ci.mock_github import TOKEN
from tests.kernelwatch.ci.origin import BENCHMARKS

PROJECT = Path(__file__).parents[3]
DEPLOY = PROJECT / ".github/actions/kernelwatch/deploy_site.py"
JOBS = {
    path.stem.removeprefix("kernelwatch-"): yaml.safe_load(path.read_text())["jobs"]
    for path in (PROJECT / ".github/workflows").glob("*.yml")
}
ALL_JOBS = [job for jobs in JOBS.values() for job in jobs.values()]
# There is no GPU here to be strict about, and the doctor has tests of its own. The commands that
# measure run in the shell. The others are noted, and run in a warm process when their step ends.
COMMAND = f"""#!/bin/bash
arguments=()
for each; do [ "$each" = --strict ] || arguments+=("$each"); done
case "$1" in
    doctor) ;;
    gate | catch-up) exec "{sys.executable}" -m kernelwatch "${{arguments[@]}}" ;;
    *) (IFS=$'\\t'; echo "${{0##*/}}$IFS$*") >> "$RUNNER_TEMP/noted" ;;
esac
"""


def run_job(job, checkout, temp, script=COMMAND, **environ):
    """Returns the names of the steps that failed. After one has, only conditional steps run."""
    (temp / "bin").mkdir(parents=True)
    for name in ("kernelwatch", "asv"):
        (temp / "bin" / name).write_text(script)
        (temp / "bin" / name).chmod(0o755)
    environ |= {
        "PATH": f"{temp}/bin:{Path(sys.executable).parent}:{checkout.environ['PATH']}",
        "RUNNER_TEMP": str(temp),
        "GITHUB_STEP_SUMMARY": str(temp / "summary.md"),
    }
    failed = []
    for step in job["steps"]:
        if "run" in step and (not failed or re.search(r"always|!cancelled", step.get("if", ""))):
            assert set(step.get("env", ())) | set(job.get("env", ())) <= set(environ)
            (temp / "noted").write_text("")
            command = ["bash", "-e", "-c", step["run"]]
            done = subprocess.run(command, cwd=checkout.root, env=checkout.environ | environ)
            if done.returncode:
                failed.append(step["name"])
            for line in (temp / "noted").read_text().splitlines():
                checkout.run(*line.split("\t"), **environ)
    return failed


@pytest.fixture
def on_github(github):
    """What Actions and the repository's variables give a job."""
    return github.environ | {
        "GITHUB_WORKSPACE": str(PROJECT),
        "ACTIONS_ID_TOKEN_REQUEST_URL": f"{github.url}/oidc",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": TOKEN,
        "KERNELWATCH_SITE_URL": "https://us.example/toy",
        "KERNELWATCH_SITE_IS_PUBLIC": "",
        "ARTIFACT": "1",
    }


def test_from_a_failing_benchmark_to_an_issue_a_site_and_a_decision(
    origin, github, on_github, tmp_path
):
    good, bad = origin.push(10, "1 / 0")
    jobs, hosted = JOBS["history-of-one-gpu"], tmp_path / "hosted"
    (hosted / "measured").mkdir(parents=True)
    for shard in ("1", "2"):
        gpu, owns_bad = tmp_path / shard, Shard(int(shard), 2).measures(bad)
        inputs = {"MINUTES": "60", "SHARD": shard, "SHARDS": "2"}
        failed = run_job(jobs["measure"], origin.checkout(), gpu, **inputs)
        assert failed == (["Measure the commits that have no result"] if owns_bad else [])
        assert ("cost.Cost.track_cost('ours')" in (gpu / "summary.md").read_text()) == owns_bad
        (gpu / f"results-{shard}.zip").rename(hosted / f"measured/results-{shard}.zip")
    assert origin.git("branch", "--list", "results") == ""
    assert not run_job(jobs["store"], origin.checkout(depth=1), hosted)

    site = origin.checkout()
    assert not run_job(JOBS["report"]["publish"], site, tmp_path / "pages", **on_github)
    assert site.values(good)["cost.Cost.track_cost", "'ours'"] == 10
    assert site.values(bad)["cost.track_other",] == 1
    assert (site.root / "html/index.html").exists() and len(github.deployments) == 1

    assert not run_job(JOBS["report"]["alert"], origin.checkout(), tmp_path / "alert", **on_github)
    (issue,) = github.issues
    assert bad[:8] in issue["title"] and "ZeroDivisionError" in issue["body"]
    inputs = {"COMMIT": bad, "ACTION": "accept", "BENCH": "", "NOTE": "-It's $(known)"}
    assert not run_job(JOBS["triage"]["decide"], origin.checkout(), tmp_path / "triage", **inputs)
    assert not run_job(JOBS["report"]["alert"], origin.checkout(), tmp_path / "again", **on_github)
    assert issue["state"] == "closed" and inputs["NOTE"] in issue["body"]


@pytest.mark.parametrize(("count", "listed"), [("1", [1]), ("3", [1, 2, 3]), ("0", None)])
def test_the_shards_become_a_matrix(origin, tmp_path, count, listed):
    job, output = JOBS["history-of-one-gpu"]["divide"], tmp_path / "output"
    failed = run_job(job, origin.author, tmp_path / "temp", SHARDS=count, GITHUB_OUTPUT=str(output))
    assert (None if failed else json.loads(output.read_text().removeprefix("shards="))) == listed


def test_alerts_wait_for_no_gpu():
    watch, alert = JOBS["history"]["watch"], JOBS["report"]["alert"]
    assert watch["uses"].endswith("report.yml") and not {"needs", "concurrency"} & watch.keys()
    assert not {"needs", "if"} & alert.keys() and "self-hosted" not in alert["runs-on"]


def test_each_deployment_is_served_and_none_is_made_unasked(origin, github, on_github):
    def deploy(artifact, **variables):
        environ = origin.author.environ | on_github | variables
        options = {"cwd": origin.author.root, "env": environ, "text": True, "capture_output": True}
        return subprocess.run([sys.executable, "-S", DEPLOY, str(artifact)], **options).stderr

    origin.push(10)
    assert JOBS["report"]["publish"]["if"] == "vars.KERNELWATCH_SITE_URL != ''"
    assert deploy(1) == deploy(2) == ""
    assert list(github.deployments.values()) == [1, 2]
    assert {origin.git("cat-file", "-t", version) for version in github.deployments} == {"commit"}

    assert "Pages is at" in deploy(3, KERNELWATCH_SITE_URL="https://us.example/other/")
    github.is_private = True
    assert "anyone could read" in deploy(4)
    assert deploy(5, KERNELWATCH_SITE_IS_PUBLIC="true") == ""
    github.pages["public"], github.statuses = False, ["deployment_content_failed"]
    assert "was not deployed" in deploy(6)
    github.pages["build_type"] = "legacy"
    assert "from a branch" in deploy(7)
    github.pages = None
    assert "Settings > Pages" in deploy(8)
    assert list(github.deployments.values()) == [1, 2, 5, 6] and not github.cancelled


def test_a_deployment_is_waited_for_and_cancelled_if_it_stalls(
    origin, github, on_github, monkeypatch
):
    origin.push(10)
    monkeypatch.chdir(origin.author.root)
    for name, value in on_github.items():
        monkeypatch.setenv(name, value)
    deploy = runpy.run_path(str(DEPLOY))["deploy"]
    deploy.__globals__["time"] = github.clock
    github.statuses = ["not_found", "deployment_attempt_error", "unknown_status", "syncing_files"]
    deploy(1)
    github.statuses = ["deployment_queued"] * 1000
    with pytest.raises(SystemExit, match="was not deployed"):
        deploy(2)
    assert github.cancelled == [2]

    step = JOBS["report"]["publish"]["steps"][-1]["run"]
    environ = origin.author.environ | on_github | {"GITHUB_WORKSPACE": PROJECT, "ARTIFACT": "3"}
    environ["PATH"] = f"{Path(sys.executable).parent}:{environ['PATH']}"
    # A second command keeps the shell from handing its process over unasked.
    command = ["bash", "-e", "-c", f"{step}; true"]
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE) as job:
        assert b"deployment_queued" in job.stdout.readline()
        job.send_signal(signal.SIGTERM)
        job.communicate()
    assert (job.returncode, github.cancelled) == (1, [2, 3])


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
    environ = {"QUEUE_BASE": "", "GPU": "h100", "PYTHON_BEFORE": ""}
    failed = run_job(JOBS["gate"]["measure"], checkout, temp, **environ)
    assert failed == ["Compare the merge with its first parent"]
    summary = (temp / "summary.md").read_text()
    assert summary == (temp / "gate/h100.md").read_text()
    assert re.search(rf"Failed.*\+30\.0%.*{base[:8]} -\\> {merge[:8]}", summary, re.DOTALL)


def test_a_merge_queue_that_rebases_is_judged_from_its_own_base(origin, tmp_path):
    job, note = JOBS["gate"]["measure"], f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"'
    environ = {"QUEUE_BASE": "5a313d22", "GPU": "h100", "PYTHON_BEFORE": "/old/python"}
    run_job(job, origin.author, tmp_path / "gpu", note, **environ)
    call = (tmp_path / "calls").read_text().splitlines()[-1]
    assert call.startswith("gate 5a313d22 HEAD --python-before /old/python ")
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


def test_every_checkout_of_ours_has_the_submodules():
    steps = [
        s
        for name in JOBS.keys() - {"tests"}
        for j in JOBS[name].values()
        for s in j.get("steps", ())
    ]
    checkouts = [step for step in steps if step.get("uses", "").startswith("actions/checkout@")]
    assert {step["with"].get("submodules") for step in checkouts} == {"recursive"}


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
