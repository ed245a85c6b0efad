import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from kernelwatch.commands import changes
from kernelwatch.errors import UsageError
from kernelwatch.model.record import Launch, Record, System
from kernelwatch.store.evidence import evidence_path

START = 1_700_000_000
PARAMS = [["128", "1024"], ["'triton'", "'vllm'"]]
CASES = [(rows, provider) for rows in PARAMS[0] for provider in PARAMS[1]]
COMMON = {"params": PARAMS, "param_names": ["rows", "provider"], "peers": ["'vllm'"]}
BENCHMARKS = {
    "time_norm": {**COMMON, "unit": "seconds"},
    "track_bandwidth": {
        **COMMON,
        "unit": "GB/s",
        "higher_is_better": True,
        "derived_from": "time_norm",
        "metric": "bandwidth",
    },
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    Path("asv.conf.json").write_text('{// JSON5\n results_dir: "out", branches: ["main", "HEAD"],}')
    Path("out").mkdir()
    Path("out/benchmarks.json").write_text(json.dumps({**BENCHMARKS, "version": 2}))


@pytest.fixture
def command(capsys):
    def run(*arguments):
        parser = argparse.ArgumentParser()
        changes.add_arguments(parser)
        assert changes.run(parser.parse_args(arguments)) == 0
        return capsys.readouterr()

    return run


def git(*arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def commit(day, subject="Work"):
    if not Path(".git").exists():
        git("init", "--quiet", "--initial-branch=main")
    git("commit", "--quiet", "--allow-empty", "-m", subject, f"--date={START + day * 86_400} +0000")
    return git("rev-parse", "HEAD")


def fake_commit(day):
    return f"{day:08}" * 5


def save(
    commit_hash,
    day,
    ours=1.0,
    peers=1.0,
    version="v1",
    gpu=None,
    registers=32,
    noted=None,
    revision=None,
):
    """A result written by asv itself, with evidence if `gpu` is given."""
    date = 1000 * (START + day * 86_400)
    results = Results({"machine": "box", **(noted or {})}, {}, commit_hash, date, "3", "py3", {})
    times = [1e-5 * (peers if provider == "'vllm'" else ours) for _, provider in CASES]
    for name, values in ("time_norm", times), ("track_bandwidth", [0.01 / t for t in times]):
        results.add_result(
            {"name": name, "params": PARAMS, "version": version},
            BenchmarkResult(values, [None] * 4, [None] * 4, 0, "", None),
        )
    results.save("out")
    path = Path("out/box", f"{commit_hash[:8]}-py3.json")
    if gpu:
        facts = {
            "system": System("x86", "H100", gpu),
            "launches": (Launch("k", (), (), registers),),
            "timer_revision": revision,
        }
        lines = [
            Record(
                "time_norm", case, version, values={"value": [time]}, method="graph", **facts
            ).to_json()
            for case, time in zip(CASES, times, strict=True)
        ]
        evidence_path(path).write_text("\n".join(lines))
    return path


def steps(output):
    return {(each["before"], each["after"], each["status"]) for each in json.loads(output.out)}


def test_json_lists_every_series_that_stepped(command):
    for day in range(12):
        save(fake_commit(day), day, ours=1.25 if day >= 6 else 1)
    assert json.loads(command("--json").out) == [
        {
            "machine": "box",
            "environment": "py3",
            "benchmark": benchmark,
            "params": [rows, "'triton'"],
            "before": fake_commit(5),
            "after": fake_commit(6),
            "ratio": pytest.approx(ratio),
            "worse": True,
            "status": "confirmed",
            "state": "open",
        }
        for benchmark, ratio in (("time_norm", 1.25), ("track_bandwidth", 0.8))
        for rows in PARAMS[0]
    ]


def test_text_tells_one_slowdown_once_with_its_subject_and_cause(command):
    hashes = [commit(day, f"Change {day}\x1b[2J") for day in range(10)]
    for day in (0, 1, 2, 3, 6, 7, 8, 9):
        slow = day >= 6
        save(hashes[day], day, 1.25 if slow else 1, gpu="A", registers=168 if slow else 64)
    assert command().out.splitlines() == [
        "box, py3: 8 series over 8 commits of main",
        "",
        f"{hashes[3][:8]}..{hashes[6][:8]}  2023-11-20  Change 6\\x1b[2J"
        "  (or one of the 2 commits before)",
        "  worse  +25.0%  10μs -> 12.5μs  time_norm(rows=128, provider='triton')"
        " and 1 more case, down to +25.0%",
        "      registers 64 -> 168",
    ]


def test_a_new_benchmark_version_is_no_step(command):
    for day in range(12):
        save(fake_commit(day), day, ours=10 if day >= 6 else 1, version=f"v{day >= 6}")
    assert "No steps." in command().out


@pytest.mark.parametrize(
    "hardware", [lambda name: {"gpu": name}, lambda name: {"noted": {"gpu": name}}]
)
def test_a_new_gpu_that_slows_the_peers_too_is_a_machine_change(command, hardware):
    for day in range(12):
        pace, gpu = (1.02, "GPU-b") if day >= 6 else (1, "GPU-a")
        save(fake_commit(day), day, pace, pace, **hardware(gpu))
    text = command().out
    assert "machine change" in text
    assert "GPU-a -> GPU-b" in text
    assert "worse" not in text
    assert json.loads(command("--json").out) == []


@pytest.mark.parametrize(
    ("pace", "registers", "is_the_timers"), [(1.03, 32, True), (1.03, 40, False), (1.08, 32, False)]
)
def test_a_small_step_where_only_the_timer_changed_is_no_regression(
    command, pace, registers, is_the_timers
):
    for day in range(12):
        later = {"ours": pace, "registers": registers, "revision": 2} if day >= 6 else {}
        save(fake_commit(day), day, gpu="A", **later)
    text = command().out
    assert "timer was revised" in text and ("worse" not in text) == is_the_timers
    assert (json.loads(command("--json").out) == []) == is_the_timers


def test_damaged_evidence_and_results_are_named_apart_from_the_json(command):
    paths = [save(fake_commit(d), d, *[1.1 if d >= 6 else 1] * 2, gpu="A") for d in range(12)]
    paths[2].write_text("")
    evidence_path(paths[6]).write_text("{")
    output = command("--json")
    assert steps(output) == {(fake_commit(5), fake_commit(6), "confirmed")}
    assert str(paths[2]) in output.err
    assert str(evidence_path(paths[6])) in output.err


def test_history_outranks_author_dates(command):
    days = [4, 9, 0, 7, 2, 5, 1, 8, 3, 6]
    hashes = [commit(day) for day in days]
    for index, day in enumerate(days):
        save(hashes[index], day, ours=2 if index >= 5 else 1)
    assert steps(command("--json")) == {(hashes[4], hashes[5], "confirmed")}
    assert steps(command("--json", "--order", "date")) != steps(command("--json"))


def test_without_git_the_time_of_measuring_can_give_the_order(command):
    days = [4, 9, 0, 7, 2, 5, 1, 8, 3, 6]
    for index, day in enumerate(days):
        path = save(fake_commit(day), day, ours=2 if index >= 5 else 1)
        data = json.loads(path.read_text())
        data["results"]["time_norm"][data["result_columns"].index("started_at")] = 1000 + index
        path.write_text(json.dumps(data))
    output = command("--json", "--order", "measured")
    assert steps(output) == {(fake_commit(2), fake_commit(5), "confirmed")}


def test_side_branches_are_left_out_unless_asked_for(command):
    trunk = [commit(day) for day in range(5)]
    git("switch", "--quiet", "--create", "side")
    side = [commit(day) for day in range(5, 9)]
    git("switch", "--quiet", "main")
    trunk.append(commit(9))
    for day, each in enumerate([*trunk[:5], *side, trunk[5]]):
        save(each, day, ours=2 if each in side else 1)
    output = command("--json")
    assert steps(output) == set()
    assert "left out 4 of 10 results" in output.err
    assert steps(command("--json", "--branch", "side")) == {(trunk[4], side[0], "confirmed")}


def test_work_on_top_of_the_branch_is_its_newest_commit(command):
    hashes = [commit(day) for day in range(6)]
    git("switch", "--quiet", "--create", "feature")
    hashes.append(commit(6))
    for day, each in enumerate(hashes):
        save(each, day, ours=1.1 if day == 6 else 1)
    assert steps(command("--json")) == {(hashes[5], hashes[6], "suspected")}


def test_a_rewritten_commit_takes_its_successors_place(command):
    hashes = [commit(day) for day in range(5)]
    old = commit(5, "Draft")
    git("commit", "--quiet", "--amend", "--allow-empty", "-m", "Reworded")
    new = git("rev-parse", "HEAD")
    for day, each in enumerate([*hashes, old, commit(6), commit(7)]):
        save(each, day, ours=2 if day >= 5 else 1)
    assert steps(command("--json")) == {(hashes[4], old, "confirmed")}
    assert f"Reworded  (since rewritten as {new[:8]})" in command().out


def test_a_shallow_clone_keeps_the_results_from_before_it(command, tmp_path):
    hashes = [commit(day) for day in range(10)]
    for day, each in enumerate(hashes):
        save(each, day, ours=2 if day >= 5 else 1)
    git("clone", "--quiet", "--depth=1", tmp_path.as_uri(), "shallow")
    output = command("--json", "--repo", "shallow")
    assert (steps(output), output.err) == ({(hashes[4], hashes[5], "confirmed")}, "")


def test_an_unrelated_repository_is_ignored_unless_named(command):
    commit(3)
    for day in range(10):
        save(fake_commit(day), day, ours=2 if day >= 5 else 1)
    assert "10 commits ordered by date" in command("--results", "out").out
    with pytest.raises(UsageError, match="any of the measured commits"):
        command("--repo", ".")


def test_bad_input_says_what_is_wrong(command):
    with pytest.raises(UsageError, match="no readable asv results"):
        command()
    with pytest.raises(UsageError, match="elsewhere is not a folder"):
        command("--results", "elsewhere")
    Path("asv.conf.json").write_text("{")
    with pytest.raises(UsageError, match=r"asv\.conf\.json is not valid JSON: line 1"):
        command()
    Path("asv.conf.json").unlink()
    with pytest.raises(UsageError, match="--results"):
        command()


def test_the_command_imports_neither_torch_nor_asv():
    code = "import sys, kernelwatch.commands.changes; print({'torch', 'asv'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
