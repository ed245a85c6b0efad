"""Workers prepare side by side, and only one at a time measures."""

import contextlib
import random
import threading
import time

import pytest

from kernelwatch.host.lanes import in_lanes
from kernelwatch.host.local import LocalHost
from tests.kernelwatch.warm import WarmScratch


@pytest.mark.parametrize("seed", range(5))
def test_nothing_else_runs_during_a_turn_and_every_result_arrives(seed):
    chance, busy, overlaps, most = random.Random(seed), set(), [], [0]
    jobs = [(job, [chance.randrange(4) for _ in range(chance.randrange(6))]) for job in range(9)]

    def work(job, is_alone):
        busy.add(job)
        time.sleep(chance.random() / 1000)
        most[0] = max(most[0], len(busy))
        overlaps.append(is_alone and len(busy) > 1)
        busy.remove(job)

    def run(job, tasks, turns):
        for count in tasks:
            work(job, False)
            for _ in range(count):
                with turns.turn():
                    work(job, True)
                work(job, False)
            yield count

    results = list(in_lanes(run, jobs, 4))
    assert [[r for index, r in results if index == job] for job, _ in jobs] == [t for _, t in jobs]
    assert not any(overlaps) and 1 < most[0] <= 4


def test_an_error_or_an_interrupt_ends_every_lane():
    def run(job, tasks, turns):
        while True:
            with turns.turn():
                if job == "broken":
                    raise ValueError(job)
            yield job

    threads = threading.active_count()
    with pytest.raises(ValueError, match="broken"):
        list(in_lanes(run, [("a", []), ("broken", []), ("b", [])], 3))
    with contextlib.closing(in_lanes(run, [("a", []), ("b", [])], 2)) as results:
        next(results)
    assert threading.active_count() == threads


class Roomy(LocalHost):
    def lanes(self, environment):
        return 2


SUITE = """
import os, pathlib, time
import toy

NOTES = pathlib.Path(os.environ["ASV_CONF_DIR"], "notes")

def note(what):
    with (NOTES / "log").open("a") as file:
        print(what, os.getpid(), file=file)

def track_it(n):
    note("begin")
    time.sleep(0.03)
    note("end")
    return toy.cost(n)

# Together, the others' turns take longer.
track_it.params, track_it.timeout = list(range(12)), 3

def track_port():
    others = [p for p in NOTES.glob("port-*") if p.name != f"port-{os.getpid()}"]
    assert not any(pathlib.Path("/proc", p.name[5:]).exists() for p in others), "address in use"
    (NOTES / f"port-{os.getpid()}").touch()
    return 1

def track_port_again():
    return track_port()
"""


@pytest.mark.slow
def test_a_lone_rank_takes_turns_too(tmp_path):
    project = WarmScratch(tmp_path, gate_rounds=3)
    project.host = Roomy
    suite = "import toy\ndef time_it():\n    toy.step()\ntime_it.world_size, time_it.steps = 1, 5"
    package = "import time\ndef step():\n    time.sleep({})"
    project.commit("Base", {"benchmarks/b.py": suite, "src/toy/__init__.py": package.format(0.002)})
    project.commit("Head", {"src/toy/__init__.py": package.format(0.002) + "  # A comment."})
    case = project.gate("HEAD~1", "HEAD")["cases"][0]
    assert all(side["method"] == "steps" for side in case["evidence"].values())


def test_the_gate_gives_the_same_verdicts_from_workers_that_take_turns(tmp_path):
    project = WarmScratch(tmp_path, gate_rounds=4)
    project.host = Roomy
    project.hide_torch()
    project.write({"notes/log": ""})
    package = "import os\ndef cost(n):\n    return {}\n"
    project.commit("Base", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": package.format(1)})
    edit = package.format("os._exit(3) if n == 7 else 2 if n == 3 else 1")
    project.commit("Head", {"src/toy/__init__.py": edit})
    report = project.gate("HEAD~1", "HEAD", expect=1)
    verdicts = {(*c["params"], c["verdict"]) for c in report["cases"] if c["verdict"] != "same"}
    assert verdicts == {("3", "slower"), ("7", "failing")}
    words, workers = zip(
        *map(str.split, (tmp_path / "notes/log").read_text().splitlines()), strict=True
    )
    assert words == ("begin", "end") * (len(words) // 2) and workers[::2] == workers[1::2]
    assert len(set(workers[:4])) == 2


GREEDY = """
import os, pathlib
from kernelwatch.worker import turns

NOTES = pathlib.Path(os.environ["ASV_CONF_DIR"], "notes")

class OutOfMemoryError(Exception):
    pass

def track_it(provider, size):
    if provider == "greedy" and turns.is_shared():
        (NOTES / f"crowded-{size}").touch()
        raise OutOfMemoryError("CUDA out of memory")
    return size

track_it.params, track_it.param_names = [["greedy", "lean"], [*range(1, 11)]], ["provider", "size"]
"""


def test_a_provider_that_runs_out_of_memory_beside_others_is_left_to_run_alone(tmp_path):
    project = WarmScratch(tmp_path, rounds=1)
    project.host = Roomy
    project.hide_torch()
    commit = project.commit("Base", {"benchmarks/b.py": GREEDY})
    project.asv("run")
    assert [each.name for each in tmp_path.glob("notes/crowded-*")] == ["crowded-1"]
    assert sorted(project.values(commit).values()) == sorted(2 * [*range(1, 11)])
