"""Fits a series as white noise around a level that both wanders and steps.

The differences of such a series have a tridiagonal covariance, and a step is one difference with
a mean of its own. Two factorisations therefore score a step at every position in linear time.
Position k lies between the points k and k + 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs

from kernelwatch.history.steps.noise import OUTLIER_SIGMAS, Floats, Indices, Mask

# The wandering's share of the variance between neighbours, from a random walk down to none.
_WANDER_SHARES = (0.8, 0.3, 0.1, 0.03, 0.008, 0.002, 0.0004, 0.00005, 0.0)
# Costs are in units of deviance: minus twice the log-likelihood.
_STEP_COST = 7.0
_WANDER_COST = 3.0
_HOPELESS = 40.0
_OBVIOUS_SIGMAS = 8.0


@dataclass(frozen=True)
class Fit:
    """`sizes` and `errors` are those of a step at each position, given the other `cuts`."""

    cuts: Mask
    sizes: Floats
    errors: Floats
    levels: Floats
    deviance: float

    @cached_property
    def scores(self) -> Floats:
        """Returns the deviance that a step saves at each position."""
        return (self.sizes / self.errors) ** 2


class Model:
    """One series at one amount of wandering."""

    def __init__(self, values: Floats, noise: Floats, times: Indices, wander_share: float) -> None:
        self._values = values
        self._jumps = np.diff(values)
        self._white = (1 - wander_share) * noise**2
        wander = 2 * wander_share * np.minimum(noise[:-1], noise[1:]) ** 2
        # The level goes on wandering through a gap.
        wander *= np.diff(times) / np.median(np.diff(times))
        self._diagonal = self._white[:-1] + self._white[1:] + wander
        self._beside = -self._white[1:-1]
        self._fixed_cost = float(np.log(dpttrf(self._diagonal, self._beside)[0]).sum())
        self._fixed_cost += _WANDER_COST if wander_share else 0.0
        # A longer series has more positions where noise can pass for a step.
        self._step_cost = _STEP_COST + 1.5 * math.log(len(values))
        # The fit rescales the noise, which stretches of exact values would drag towards zero.
        # Only in a short series can the given noise be far too high.
        self._least_scale = 0.25 if len(values) < 60 else 0.7

    def fit(self, cuts: Mask) -> Fit:
        beside = np.where(cuts[:-1] | cuts[1:], 0.0, self._beside)
        forward, factor, _ = dpttrf(self._diagonal, beside)
        backward = dpttrf(self._diagonal[::-1], beside[::-1])[0][::-1]
        weighted = dpttrs(forward, factor, np.where(cuts, 0.0, self._jumps))[0]

        # What each difference's variance and value are once its neighbours have had their say.
        variances = self._diagonal.copy()
        variances[1:] -= np.where(cuts[:-1], 0.0, self._beside**2 / forward[:-1])
        variances[:-1] -= np.where(cuts[1:], 0.0, self._beside**2 / backward[1:])
        padded = np.concatenate(([0.0], weighted, [0.0]))
        levels = self._values - self._white * (padded[:-1] - padded[1:])
        sizes = np.where(cuts, levels[1:] - levels[:-1], weighted * variances)

        count, steps = len(self._jumps), int(np.count_nonzero(cuts))
        squares = float(weighted @ self._jumps)
        scale = max(squares / max(count - steps, 1), self._least_scale)
        deviance = squares / scale + count * math.log(scale) + (self._step_cost + 1) * steps
        return Fit(cuts, sizes, np.sqrt(variances * scale), levels, deviance + self._fixed_cost)

    def search(self, cuts: Mask) -> Fit:
        """Starts from `cuts`, and drops, adds and moves steps for as long as the deviance falls."""
        fit = self.fit(cuts)
        while True:
            start = fit
            fit = self._move(self._add(self._drop(fit)))
            if fit is start:
                return fit

    def without(self, fit: Fit, position: int) -> Fit:
        return self.fit(_toggled(fit.cuts, position))

    def _drop(self, fit: Fit) -> Fit:
        while fit.cuts.any():
            weakest = int(np.where(fit.cuts, fit.scores, np.inf).argmin())
            count = len(self._jumps)
            if count * math.log1p(fit.scores[weakest] / count) > 2 * self._step_cost:
                break
            trial = self.without(fit, weakest)
            if trial.deviance >= fit.deviance:
                break
            fit = trial
        return fit

    def _add(self, fit: Fit) -> Fit:
        while np.where(fit.cuts, 0.0, fit.scores).max() > self._step_cost / 3:
            trial = self._with_best_step(fit)
            if fit.deviance <= trial.deviance < fit.deviance + self._step_cost / 2:
                # A slowdown and its later fix may pay for themselves only as a pair.
                trial = self._with_best_step(trial)
            if trial.deviance >= fit.deviance:
                break
            fit = trial
        return fit

    def _move(self, fit: Fit) -> Fit:
        # A step that dwarfs the noise is already where it belongs.
        unsure = fit.cuts & (self._jumps**2 < OUTLIER_SIGMAS**2 * self._diagonal)
        for position in np.flatnonzero(unsure).tolist():
            rest = self.without(fit, position)
            best = int(np.where(rest.cuts, -1.0, rest.scores).argmax())
            if best != position:
                trial = self.fit(_toggled(rest.cuts, best))
                fit = trial if trial.deviance < fit.deviance else fit
        return fit

    def _with_best_step(self, fit: Fit) -> Fit:
        return self.fit(_toggled(fit.cuts, int(np.where(fit.cuts, -1.0, fit.scores).argmax())))


def best_fit(values: Floats, noise: Floats, times: Indices) -> tuple[Model, Fit]:
    """Returns the likeliest model and fit of at least three values.

    Much wandering makes the test local, which finds large and short-lived steps. Each smaller
    amount starts from those, and sees further.
    """
    cuts = np.abs(np.diff(values)) > _OBVIOUS_SIGMAS * np.maximum(noise[:-1], noise[1:])
    found: list[tuple[Model, Fit]] = []
    for share in _WANDER_SHARES:
        model = Model(values, noise, times, share)
        fit = model.search(cuts)
        found.append((model, fit))
        if fit.deviance > min(each.deviance for _, each in found) + _HOPELESS:
            break
        cuts = fit.cuts
    return min(found, key=lambda pair: pair[1].deviance)


def _toggled(cuts: Mask, position: int) -> Mask:
    changed = cuts.copy()
    changed[position] = not cuts[position]
    return changed
