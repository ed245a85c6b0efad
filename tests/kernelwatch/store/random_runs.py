"""Made-up runs of every kind, saved by the recorder."""

import itertools
import json

from kernelwatch.model.case import Benchmark, all_series
from kernelwatch.model.record import GpuState, Launch, Ranks, Record, System
from kernelwatch.store.recorder import Recorder
from tests.kernelwatch.made_up import digest

CASES = ("'a'", "'µ'", "3")
SYSTEMS = [System("cpu", "gpu", uuid, "580", {"torch": "2.11"}) for uuid in ("one", "two")]


def suite(name="b.time_it", version="v1"):
    facts = {"version": version, "params": (CASES,), "param_names": ("x",), "rounds": 2}
    derived = Benchmark(f"{name}_host", derived_from=name, metric="host_time", **facts)
    return {name: Benchmark(name, **facts), derived.name: derived}


def random_record(chance, benchmark="b.time_it", case="3", processes=2, **facts):
    def maybe(value):
        return chance.choice([None, value])

    def numbers():
        return [chance.choice([1.0, chance.lognormvariate(0, 9)]) for _ in range(processes)]

    def launch():
        shape = chance.choice([(), ((4, 1, 1), (32, 1, 1), 40, maybe(0), 8, maybe("c0de"))])
        extra = chance.choice([{}, {"attributes": ("cluster 2x1x1",), "count": 3}])
        return Launch('k<"\n">', *shape, seconds=maybe(chance.random()), **extra)

    status = chance.choice(["ok"] * 4 + ["failed", "skipped"])
    metrics = chance.choice([["value"], ["value", "host_time"]]) if status == "ok" else []
    states = [GpuState(), GpuState(1980, ("power cap",), 0)]
    drawn = {
        "status": status,
        "reason": None if status == "ok" else "no \udcff file",
        "values": {metric: numbers() for metric in metrics},
        "method": maybe("graph"),
        "timer_revision": maybe(2),
        "calls": maybe(chance.choice([7, 10**30])),
        "bound": maybe("memory"),
        "flops": maybe(8.0),
        "ranks": maybe(Ranks(2, "nccl")),
        "launches": maybe(tuple(launch() for _ in range(chance.randint(0, 3)))),
        "signature": maybe(f"{chance.randint(0, 2):016}"),
        "gpu_states": tuple(chance.choices(states, k=chance.randint(0, 2))),
        "rounds": maybe(2),
        "digest": maybe(digest(chance.choice([1, -2]), is_checked=chance.random() < 0.5)),
        "restored": maybe(("x",)),
        "system": chance.choice(SYSTEMS),
    }
    return Record(benchmark, (case,), **drawn | facts)


def save_run(results, commit, chance, benchmarks, started, finishes=True, quick=False):
    """Of some cases. `commit` is a number."""
    path = results / "box" / f"{commit:08}-env.json"
    own, cases = next(iter(benchmarks.values())), chance.sample(CASES, chance.randint(1, 3))
    series = sorted(all_series(benchmarks.values()), key=lambda each: each.case.key)
    groups = itertools.groupby(series, lambda each: each.case.key)
    selected = {key: list(group) for key, group in groups if key[1][0] in cases}
    recorder = Recorder(path, benchmarks, selected, lambda _: None)
    recorder.header = {"commit_hash": f"{commit:08}", "date": commit, "params": {"machine": "box"}}
    recorder.keep_samples = is_pooled = chance.random() < 0.3
    # No record has this system, so nothing is resumed.
    recorder.begin(f"run {started}", System("new"), quick, append_samples=is_pooled)
    facts = {"version": own.version, "run": f"run {started}", "started_at": float(started)}
    for case in cases:
        recorder.add(random_record(chance, own.name, case, 1 + finishes, quick=quick, **facts))
    recorder.end_round()
    if finishes:
        recorder.finish()
    entries = {name: vars(each) for name, each in benchmarks.items()}
    (results / "benchmarks.json").write_text(json.dumps(entries, default=sorted))
    return path
