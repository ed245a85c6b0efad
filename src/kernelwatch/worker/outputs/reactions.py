"""Gives the inputs other values where they lie, and requires that the call looks at them."""

import functools
import math

from kernelwatch.model.outputs import rounding_of
from kernelwatch.worker import turns
from kernelwatch.worker.outputs.probe import CallFailed, Change, Probe, Summaries
from kernelwatch.worker.outputs.trials import Trials
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.suites.instance import WrongOutput

# A call that takes this much longer on values that it has not met has remembered the others.
_MEMORY_MULTIPLE, _MEMORY_SECONDS, _MEMORY_TRIALS = 2, 1e-4, 5

_SAMPLE = 512
# Of the values of an output, a few may differ by the order of a sum alone.
CLEARLY_MOVED = 0.5


def renew(values: Values) -> None:
    """Keeps each value's sign and range, so that the inputs stay valid."""
    values.scale(1, 0.875)
    values.scale(3, 0.5)


def samples_of(probe: Probe) -> dict[str, list[float]]:
    outputs = list(probe.outputs.items())[: probe.most_outputs]
    return {name: values.sample(_SAMPLE) for name, values in outputs}


def shares_changed(old: dict[str, list[float]], new: dict[str, list[float]]) -> dict[str, float]:
    """Returns a share for each output. Zeros and NaN may be padding, and do not count."""
    shares = {}
    for name in (name for name in old if len(old[name]) == len(new.get(name, ()))):
        pairs = [
            (a, b) for a, b in zip(old[name], new[name], strict=True) if a and math.isfinite(a)
        ]
        shares[name] = sum(a != b for a, b in pairs) / max(len(pairs), 1)
    return shares


def remembers(name: str) -> WrongOutput:
    return WrongOutput(f"{name} is not computed from the values that the inputs have at the call")


def nudged(trials: Trials) -> Summaries:
    """Shows how much the result amplifies a rounding error."""
    try:
        return trials.again(change=_nudge).summaries()
    except CallFailed as failure:
        trials.give_up_reuse(failure)
        return {}


def reactions(trials: Trials, reference: dict[str, list[float]]) -> dict[str, float]:
    """Returns the share of each output that follows the inputs. `reference` has their samples."""
    inputs, largest = trials.inputs, next(iter(reference))
    try:
        with turns.alone():
            # Other workers may have slowed every call so far. The first of these fills a cache.
            for _ in range(2 if turns.is_shared() else 0):
                trials.again()
            usual = trials.least_seconds
            trials.again(change=renew).reset_what_is_only_read()
            shares = shares_changed(reference, samples_of(trials.probe))
            _require_no_memory(trials, usual)
        if shares.get(largest) == 0:
            # Perhaps it does not depend on them. An instance that has met no others tells.
            trials.is_reusable = False
            control = shares_changed(reference, samples_of(trials.again(change=renew)))
            if trials.inputs == inputs and control.get(largest, 0) > CLEARLY_MOVED:
                raise remembers(largest)
    except CallFailed as failure:
        trials.give_up_reuse(failure)
        return {}
    return shares


def _nudge(values: Values) -> None:
    """Moves some values in their last digits. Whole numbers may be labels or masks, and stay."""
    step = {"float16": 2**-10, "bfloat16": 2**-7}.get(values.dtype, rounding_of(values.dtype) / 25)
    if not values.dtype.startswith("float8") and any(each % 1 > 0 for each in values.sample()):
        values.scale(5, 1 - step)


def _require_no_memory(trials: Trials, usual: float) -> None:
    """A cache that is keyed by the values gives right answers, but it is all that was timed."""
    change: Change = renew
    for trial in range(_MEMORY_TRIALS):
        if (on_new_values := trials.seconds) < _MEMORY_MULTIPLE * usual + _MEMORY_SECONDS:
            return
        trials.again(change=change)
        if on_new_values < _MEMORY_MULTIPLE * trials.seconds + _MEMORY_SECONDS:
            return
        change = functools.partial(Values.scale, step=1, factor=0.9 - trial / 10)
        trials.again(change=change)
    raise WrongOutput("the call is quick only on values that it has met before")
