"""Holds the tracker's times of awkward calls against CUPTI's and the wall clock, on a GPU.

The yardsticks rotate over inputs and outputs of 16 times the L2 cache, back to back. "alone" is
CUPTI's sum for one call after a flush, which ends before its results have left the cache.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

SUITE = """
import torch
from cuda.bindings import runtime

def persist(x):
    runtime.cudaDeviceSetLimit(runtime.cudaLimit.cudaLimitPersistingL2CacheSize, 3 * x.nbytes // 2)
    value = runtime.cudaStreamAttrValue()
    window = value.accessPolicyWindow
    window.base_ptr, window.num_bytes, window.hitRatio = x.data_ptr(), x.nbytes, 1
    window.hitProp = runtime.cudaAccessProperty.cudaAccessPropertyPersisting
    name = runtime.cudaStreamAttrID.cudaLaunchAttributeAccessPolicyWindow
    runtime.cudaStreamSetAttribute(torch.cuda.current_stream().cuda_stream, name, value)

class Calls:
    params = ["foreach", "item", "plain", "persisting", "plain graph", "persisting graph"]

    def setup(self, name):
        self.xs = [torch.randn(2**20, device="cuda") for _ in range(16 * (name == "foreach"))]
        self.x = torch.randn(2**24 if name == "item" else 2**22, device="cuda")
        if name in ("plain", "persisting"):
            # One input for all instances, which only a flush takes out of the cache.
            self.x = globals().setdefault("SHARED", self.x)
        if "persisting" in name:
            persist(self.x)

    def time_it(self, name):
        if name == "foreach":
            return torch._foreach_mul(self.xs, 2.0)
        if name == "item":
            return (self.x * 2).sum().item()
        return self.x.sum() if "graph" in name else self.x.sum().cpu()
"""
CONFIG = {
    "version": 1,
    "project": "toy",
    "repo": ".",
    "plugins": [".kernelwatch.plugin"],
    "environment_type": "kernelwatch",
    "kernelwatch": {"gate_rounds": 3, "thresholds": {".*": 50}},
}


def tracked() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        files = {"benchmarks/__init__.py": "", "benchmarks/b.py": SUITE, "toy.py": ""}
        for name, text in (files | {"asv.conf.json": json.dumps(CONFIG)}).items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_text(text)
        git = "git", "-c", "user.name=Trial", "-c", "user.email=trial@example.com"
        gate = sys.executable, "-m", "kernelwatch", "gate", "HEAD", "--always", "--json", "g.json"
        for command in (*git, "init", "-q"), (*git, "add", "."), (*git, "commit", "-qm."), gate:
            subprocess.run(command, cwd=scratch, check=False)
        cases = json.loads(Path(scratch, "g.json").read_text())["cases"]
    return {case["params"][0].strip("'"): case for case in cases if case["evidence"]}


def busy_seconds(action: Any) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        action()
        torch.cuda.synchronize()
    return sum(each.device_time_total for each in profile.key_averages()) / 1e6


def yardsticks(calls: list[Any], wall: float) -> list[float]:
    flush = torch.ones(2**26, device="cuda")

    def alone() -> float:
        flush.max().item()
        return busy_seconds(calls[0])

    together = min(busy_seconds(lambda: [call() for call in calls]) for _ in range(3)) / len(calls)
    return [statistics.median(alone() for _ in range(5)), together, wall]


def wall_seconds(calls: list[Any]) -> float:
    times = []
    for _ in range(5):
        # So that the host's own time hides where it can.
        torch.cuda._sleep(10**7)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        kept = [call() for call in calls]
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / len(kept))
        time.sleep(0.05)
    return statistics.median(times)


def main() -> None:
    ours, scope = tracked(), dict[str, Any]()
    exec(SUITE, scope)
    calls: dict[str, list[Any]] = {"foreach": [], "item": [], "plain": []}
    for name, own in calls.items():
        for _ in range(16):
            (instance := scope["Calls"]()).setup(name)
            own.append(lambda instance=instance, name=name: instance.time_it(name))
    # CUPTI slows every later launch, so it comes last.
    walls = {name: wall_seconds(own) for name, own in calls.items()}
    measured = {name: yardsticks(own, walls[name]) for name, own in calls.items()}
    # Without a reset, the flush leaves these lines in the cache.
    scope["persist"](scope["SHARED"])
    measured["persisting"] = yardsticks(calls["plain"], wall_seconds(calls["plain"]))
    rows = [
        [name, case["evidence"]["after"].get("method"), 1e6 * (case["after"] or 0)]
        + [1e6 * each for each in measured.get(name, ())]
        for name, case in ours.items()
    ]
    print(
        tabulate(rows, ["μs", "timer", "ours", "CUPTI alone", "CUPTI in a row", "elapsed in a row"])
    )


if __name__ == "__main__":
    main()
