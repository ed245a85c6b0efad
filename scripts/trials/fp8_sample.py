"""The FP8 GEMM's choice of a tile, on seeded shapes that no table lists.

measure   on a GPU, checks and times every tile of every shape, and the peers; vLLM must be there
judge     sets the tiles that the cost model chooses beside the peers, on the held-out shapes
fit       prints the cost model's rates, from the other shapes alone
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import fp8_shapes
import numpy as np
import torch
from scipy.optimize import minimize
from tabulate import tabulate

from llm_kernels.fp8 import _cost, _rules, _tiles
from llm_kernels.fp8._configs import CudaConfig, to_data
from llm_kernels.fp8._problems import Gemm, Gpu, Shape
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner import compiling, trials
from llm_kernels.fp8._tuner.stopwatch import Stopwatch

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from benchmarks.fp8 import _providers

H100 = Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132)
PEERS = "torch._scaled_mm", "vllm"
RANGES = (1, 32), (33, 128), (129, 1024), (1025, 8192), (1, 8192)


class Row(NamedTuple):
    shape: Shape
    fast_accum: bool
    tiles: dict[CudaConfig, float]  # seconds
    peers: list[float]


def measure(file: Path) -> None:
    device, stopwatch = torch.device("cuda", 0), Stopwatch()
    shapes = [("test", shape, True) for shape in fp8_shapes.held_out()]
    shapes += [("train", s, i % 10 != 9) for i, s in enumerate(fp8_shapes.for_fitting())]
    variants = {
        (tile.with_stages(2), fast): (Gemm(shape, shape.k, shape.k, None, fast, device), tile)
        for _, shape, fast in shapes
        for tile in _tiles.even_tiles(shape, fast, H100)
    }
    list(compiling.compile_all(list(variants.values()), jobs=16))
    with file.open("w") as lines:
        for part, shape, fast in shapes:
            timing = _WithPeers(Key("cuda", fast, shape), device, stopwatch)
            peers = {name: _providers.gemm(name, fast) for name in PEERS if part == "test"}
            before = {name: timing.peer_seconds(peer) for name, peer in peers.items()}
            times = [[to_data(t), timing.seconds(t)] for t in _tiles.even_tiles(shape, fast, H100)]
            both = {name: [before[name], timing.peer_seconds(p)] for name, p in peers.items()}
            row = {"set": part, "shape": shape, "fast": fast, "times": times, "peers": both}
            print(json.dumps(row), file=lines, flush=True)


class _WithPeers(trials.Trials):
    def peer_seconds(self, multiply: Callable[..., object]) -> float:
        """On the same inputs, and like ours with an output for each call."""
        copies = [operands for _, *operands in self._copies]
        multiply(*copies[0])
        touched = len(copies) * self._call_bytes
        span = self._timer.seconds(lambda: [multiply(*each) for each in copies], touched)
        if self._problem.shape.m > _tiles.MOST_DECODE_ROWS:
            time.sleep(trials._REST_MULTIPLE * span)
        return span / len(copies)


def read(file: Path, part: str) -> list[Row]:
    rows = []
    for row in map(json.loads, file.read_text().splitlines()):
        if row["set"] == part:
            shape, times = Shape(*row["shape"]), {CudaConfig(**c): t for c, t in row["times"]}
            tiles = {tile: times[tile] for tile in _tiles.even_tiles(shape, row["fast"], H100)}
            peers = [seconds for each in row["peers"].values() for seconds in each]
            rows.append(Row(shape, row["fast"], tiles, peers))
    return rows


def judge(file: Path) -> None:
    """A peer counts with the better of its two times."""
    rows = read(file, "test")
    ours = [row.tiles[_rules.ranked_tiles(row.shape, True, H100)[0]] for row in rows]
    table = []
    for low, high in RANGES:
        within = [(row, t) for row, t in zip(rows, ours, strict=True) if low <= row.shape.m <= high]
        leads = [min(row.peers) / seconds for row, seconds in within]
        best = geometric_mean(min(row.tiles.values()) / seconds for row, seconds in within)
        counts = len(leads), sum(lead < 0.97 for lead in leads)
        table.append([f"{low} to {high}", *counts, geometric_mean(leads), min(leads), best])
    headers = ["M", "shapes", "below 0.97", "geometric mean", "lowest", "best tile / chosen"]
    print(tabulate(table, headers, "github", floatfmt=".3f"))


def fit(file: Path) -> None:
    """Above all to choose well, and then to predict the times."""
    rows = read(file, "train")
    amounts = [_cost.work_of(r.shape, tile, r.fast_accum, H100) for r in rows for tile in r.tiles]
    work = _cost.Work(*np.array(amounts, dtype=float).T)
    true = np.log([1e6 * seconds for row in rows for seconds in row.tiles.values()])
    shape_of = np.repeat(range(len(rows)), [len(row.tiles) for row in rows])
    firsts = np.unique(shape_of, return_index=True)[1]

    def above_best(times: Any) -> Any:
        return times - np.minimum.reduceat(times, firsts)[shape_of]

    # The square makes one bad choice weigh more than many near misses.
    regret = above_best(true) + 8 * above_best(true) ** 2

    def loss(rates: Any, weight_of_choices: float) -> float:
        predicted = np.log(_cost.microseconds(work, _cost.Work(*np.exp(rates))))
        odds = np.exp(-above_best(predicted) / 0.01)
        choices = np.bincount(shape_of, odds * regret) / np.bincount(shape_of, odds)
        return 100 * (weight_of_choices * choices.mean() + np.mean((predicted - true) ** 2))

    rates = np.log(_cost.RATES)
    bounds = [(rate - 4, rate + 4) for rate in rates]
    for weight in 0, 3:
        rates = minimize(loss, rates, (weight,), method="L-BFGS-B", bounds=bounds).x
    for name, rate in zip(_cost.Work._fields, np.exp(rates), strict=True):
        print(f"    {name}={rate:.3g},")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (measure, judge, fit)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=steps)
    parser.add_argument("file", type=Path, help="of the measured times, as JSON Lines")
    args = parser.parse_args()
    steps[args.step](args.file)
