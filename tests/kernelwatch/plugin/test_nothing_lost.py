"""Kills, full disks, rival runs and damaged files, through the real commands."""

import contextlib
import math
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.kernelwatch.warm import FakeScratch

SUITE = """
import os, subprocess, time
import toy

NOTES = os.path.join(os.environ["ASV_CONF_DIR"], "notes")

def note(name, text):
    with open(os.path.join(NOTES, name), "a") as file:
        print(text, file=file)

class Cases:
    params = list(range(int(os.environ.get("CASES", 3))))

    def track_it(self, case):
        note("processes", os.getpid())
        if os.environ.get("CHILDREN"):
            note("processes", subprocess.Popen(["sleep", "600"]).pid)
        while os.environ.get("HOLD") and not os.path.exists(os.path.join(NOTES, "release")):
            time.sleep(0.02)
        note("measured", case)
        return toy.VALUE + case + float(os.environ.get("OFFSET", 0))
"""


@pytest.fixture
def project(tmp_path):
    project = FakeScratch(tmp_path)
    project.hide_torch()
    project.old = project.commit("Old", {"benchmarks/b.py": SUITE, **value(100)})
    project.new = project.commit("New", value(200))
    return project


def value(number):
    return {"src/toy/__init__.py": f"VALUE = {number}"}


def numbers(project, commit):
    values = project.values(commit)
    return [values["b.Cases.track_it", str(case)] for case in range(len(values))]


def notes(project, name):
    path = project.root / "notes" / name
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_gone(pid):
    with contextlib.suppress(OSError):
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    return True


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(project):
    project.asv("run", f"{project.old}^!")
    whole = {path: path.read_bytes() for path in project.results_dir.glob(f"*/{project.old[:8]}*")}
    cases, chance, kept = 200, random.Random(0), 0
    environ = {"CASES": str(cases), "CHILDREN": "1"}
    for _ in range(10):
        goal = len(notes(project, "measured")) + chance.choice([0, 1, 2, 3])
        with project.start("asv", "run", "--skip-existing", **environ) as process:
            # A goal of none lands anywhere in the start-up; the others among the saves.
            is_early = goal == len(notes(project, "measured"))
            wait_until(lambda goal=goal: len(notes(project, "measured")) >= goal)
            time.sleep(chance.uniform(0, 0.8 if is_early else 0.02))
            process.send_signal(
                chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT])
            )
            # Python drops an interrupt that lands in a finaliser.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=0.3)
            process.kill()
        wait_until(lambda: all(map(is_gone, notes(project, "processes"))))
        (project.root / "notes" / "processes").write_text("")

        assert {path: path.read_bytes() for path in whole} == whole
        finished = len(set(notes(project, "measured")[6:])) - 1
        if list(project.results_dir.glob(f"*/{project.new[:8]}*.json")):
            saved = [number for number in numbers(project, project.new) if not math.isnan(number)]
            assert saved == list(range(200, 200 + len(saved)))
            # The evidence is written first, and may lack only the case in flight.
            records = project.evidence(project.new)
            assert len(records) >= max(finished, len(saved)) and len(saved) >= kept
            for case in range(len(records)):
                assert records["b.Cases.track_it", str(case)].values == {"value": [200 + case]}
            assert len({record.run for record in records.values()}) == 1
            kept = len(saved)
    assert kept > 5
    project.host = None

    # One round is enough to show that the rest gets done, and nothing is done twice.
    before = len(notes(project, "measured"))
    done = len(project.evidence(project.new))
    output = project.asv("run", "--skip-existing", "-a", "rounds=1", CASES=str(cases))
    assert "Going on from an interrupted run" in output
    assert numbers(project, project.new) == list(range(200, 200 + cases))
    assert len(notes(project, "measured")) - before == cases - done
    assert not list(project.results_dir.glob("*/*.unfinished"))
    (evidence,) = project.results_dir.glob(f"*/{project.new[:8]}*.jsonl")
    assert len(evidence.read_text().splitlines()) == 1
    assert len(project.evidence(project.new)) == cases


