"""Gives the inputs other values where they lie, and requires that the call looks at them."""

import functools

from kernelwatch.model.outputs import rounding_of
from kernelwatch.worker.outputs.probe import CallFailed, Change, Summaries
from kernelwatch.worker.outputs.trials import Trials
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.suites.instance import WrongOutput

# A call that takes this much longer on values that it has not met has remembered the others.
_MEMORY_MULTIPLE, _MEMORY_SECONDS, _MEMORY_TRIALS = 2, 1e-4, 5


def renew(values: Values) -> None:
    """Keeps each value's sign and range, so that the inputs stay valid."""
    values.scale(2, 0.75)
    values.scale(3, 0.5)


def is_stale(first: Summaries, second: Summaries) -> bool:
    name = next(iter(first), None)
    return name is not None and first[name] == second.get(name)


def remembers(first: Summaries) -> WrongOutput:
    name = next(iter(first))
    return WrongOutput(f"{name} is not computed from the values that the inputs have at the call")


def nudged(trials: Trials) -> Summaries:
    """Shows how much the result amplifies a rounding error."""
    try:
        return trials.again(change=_nudge).summaries()
    except CallFailed as failure:
        trials.give_up_reuse(failure)
        return {}


def reactions(trials: Trials, reference: Summaries) -> dict[str, float]:
    """Returns the share of each output's tiles that follows the inputs."""
    inputs = trials.inputs
    try:
        trials.again(change=renew).reset_what_is_only_read()
        renewed = trials.probe.summaries()
        _require_no_memory(trials)
        if is_stale(reference, renewed):
            # Perhaps it does not depend on them. An instance that has met no others tells.
            trials.is_reusable = False
            control = trials.again(change=renew).summaries()
            if trials.inputs == inputs and not is_stale(reference, control):
                raise remembers(reference)
    except CallFailed as failure:
        trials.give_up_reuse(failure)
        return {}
    pairs = ((name, each, renewed[name]) for name, each in reference.items() if name in renewed)
    errors = {name: old.tile_errors(new) for name, old, new in pairs if old.form == new.form}
    return {name: sum(map(bool, each)) / len(each) for name, each in errors.items()}


def _nudge(values: Values) -> None:
    """Moves some values in their last digits. Whole numbers may be labels or masks, and stay."""
    step = {"float16": 2**-10, "bfloat16": 2**-7}.get(values.dtype, rounding_of(values.dtype) / 25)
    if not values.dtype.startswith("float8") and any(each % 1 > 0 for each in values.sample()):
        values.scale(5, 1 - step)


def _require_no_memory(trials: Trials) -> None:
    """A cache that is keyed by the values gives right answers, but it is all that was timed."""
    change: Change = renew
    for trial in range(_MEMORY_TRIALS):
        if (on_new_values := trials.seconds) < _MEMORY_SECONDS:
            return
        trials.again(change=change)
        if on_new_values < _MEMORY_MULTIPLE * trials.seconds + _MEMORY_SECONDS:
            return
        change = functools.partial(Values.scale, step=1, factor=0.9 - trial / 10)
        trials.again(change=change)
    raise WrongOutput("the call is quick only on values that it has met before")
