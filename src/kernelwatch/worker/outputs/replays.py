"""Holds what a graph's replay produces against a call outside it."""

import math
from collections.abc import Callable

from kernelwatch.model.outputs import Error
from kernelwatch.worker import accelerators
from kernelwatch.worker.outputs.probe import Change, Probe
from kernelwatch.worker.outputs.reactions import (
    CLEARLY_MOVED,
    remembers,
    renew,
    samples_of,
    shares_changed,
)
from kernelwatch.worker.outputs.repeats import gross_difference
from kernelwatch.worker.suites.instance import WrongOutput, verify


def audit_replay(probe: Probe, replay: Callable[[], None], is_thorough: bool) -> Error | None:
    """Returns how far the largest output lies from the one outside, if chance is not why.

    The probe's latest call must be the one that was captured, and its inputs must be restored.
    """
    wait, instance = accelerators.gpu_wait(), probe.instance

    def after(action: Callable[[], None], poison: float, change: Change | None = None) -> Probe:
        probe.reset(keeps_gradients=True)
        if change is not None:
            probe.change(change)
        probe.poison(poison, in_a_graph=action is replay)
        wait()
        action()
        wait()
        return probe

    if instance.ignores("outputs") or not probe.save():
        replay()
        wait()
        verify(instance)
        return None
    try:
        largest = after(replay, math.nan).largest
        verify(instance)
        if not (largest and is_thorough):
            return None
        name, inside, sample = next(iter(probe.outputs)), largest.copy(), samples_of(probe)
        is_unmoved = shares_changed(sample, samples_of(after(replay, 0, renew))).get(name) == 0
        if is_unmoved:
            moved = shares_changed(sample, samples_of(after(probe.call, 0, renew)))
            if moved.get(name, 0) > CLEARLY_MOVED:
                raise remembers(name)
        if (outside := after(probe.call, math.nan).largest) and outside.equals(inside):
            return Error()
        eager, replayed = probe.summaries(), {name: inside.summary(name)}
        if name not in eager or gross_difference(eager, after(probe.call, math.nan).summaries()):
            return None
        if (difference := gross_difference(eager, replayed)) and not instance.has_check:
            # Memory that nothing writes is poisoned in a graph for certain, and outside it mostly.
            what = f"a part of {name} is never written" if replayed[name].not_finite else difference
            raise WrongOutput(f"inside a CUDA graph, which is how it is timed, {what}")
        return eager[name].error(replayed[name])
    finally:
        probe.poison(0)
        probe.reset(keeps_gradients=True)
