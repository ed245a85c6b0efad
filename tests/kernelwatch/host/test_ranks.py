"""Cases with a world size, on real gloo ranks through the real commands."""

import json
import math
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.host import ranks as placement
from kernelwatch.model.record import Ranks, Record
from kernelwatch.store.evidence import parse_line
from kernelwatch.worker.timers.distributed import step_metrics
from tests.kernelwatch.warm import WarmScratch

pytestmark = pytest.mark.xdist_group("ranks")
two_cores = pytest.mark.skipif(placement.usable_cores() < 2, reason="needs two CPU cores")
PERCENTILES = [f"step_times_{percent}" for percent in (50, 90, 95, 99, 99.9)]

SUITE = """
import os, signal, subprocess, time
import torch
import torch.distributed as dist

def note(name, *words):
    with open(os.path.join(os.environ["NOTES"], name), "a") as file:
        print(*words, file=file)

class Alternating:
    params, param_names = [1, 2, 5000], ["world_size"]
    steps, tokens_per_step, mutates = 40, 100, "total"

    def setup(self, world_size):
        self.calls, self.total = 0, torch.ones(1)
        note(f"pids-{world_size}", os.getpid())

    def time_step(self, world_size):
        self.calls += 1
        note(f"spans-{world_size}", self.calls, "start", time.monotonic())
        dist.all_reduce(self.total)
        # After the collective, so that no rank sees in its own time that another was slow.
        if self.calls % world_size == dist.get_rank():
            time.sleep(0.004 + 0.0002 * self.calls)
        note(f"spans-{world_size}", self.calls, "end", time.monotonic())

    def check(self, world_size):
        assert self.total.item() == world_size

class Both:
    world_size = 2

    def track_cost(self):
        note("pids-2", os.getpid())
        with open("/proc/net/tcp") as v4, open("/proc/net/tcp6") as v6:
            rows = [line.split() for line in (*v4, *v6)]
        links = {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
        for row in rows:
            if any(link.endswith(f"socket:[{row[9]}]") for link in links):
                note("addresses", row[1].partition(":")[0])
        return 10 + dist.get_rank()

    def track_gain(self):
        return 10 + dist.get_rank()
    track_gain.higher_is_better = True

class Faults:
    params, param_names = ["raises", "dies", "hangs", "wrong", "skips", "fine"], ["fault"]
    world_size, steps, timeout = 2, 3, 4

    def setup(self, fault):
        self.fault = fault if dist.get_rank() == 1 else None
        note("faulty", os.getpid(), subprocess.Popen(["sleep", "300"]).pid)
        # Or one rank's crash could end the other before its note.
        dist.barrier()
        if self.fault == "skips":
            raise NotImplementedError("not on this rank")

    def time_step(self, fault):
        if self.fault == "raises":
            raise KeyError("lost shard")
        if self.fault == "dies":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "hangs" and not os.path.exists(os.environ["NOTES"] + "/hung"):
            note("hung")
            wait_for_ever()
        dist.barrier()

    def check(self):
        assert self.fault != "wrong", "off by one"

def wait_for_ever():
    time.sleep(300)

def track_group_outside_ranks():
    return int(dist.is_initialized())
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = WarmScratch(tmp_path_factory.mktemp("ranks"), rounds=1)
    commit = project.commit("Ranks", {"benchmarks/suite.py": SUITE, "notes/keep": ""})
    output = project.asv("run", expect=2, NOTES=str(project.root / "notes"))
    return project, commit, output


def notes(project, name):
    return [line.split() for line in (project.root / "notes" / name).read_text().splitlines()]


@two_cores
def test_each_step_takes_as_long_as_its_slowest_rank(ran):
    project, commit, _ = ran
    record = project.evidence(commit)["suite.Alternating.time_step", "2"]
    assert (record.method, record.calls, record.ranks) == ("steps", 40, Ranks(2, "gloo"))
    last = max(int(call) for call, _, _ in notes(project, "spans-2"))
    slept = step_metrics([0.004 + 0.0002 * call for call in range(last - 39, last + 1)])
    # Each rank sleeps in half of the steps only, so no single rank's times reach these.
    assert all(record.values[name][0] >= least for name, least in slept.items())


@two_cores
def test_no_rank_starts_a_step_before_all_have_ended_the_last(ran):
    times = {}
    for call, edge, clock in notes(ran[0], "spans-2"):
        times.setdefault((int(call), edge), []).append(float(clock))
    # The first is also the number of the one call whose outputs are summed up.
    calls = range(2, len(times) // 2)
    assert len(calls) >= 40
    assert all(max(times[call, "end"]) <= min(times[call + 1, "start"]) for call in calls)


@two_cores
def test_uneven_steps_give_unequal_percentiles_with_thresholds_of_their_own(ran):
    project, commit, _ = ran
    values, entries = project.values(commit), project.benchmarks()
    names = [f"suite.Alternating.track_step_{name.replace('.', '_')}" for name in PERCENTILES]
    times = [values[name, "2"] for name in names]
    assert times == sorted(set(times))
    assert times[0] == pytest.approx(1e3 * values["suite.Alternating.time_step", "2"])
    assert values["suite.Alternating.track_step_token_rate", "2"] == pytest.approx(1e5 / times[0])
    assert {entries[name]["unit"] for name in names} == {"ms"}
    assert [entries[name]["threshold"] for name in names] == [0.1, 0.2, 0.5, 1.0, 3.0]


@two_cores
def test_a_tracked_number_is_the_worst_ranks_and_the_group_serves_several_cases(ran):
    project, commit, _ = ran
    values = project.values(commit)
    assert (values["suite.Both.track_cost",], values["suite.Both.track_gain",]) == (11, 10)
    assert values["suite.track_group_outside_ranks",] == 0
    pids = [pid for (pid,) in notes(project, "pids-2")]
    assert (len(pids), len(set(pids))) == (6, 2)


@two_cores
def test_ranks_talk_on_loopback_only(ran):
    ipv4, ipv6 = "0100007F", "0" * 24 + "01000000"
    addresses = {address for (address,) in notes(ran[0], "addresses")}
    assert addresses and addresses <= {ipv4, ipv6}


@two_cores
def test_a_fault_names_its_rank_and_spares_the_other_cases(ran):
    project, commit, output = ran
    records = {key[1]: r for key, r in project.evidence(commit).items() if "Faults" in key[0]}
    assert records["'raises'"].reason == "rank 1: KeyError: 'lost shard'"
    assert "[rank 1] KeyError: 'lost shard'" in output
    assert records["'dies'"].reason == "rank 1 crashed: killed by SIGSEGV"
    assert "timed out after 4 s: rank 0 was in time_step" in output
    assert "rank 1 was in wait_for_ever (suite.py:" in output
    assert (records["'hangs'"].status, len(records["'hangs'"].retried)) == ("ok", 1)
    assert records["'wrong'"].reason == "rank 1: wrong output: AssertionError: off by one"
    assert (records["'skips'"].status, records["'skips'"].reason) == ("skipped", "not on this rank")
    assert records["'fine'"].status == "ok"


@two_cores
def test_no_process_is_left_behind(ran):
    def is_running(pid):
        status = Path("/proc", pid, "status")
        return status.exists() and "zombie" not in status.read_text()

    pids = [pid for line in notes(ran[0], "faulty") for pid in line]
    # Two ranks and their children for each `setup`. A try has one, and another for its timer if
    # the first call returns. A crash gets three tries, the hang two, and the others one.
    assert len(pids) == 4 * (3 + 3 + (1 + 2) + 2 + 1 + 2) and not any(map(is_running, pids))
    assert is_running(str(os.getpid()))


@two_cores
def test_a_world_that_is_too_large_is_skipped_with_the_reason(ran):
    project, commit, output = ran
    assert math.isnan(project.values(commit)["suite.Alternating.time_step", "5000"])
    assert "world size 5000 needs 5000 CPU cores, and this machine has" in output
    assert project.evidence(commit)["suite.Alternating.time_step", "1"].ranks == Ranks(1, "gloo")


@two_cores
@pytest.mark.slow
def test_a_slower_rank_fails_the_gate_as_one_finding(tmp_path):
    project = WarmScratch(tmp_path)
    suite = """
        import time
        import torch.distributed as dist
        import toy

        class Step:
            world_size, steps = 2, 3

            def time_step(self):
                time.sleep(toy.DELAYS[dist.get_rank()])
    """
    files = {"benchmarks/suite.py": suite, "src/toy/__init__.py": "DELAYS = 0.004, 0.004"}
    base = project.commit("Even", files)
    head = project.commit("Slow down one rank", {"src/toy/__init__.py": "DELAYS = 0.004, 0.08"})
    report = project.gate(base, head, expect=1)
    assert len(report["findings"]) == 1
    assert '"ranks": {"world_size": 2, "backend": "gloo"}' in json.dumps(report)


@pytest.mark.parametrize("size", ["world_size = 0", "params, param_names = ['2'], ['world_size']"])
def test_a_world_size_that_is_no_count_is_named(tmp_path, size):
    project = WarmScratch(tmp_path)
    project.hide_torch()
    suite = f"class Step:\n    {size}\n    def time_step(self, *params): pass"
    project.commit("Mistake", {"benchmarks/suite.py": suite})
    assert "suite.Step.time_step: world_size must be a whole number" in project.asv("run", expect=1)


@pytest.mark.parametrize(
    ("world_size", "gpus", "expected"),
    [
        (1, 1, Ranks(1, "nccl")),
        (4, 8, Ranks(4, "nccl")),
        (2, 0, Ranks(2, "gloo")),
        (2, 1, "world size 2 needs 2 GPUs, and this machine has 1"),
        (32, 0, "world size 32 needs 32 CPU cores, and this machine has 16"),
    ],
)
def test_where_ranks_are_placed(monkeypatch, world_size, gpus, expected):
    monkeypatch.setattr(placement, "usable_cores", lambda: 16)
    placed = placement.place_ranks(world_size, gpus)
    assert getattr(placed, "reason", placed) == expected


@given(st.lists(st.floats(1e-6, 10), min_size=1, max_size=50))
def test_percentiles_agree_with_torchs_quantiles(seconds):
    times = 1e3 * torch.tensor(seconds, dtype=torch.float64)
    expected = [
        times.mean().item(),
        *(times.quantile(q).item() for q in (0.5, 0.9, 0.95, 0.99, 0.999)),
    ]
    metrics = step_metrics(seconds)
    assert list(metrics) == ["step_times", *PERCENTILES]
    assert list(metrics.values()) == pytest.approx(expected)


def test_evidence_keeps_the_ranks_and_omits_them_where_there_are_none():
    plain = Record("suite.time_step", values={"value": [1.0]})
    ranked = replace(plain, ranks=Ranks(2, "gloo"), tokens_per_step=8.0)
    assert [parse_line(each.to_json().encode()) for each in (plain, ranked)] == [plain, ranked]
    assert "ranks" not in plain.to_json()


@pytest.mark.gpu
def test_on_a_gpu_ranks_use_nccl_and_never_share_it(tmp_path):
    project = WarmScratch(tmp_path, gpu=True, rounds=1)
    suite = """
        import torch
        import torch.distributed as dist

        class Sum:
            params, param_names = [1, 2], ["world_size"]
            mutates = "x"

            def setup(self, world_size):
                self.x = torch.ones(2**20, device="cuda")

            def time_step(self, world_size):
                dist.all_reduce(self.x.add_(1))
                self.x.clone()

            def check(self, world_size):
                assert (self.x == 2 * world_size).all()
    """
    commit = project.commit("Ranks", {"benchmarks/suite.py": suite})
    project.asv("run", CUDA_VISIBLE_DEVICES=f"GPU-{torch.cuda.get_device_properties().uuid}")
    records = project.evidence(commit)
    alone, pair = (records["suite.Sum.time_step", size] for size in "12")
    assert alone.ranks == Ranks(1, "nccl") and len(alone.gpu_states) == 1
    # x and the step's clone, but not the copy that restores x.
    assert alone.values["rank_memory"] == [2 * 4 * 2**20]
    assert (pair.status, pair.values) == ("skipped", {})
    assert pair.reason == "world size 2 needs 2 GPUs, and this machine has 1"
