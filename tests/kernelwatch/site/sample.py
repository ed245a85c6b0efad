"""Made-up results in a scratch repository, stored by asv itself, with a known story."""

import itertools
import json
import math
import random
import statistics
import time
from dataclasses import replace
from datetime import UTC, datetime

from asv.results import Results
from asv.runner import BenchmarkResult

from kernelwatch.model.metrics import METRICS, process_values
from kernelwatch.model.record import GpuState, Launch, Record, System
from kernelwatch.store.evidence import evidence_path
from tests.kernelwatch.warm import WarmScratch

DAY = 86_400
LIMIT = 2e12
NORM, GEMM = "norm.Rows.time_forward", "gemm.time_product"
TOKENS = ["128", "256", "1024"]
PROVIDERS = ["'triton'", "'cuda'", "'vllm'", "'liger'"]
SPEEDS = {"'triton'": 0.8, "'cuda'": 0.9, "'vllm'": 0.6}
MARKUP = "<img src=x onerror=\"document.title='run'\"></script> & =1+1"
DOC = """Norm of fp16 rows.

provider: whose kernel it is.
residual: whether a residual is added
    first.
tokens: the number of rows."""

# The story, by index of commit.
COMMITS = 24
BRIEFLY_SLOW = range(4, 8)  # cuda, by half
SLOWER_FROM = 10  # triton with a residual, by a quarter, with more registers
FASTER_FROM = 14  # cuda, by a twentieth
NEW_DRIVER_FROM = 17
NEW_VERSION_FROM = 12  # of GEMM, which doubles its time
FAILING_FROM = 22  # cuda with a residual at 1024 tokens
SUBJECTS = {SLOWER_FROM: f"Unroll {MARKUP}", FASTER_FROM: "Load the weights once"}

BENCHMARKS = {
    NORM: {
        "params": [PROVIDERS, ["False", "True"], TOKENS],
        "param_names": ["provider", "residual", "tokens"],
        "peers": ["'vllm'", "'liger'"],
        "doc": DOC,
    },
    GEMM: {
        "params": [["'gemm<half>'", "'=1+1'", "'<b>a,\"b'"]],
        "param_names": ["<i>kernel"],
        "pretty_name": MARKUP,
    },
}


def norm_record(index, params):
    provider, residual, tokens = params
    if provider == "'liger'":
        return Record(NORM, params, status="skipped", reason="liger is not installed")
    if index >= FAILING_FROM and params == ("'cuda'", "True", "1024"):
        return Record(NORM, params, status="failed", reason="wrong result: <b>row</b> 3")
    moved = int(tokens) * 20_000 * (2 if residual == "True" else 1)
    is_slower = index >= SLOWER_FROM and params[:2] == ("'triton'", "True")
    seconds = moved / LIMIT / SPEEDS[provider] * (1.25 if is_slower else 1)
    if provider == "'cuda'":
        seconds *= 1.5 if index in BRIEFLY_SLOW else 0.95 if index >= FASTER_FROM else 1
    shape = (int(tokens), 1, 1), (256, 1, 1)
    adding = moved / LIMIT / 2 if residual == "True" else 0
    addition = Launch("add", *shape, 32, code="a0", seconds=adding)
    registers, code = (168, "c1") if is_slower else (64, "c0")
    norm = Launch("norm<half>", *shape, registers, code=code, seconds=seconds - adding)
    return Record(
        NORM,
        params,
        values={"value": _noisy(seconds, index, params), "limit_time": [moved / LIMIT] * 5},
        method="graph",
        calls=20,
        cache="cold",
        bound="memory",
        bytes_moved=moved,
        launches=(*([addition] if residual == "True" else []), norm),
        signature="5106e8" if is_slower else "fa57e8",
        gpu_states=(GpuState(1980, (), 0),) * 5,
    )


def gemm_record(index, params):
    seconds = 1e-5 * len(params[0]) * (2 if index >= NEW_VERSION_FROM else 1)
    return Record(GEMM, params, values={"value": _noisy(seconds, index, params)}, method="events")


def _noisy(seconds, *seed):
    generator = random.Random(repr(seed))
    return [seconds * generator.gauss(1, 0.002) for _ in range(5)]


