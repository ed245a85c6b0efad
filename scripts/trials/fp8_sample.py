"""The FP8 GEMM beside its peers on many shapes, in much less time than the tracker would take.

measure   on a GPU with vLLM, checks and times what `fp8_gemm` chooses, in a process for each round
judge     prints the speed-ups, from each time's median over the rounds
"""

import argparse
import importlib
import json
import multiprocessing
import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

import fp8_shapes
import torch
from tabulate import tabulate

from llm_kernels import set_launch_overlap
from llm_kernels.fp8 import _dispatch, tune
from llm_kernels.fp8._problems import Gpu
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner.stopwatch import Stopwatch
from llm_kernels.fp8._tuner.trials import Trials

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from benchmarks.fp8 import _providers

ROUNDS = 5
LLAMA = [shape._replace(m=1) if shape.m == 8 else shape for shape in tune._LLAMA]
# The shapes, the backends, and whether accumulation is fast.
SETS = {
    "untuned": (fp8_shapes.held_out(), ["cuda"], True),
    "Llama": (LLAMA, ["cuda", "triton"], True),
    "Llama, precise": (LLAMA, ["cuda", "triton"], False),
}
UNTUNED_RANGES = (1, 32), (33, 128), (129, 1024), (1025, 8192), (1, 8192)
LLAMA_RANGES = (1, 128), (2048, 16384), (1, 16384)
LOSING = 0.97


def measure(file: Path) -> None:
    # Once, before the forks.
    importlib.import_module("vllm._custom_ops")
    file.write_text("")
    for seed in range(ROUNDS):
        process = multiprocessing.get_context("fork").Process(target=_round, args=(file, seed))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)


def _round(file: Path, seed: int) -> None:
    device, stopwatch, chance = torch.device("cuda", 0), Stopwatch(), random.Random(seed)
    with file.open("a") as lines:
        for name, (shapes, backends, fast) in SETS.items():
            # vLLM has no precise mode.
            turns = [(peer, None) for peer in ["torch._scaled_mm", *["vllm"] * fast]]
            turns += [(backend, overlaps) for backend in backends for overlaps in (False, True)]
            for index, shape in enumerate(shapes):
                trials = Trials(Key("cuda", fast, shape), device, stopwatch)
                # Whoever goes first meets a cooler GPU.
                for provider, overlaps in chance.sample(turns, len(turns)):
                    if overlaps is None:
                        seconds = trials.seconds_of_peer(_providers.gemm(provider, fast))
                    else:
                        set_launch_overlap(overlaps)
                        choice = _dispatch.choose(shape, fast, provider, Gpu.of(device))
                        seconds = trials.seconds(choice.config)
                    print(json.dumps([name, index, provider, overlaps, seconds]), file=lines)


def judge(file: Path) -> None:
    rounds = defaultdict(list)
    for name, index, provider, overlaps, seconds in map(json.loads, file.read_text().splitlines()):
        rounds[name, index, provider, overlaps].append(seconds)
    times = {key: median(values) for key, values in rounds.items()}
    print(f"At least {min(map(len, rounds.values()))} rounds")

    def leads(name: str, backend: str, overlaps: bool, low: int, high: int) -> list[float]:
        return [
            min(times.get((name, i, peer, None), 1.0) for peer in ("torch._scaled_mm", "vllm"))
            / times[name, i, backend, overlaps]
            for i, shape in enumerate(SETS[name][0])
            if low <= shape.m <= high
        ]

    rows = []
    for name, (_, backends, _) in SETS.items():
        for backend in backends:
            for low, high in UNTUNED_RANGES if name == "untuned" else LLAMA_RANGES:
                row: list[object] = [name, backend, f"{low} to {high}"]
                for overlaps in False, True:
                    own = leads(name, backend, overlaps, low, high)
                    if not overlaps:
                        row.append(len(own))
                    row += [geometric_mean(own), min(own), sum(lead < LOSING for lead in own)]
                rows.append(row)
    columns = "mean", "lowest", f"below {LOSING}"
    headers = ["Set", "Backend", "M", "Shapes", *columns, *(f"overlap: {c}" for c in columns)]
    print(tabulate(rows, headers, "github", floatfmt=".3f"))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (measure, judge)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=steps)
    parser.add_argument("file", type=Path, help="of the measured times, as JSON Lines")
    args = parser.parse_args()
    steps[args.step](args.file)
