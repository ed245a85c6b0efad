"""Fits the FP8 GEMM's cost model to seeded shapes, on other weights than any that it is judged on.

measure   on a GPU, checks and times every tile of every shape
fit       prints the cost model's rates
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any, NamedTuple

import fp8_shapes
import numpy as np
import torch
from scipy.optimize import minimize

from llm_kernels import set_launch_overlap
from llm_kernels.fp8 import _cost, _tiles
from llm_kernels.fp8._configs import CudaConfig, to_data
from llm_kernels.fp8._problems import Gpu, Shape
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner import compiling
from llm_kernels.fp8._tuner.stopwatch import Stopwatch
from llm_kernels.fp8._tuner.trials import Trials, problem_for


class Row(NamedTuple):
    shape: Shape
    fast_accum: bool
    gpu: Gpu
    tiles: dict[CudaConfig, float]  # seconds


def measure(file: Path) -> None:
    # The model is of a kernel that runs alone.
    set_launch_overlap(False)
    device, stopwatch, chance = torch.device("cuda", 0), Stopwatch(), random.Random(0)
    gpu = Gpu.of(device)
    shapes = [(shape, i % 10 != 9) for i, shape in enumerate(fp8_shapes.for_fitting())]
    variants = compiling.distinct(
        (problem_for(Key("cuda", fast, shape), device), tile)
        for shape, fast in shapes
        for tile in _tiles.even_tiles(shape, fast, gpu)
    )
    list(compiling.compile_all(variants, jobs=16))
    with file.open("w") as lines:
        for shape, fast in shapes:
            trials = Trials(Key("cuda", fast, shape), device, stopwatch)
            tiles = _tiles.even_tiles(shape, fast, gpu)
            # Whichever goes first meets a cooler GPU.
            chance.shuffle(tiles)
            times = [[to_data(tile), trials.seconds(tile)] for tile in tiles]
            print(json.dumps([shape, fast, gpu, times]), file=lines, flush=True)


def read(file: Path) -> list[Row]:
    return [
        Row(Shape(*shape), fast, Gpu(*gpu), {CudaConfig(**c): t for c, t in times})
        for shape, fast, gpu, times in map(json.loads, file.read_text().splitlines())
    ]


def fit(file: Path) -> None:
    """The fit aims above all to choose well, and then to predict the times."""
    rows = read(file)
    amounts = [_cost.work_of(r.shape, tile, r.fast_accum, r.gpu) for r in rows for tile in r.tiles]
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
    steps = {step.__name__: step for step in (measure, fit)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=steps)
    parser.add_argument("file", type=Path, help="of the measured times, as JSON Lines")
    args = parser.parse_args()
    steps[args.step](args.file)