def _slowed(record, factor):
    values = {name: [factor * each for each in own] for name, own in record.values.items()}
    return replace(record, values=values)


def _entries(index):
    for name, own in BENCHMARKS.items():
        version = "2" if name == GEMM and index >= NEW_VERSION_FROM else "1"
        entry = {**own, "name": name, "unit": "seconds", "version": version}
        yield entry
        for metric in ("bandwidth", "limit_share") if name == NORM else ():
            derived = {"derived_from": name, "metric": metric, "higher_is_better": True}
            yield (
                entry
                | derived
                | {"name": f"norm.Rows.track_{metric}", "unit": METRICS[metric].unit}
            )


class Sample(WarmScratch):
    """`story` picks the commits to make; the last is made and measured now."""

    norm_record = staticmethod(norm_record)

    def __init__(self, root, story=range(COMMITS)):
        super().__init__(root)
        self.configure(show_commit_url="https://example.org/toy/commit/")
        self.html = self.root / "html"
        self.hashes, self.dates, self.paths = {}, {}, {}
        for index in story:
            self.dates[index] = int(time.time()) - DAY * (story[-1] - index)
            self.environ["GIT_AUTHOR_DATE"] = f"{self.dates[index]} +0000"
            self.hashes[index] = self.commit(
                SUBJECTS.get(index, f"Change {index}"), {"src/toy/__init__.py": f"# {index}"}
            )
            self.paths[index] = self.store(index)
        del self.environ["GIT_AUTHOR_DATE"]
        entries = {entry["name"]: entry for entry in _entries(story[-1])}
        (self.results_dir / "benchmarks.json").write_text(json.dumps({**entries, "version": 2}))

    def store(self, index, machine="h100", gpu="H100", evidence=True, commit=None, slowness=1):
        date = self.dates[index]
        commit = commit or self.hashes[index]
        results = Results({"machine": machine}, {}, commit, 1000 * date, "3", "py3", {})
        system = System("Xeon", gpu, None, "590" if index >= NEW_DRIVER_FROM else "580")
        lines = []
        for entry in _entries(index):
            make = gemm_record if entry["name"] == GEMM else self.norm_record
            records = [make(index, case) for case in itertools.product(*entry["params"])]
            records = [_slowed(record, slowness) for record in records]
            samples = [process_values(r, entry.get("metric", "value")) or None for r in records]
            values = [
                statistics.median(numbers)
                if numbers
                else None
                if r.status == "failed"
                else math.nan
                for r, numbers in zip(records, samples, strict=True)
            ]
            outcome = BenchmarkResult(values, samples, [1] * len(values), 0, "", None)
            results.add_result(entry, outcome, started_at=datetime.fromtimestamp(date, UTC))
            if "metric" not in entry:
                stamp = {"version": entry["version"], "run": "r", "started_at": date}
                lines += [replace(r, system=system, **stamp).to_json() + "\n" for r in records]
        results.save(str(self.results_dir))
        path = self.results_dir / machine / f"{commit[:8]}-py3.json"
        path.with_name("machine.json").write_text(json.dumps({"machine": machine, "version": 1}))
        if evidence:
            evidence_path(path).write_text("".join(lines))
        return path

    def value(self, index, *params, benchmark=NORM):
        """As the result file has it."""
        stored = json.loads(self.paths[index].read_text())
        row = dict(zip(stored["result_columns"], stored["results"][benchmark], strict=False))
        return row["result"][list(itertools.product(*row["params"])).index(params)]

    def publish(self, *arguments, **options):
        return " ".join(self.asv("publish", *arguments, **options).split())


class MixedSample(Sample):
    def __init__(self, root):
        super().__init__(root, story=range(SLOWER_FROM - 2, SLOWER_FROM + 2))

    @staticmethod
    def norm_record(index, params):
        if params[::2] == ("'vllm'", "256"):
            return Record(NORM, params, status="failed", reason="illegal <b>address</b>")
        is_broken = index >= SLOWER_FROM and params == ("'cuda'", "True", "1024")
        return norm_record(FAILING_FROM if is_broken else index, params)
