"""Tries work outside torch's current stream on a GPU. It needs CuPy and JAX.

accuracy   times of other streams, CuPy and JAX, beside CUPTI's durations from torch's profiler
gate       a CuPy and a JAX case that each do 3% more work

With --without-torch, the CuPy and JAX cases also run in that interpreter, and the gate only there.
"""

import argparse
import ast
import importlib
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from scratch_project import Project
from tabulate import tabulate

from kernelwatch.model.record import Record

sys.path.insert(0, str(Path(__file__).parents[1] / "figures"))

ARRAYS = """
import cupy
import jax
from work import ELEMENTS, TURNS

WALK = cupy.RawKernel('''extern "C" __global__ void walk(float* out, int turns) {
    float value = threadIdx.x;
    while (turns--) value = sqrtf(value + 1);
    out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}''', "walk")
add, product = jax.jit(lambda x, y: x + y), jax.jit(lambda x, y: x @ y)

class CuPy:
    def setup(self):
        self.x, self.y = cupy.ones(ELEMENTS, "float32"), cupy.ones(ELEMENTS, "float32")
    def time_add(self):
        return self.x + self.y
    def time_walk(self):
        WALK((128,), (128,), (self.x, cupy.int32(TURNS)))

class Jax:
    params = ["discards", "waits"]
    def setup(self, how):
        self.x, self.y = jax.numpy.ones(ELEMENTS), jax.numpy.ones(ELEMENTS)
    def time_add(self, how):
        result = add(self.x, self.y)
        if how == "waits":
            result.block_until_ready()

class JaxProduct:
    params = Jax.params
    flops = 2 * 4096**3
    def setup(self, how):
        self.x = (jax.numpy.arange(4096**2) % 251 / 251).reshape(4096, 4096).astype("bfloat16")
    def time_product(self, how):
        result = product(self.x, self.x)
        if how == "waits":
            result.block_until_ready()
"""
WITH_TORCH = """
import torch
from work import ELEMENTS

from . import arrays

class Torch:
    params = ["side stream", "default stream"]
    def setup(self, where):
        self.x, self.y = torch.ones(2, ELEMENTS, device="cuda")
        self.stream = torch.cuda.Stream() if "side" in where else torch.cuda.default_stream()
    def time_add(self, where):
        with torch.cuda.stream(self.stream):
            return self.x + self.y

class AfterTorch:
    params = ["side stream", "CuPy", "JAX"]
    def setup(self, where):
        self.small = torch.empty(1024, device="cuda")
        kind, method, *arguments = {
            "side stream": (Torch, "time_add", where),
            "CuPy": (arrays.CuPy, "time_walk"),
            "JAX": (arrays.Jax, "time_add", "discards"),
        }[where]
        (other := kind()).setup(*arguments)
        self.rest = lambda: getattr(other, method)(*arguments)
    def time_both(self, where):
        self.small.zero_()
        self.rest()
"""


def work(factor: float = 1) -> dict[str, str]:
    sizes = round(factor * 2**15) * 2**10, round(factor * 5000)
    return {"work/__init__.py": f"ELEMENTS, TURNS = {sizes}\n"}


def yardstick(record: Record) -> float:
    import cupti_durations

    module, kind, method = record.benchmark.split(".")
    instance = getattr(importlib.import_module(f"benchmarks.{module}"), kind)()
    params = list(map(ast.literal_eval, record.params))
    instance.setup(*params)
    return cupti_durations.single_call_seconds(partial(getattr(instance, method), *params))


def accuracy(scratch: Path, without_torch: str | None, rounds: int) -> None:
    files = {"benchmarks/arrays.py": ARRAYS, **work()}
    project = Project(scratch / "with", sys.executable, rounds=rounds)
    project.commit(files | {"benchmarks/with_torch.py": WITH_TORCH})
    measured = [("yes", record) for record in project.measured()]
    if without_torch:
        (other := Project(scratch / "without", without_torch, rounds=rounds)).commit(files)
        measured += [("no", record) for record in other.measured()]
    sys.path.insert(0, str(project.folder))
    durations = {key: yardstick(r) for key, r in {r.key: r for _, r in measured}.items()}
    rows = []
    for has_torch, record in measured:
        reported, true = statistics.median(record.values["value"]), durations[record.key]
        facts = has_torch, record.method, record.signature or record.no_signature
        figures = 1e6 * reported, 1e6 * true, 100 * (reported / true - 1)
        rows.append([" ".join([record.benchmark, *record.params]), *facts, *figures])
    headers = ["case", "torch", "timer", "signature", "reported us", "CUPTI us", "difference %"]
    print(tabulate(rows, headers, floatfmt=".2f"))


def gate(scratch: Path, python: str) -> None:
    project = Project(scratch / "gate", python)
    project.commit({"benchmarks/arrays.py": ARRAYS, **work()})
    project.commit(work(1.03))
    bench = r"CuPy.time_walk|Jax.time_add\('discards"
    project.command("kernelwatch", "gate", "HEAD~1", "HEAD", "--bench", bench)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=["accuracy", "gate"])
    parser.add_argument("--without-torch", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=1, help="of the accuracy trial")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.trial == "accuracy":
            accuracy(Path(scratch), args.without_torch, args.rounds)
        else:
            gate(Path(scratch), args.without_torch or sys.executable)


if __name__ == "__main__":
    main()