def test_the_next_run_stores_what_a_kill_left_in_the_evidence_alone(project):
    with project.start("asv", "run", "-a", "rounds=1", CASES="900") as process:
        wait_until(lambda: len(notes(project, "measured")) > 20)
        process.kill()
    finished = len(project.evidence(project.new))
    project.asv("run", "--bench", r"\(899\)", CASES="900")
    assert numbers(project, project.new)[:finished] == list(range(200, 200 + finished))


def test_an_interrupted_rerun_leaves_the_earlier_numbers(project):
    project.asv("run", CASES="40")
    with project.start("asv", "run", "-a", "rounds=50", CASES="40", OFFSET="0.5") as process:
        wait_until(lambda: len(notes(project, "measured")) > 80 + 5)
        process.kill()
    assert numbers(project, project.new) == list(range(200, 240))


def test_a_full_disk_is_an_error_that_keeps_what_finished(project):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    project.asv("run", "--bench", "just-discover")
    done = subprocess.run(
        [sys.executable, "-m", "asv", "run"],
        cwd=project.root,
        env={**project.environ, "CASES": "80"},
        preexec_fn=limit_file_size,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and "make room" in done.stdout and "Traceback" not in done.stderr
    assert numbers(project, project.new)[:10] == list(range(200, 210))
    assert not list(project.results_dir.glob("*/.*.tmp"))
    project.asv("run", "NEW", CASES="80")
    assert numbers(project, project.new) == list(range(200, 280))


def test_a_second_run_waits_and_says_so(project):
    with project.start("asv", "run", f"{project.old}^!", HOLD="1") as first:
        wait_until(lambda: notes(project, "processes"))
        with project.start("asv", "run", f"{project.new}^!") as second:
            try:
                assert "Waiting for another run" in second.stdout.readline()
                assert not notes(project, "measured")
            finally:
                project.write({"notes/release": ""})
            second.communicate()
        first.communicate()
    assert (first.returncode, second.returncode) == (0, 0)
    assert numbers(project, project.old) == [100, 101, 102]
    assert numbers(project, project.new) == [200, 201, 202]


def test_quick_fills_gaps_but_replaces_and_settles_nothing(project):
    project.asv("run", "--bench", r"\(0\)")
    assert "200.5" in project.asv("run", "--quick", OFFSET="0.5")
    assert numbers(project, project.new) == [200, 201.5, 202.5]
    project.asv("run", "--skip-existing")
    assert numbers(project, project.new) == [200, 201, 202]


def test_quick_leaves_the_numbers_of_an_earlier_version(project):
    project.asv("run")
    project.write({"benchmarks/b.py": SUITE.replace("+ case", "+ 2 * case")})
    project.asv("run", "--quick")
    assert numbers(project, project.new) == [200, 201, 202]


def test_a_narrower_suite_keeps_the_other_parameters(project):
    project.asv("run")
    project.asv("run", CASES="2", OFFSET="0.5")
    assert numbers(project, project.new) == [200.5, 201.5, 202]


def test_appended_samples_are_pooled(project):
    project.asv("run", "--record-samples")
    project.asv("run", "--append-samples", OFFSET="1")
    assert numbers(project, project.new) == [200.5, 201.5, 202.5]


@pytest.mark.parametrize("damage", [b"", b'{"commit_hash": "a', b"[]", b"\xff\xfe"])
def test_a_damaged_result_is_set_aside_and_measured_again(project, damage):
    project.asv("run")
    (path,) = project.results_dir.glob("*/*-kernelwatch-*.json")
    path.write_bytes(damage)
    output = project.asv("run", "--skip-existing")
    (aside,) = project.results_dir.glob("*/*.damaged-*")
    assert aside.read_bytes() == damage and aside.name in output
    assert numbers(project, project.new) == [200, 201, 202]


def test_two_runs_on_one_gpu_take_turns():
    from kernelwatch.host.locks import gpu_turn

    uuid = f"test-{os.getpid()}"
    script = (
        "from kernelwatch.host.locks import gpu_turn\n"
        f"with gpu_turn({uuid!r}, lambda text: print(text, flush=True)): print('mine')"
    )
    with gpu_turn(uuid, pytest.fail):
        second = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
        assert "Waiting for another run that is using this GPU" in second.stdout.readline()
        assert second.poll() is None
    assert second.communicate()[0] == "mine\n"
    Path(f"/tmp/kernelwatch-{uuid}.lock").unlink(missing_ok=True)
