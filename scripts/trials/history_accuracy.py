"""How often `kernelwatch changes` and stock asv find planted steps, and raise false alarms.

Each scenario is one synthetic history of independent series. Exits 1 if a target is missed.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from asv.step_detect import detect_regressions, detect_steps
from scipy.signal import lfilter
from tabulate import tabulate

from kernelwatch.history.changes import find_changes
from kernelwatch.history.steps.noise import Floats, Indices
from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.settings import Settings
from kernelwatch.store.history import History, Result, Track
from kernelwatch.store.stored_result import StoredResult

COMMITS = 200
MARGIN = 20
ASV_THRESHOLDS = (0.05, 0.01)

Noise = Callable[[np.random.Generator], Floats]
Found = list[set[tuple[int, int]]]


def white(sigma: float, outliers: float = 0.02) -> Noise:
    def draw(rng: np.random.Generator) -> Floats:
        spikes = np.where(rng.random(COMMITS) < outliers, rng.uniform(1.1, 1.5, COMMITS), 1)
        return rng.normal(1, sigma, COMMITS) * spikes

    return draw


def drifting(rng: np.random.Generator) -> Floats:
    return white(0.01)(rng) * np.linspace(1, 1.1, COMMITS)


def gappy(rng: np.random.Generator) -> Floats:
    return np.where(rng.random(COMMITS) < 0.3, np.nan, white(0.01)(rng))


def correlated(rng: np.random.Generator) -> Floats:
    return np.asarray(1 + lfilter([0.01], [1, -0.7], rng.standard_normal(COMMITS)))


def two_valued(rng: np.random.Generator) -> Floats:
    return white(0.002, 0)(rng) * np.where(rng.random(COMMITS) < rng.uniform(0.05, 0.5), 1.13, 1)


def very_quiet(rng: np.random.Generator) -> Floats:
    return rng.normal(1, np.exp(rng.uniform(np.log(5e-5), np.log(1e-3))), 12)


def creeping(rng: np.random.Generator) -> Floats:
    return white(0.003)(rng) * np.linspace(1, 1.02, COMMITS)


def growing_noisier(rng: np.random.Generator) -> Floats:
    return rng.normal(1, np.where(np.arange(COMMITS) < 150, 0.005, 0.04))


@dataclass(frozen=True)
class Scenario:
    name: str
    noise: Noise
    step: float = 0.0
    newest: bool = False
    target: float | None = None
    early: bool = False  # twelve results, with the step after the second to the fourth


SCENARIOS = (
    Scenario("1% step, 0.3% noise", white(0.003), 0.01, target=0.8),
    Scenario("2% step, 1% noise", white(0.01), 0.02, target=0.55),
    Scenario("5% step, 1% noise", white(0.01), 0.05),
    Scenario("5% step, 1% noise, 10% drift", drifting, 0.05),
    Scenario("10% step on the newest commit, 1% noise", white(0.01), 0.1, True, target=0.95),
    Scenario("20% step early in 12 quiet results", very_quiet, 0.2, target=1, early=True),
    Scenario("no step, 0.3% noise", white(0.003), target=0.02),
    Scenario("no step, 1% noise", white(0.01), target=0.02),
    Scenario("no step, 1% noise, 10% drift", drifting),
    Scenario("no step, 0.3% noise, 2% drift", creeping),
    Scenario("no step, 1% noise, 30% gaps", gappy),
    Scenario("no step, autocorrelation 0.7", correlated),
    Scenario("no step, two-valued timings", two_valued),
    Scenario("no step, noise grows eightfold", growing_noisier),
)


def ours(values: Floats, confirmed: bool) -> tuple[Found, float]:
    """Returns the steps, and the share of series with a drift."""
    count = values.shape[1]
    results = tuple(Result(Path(), "", "", str(index), index) for index in range(count))
    benchmarks = [Benchmark(str(index), "seconds") for index in range(len(values))]
    series = [Series(Case(benchmark), benchmark) for benchmark in benchmarks]
    blanks = np.zeros(count, bool), np.full(count, None)
    tracks = tuple(Track(each, row, *blanks) for each, row in zip(series, values, strict=True))
    no_evidence = StoredResult.read(Path("absent.json"), {}, warn=lambda _: None)
    found = defaultdict(set)
    changes = find_changes(History("", "", results, tracks, lambda _: no_evidence), Settings())
    for change in changes:
        if change.kind == "step" and change.confirmed == confirmed:
            found[change.series].add((int(change.before.commit), int(change.after.commit)))
    drifts = sum(change.kind == "drift" for change in changes)
    return [found[each] for each in series], drifts / len(series)


def stock_asv(values: Floats) -> list[Found]:
    steps = [detect_steps(row.tolist()) for row in values]
    return [
        [{jump[:2] for jump in detect_regressions(each, threshold)[2] or ()} for each in steps]
        for threshold in ASV_THRESHOLDS
    ]


def score(scenario: Scenario, found: Found, planted: Indices) -> float:
    """Returns the share of steps found between exactly the right commits, or alarms per series."""
    if not scenario.step:
        return float(np.mean([len(each) for each in found]))
    return float(np.mean([(k - 1, k) in each for each, k in zip(found, planted, strict=True)]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1000, help="per scenario")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rows, missed = [], False
    for index, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng([args.seed, index])
        low, high = (COMMITS - 1, COMMITS) if scenario.newest else (MARGIN, COMMITS - MARGIN)
        planted = rng.integers(*((2, 5) if scenario.early else (low, high)), args.series)
        values = np.array([scenario.noise(rng) for _ in planted])
        values *= 1 + scenario.step * (np.arange(values.shape[1]) >= planted[:, None])

        steps, drifts = ours(values, confirmed=not scenario.newest)
        detections = [steps, *stock_asv(values)]
        scores = [score(scenario, found, planted) for found in detections]
        style, target = ".1%" if scenario.step else ".3f", ""
        if scenario.target is not None:
            met = scores[0] >= scenario.target if scenario.step else scores[0] <= scenario.target
            missed |= not met
            target = f"{scenario.target:{style}} {'met' if met else 'MISSED'}"
        cells = [format(each, style) for each in scores]
        rows.append([scenario.name, *cells, f"{drifts:.1%}", target])

    headers = ["Scenario", "kernelwatch", *(f"asv, {t:.0%}" for t in ASV_THRESHOLDS)]
    headers += ["With a drift", "Target"]
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
