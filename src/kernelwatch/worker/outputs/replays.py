"""Holds what a graph's replay produces against a call outside it."""

import math
from collections.abc import Callable

from kernelwatch.model.outputs import Error
from kernelwatch.worker import accelerators
from kernelwatch.worker.outputs.probe import Change, Probe, Summaries
from kernelwatch.worker.outputs.reactions import is_stale, remembers, renew
from kernelwatch.worker.outputs.repeats import gross_difference
from kernelwatch.worker.suites.instance import WrongOutput, verify


def audit_replay(probe: Probe, replay: Callable[[], None], is_thorough: bool) -> Error | None:
    """Returns how far the largest output lies from the one outside, if chance is not why.

    The probe's latest call must be the one that was captured, and its inputs must be restored.
    """
    wait, instance = accelerators.gpu_wait(), probe.instance

    def after(action: Callable[[], None], poison: float, change: Change | None = None) -> Summaries:
        probe.reset(keeps_gradients=True)
        if change is not None:
            probe.change(change)
        probe.poison(poison, in_a_graph=action is replay)
        wait()
        action()
        wait()
        return probe.summaries()

    if instance.ignores("outputs") or not probe.save():
        replay()
        wait()
        verify(instance)
        return None
    try:
        inside = after(replay, math.nan)
        verify(instance)
        if not (inside and is_thorough):
            return None
        if any(each.not_finite for each in inside.values()):
            inside = after(replay, 0)
        is_unmoved = is_stale(inside, after(replay, 0, renew))
        outside = after(probe.call, 0)
        if is_unmoved and not is_stale(outside, after(probe.call, 0, renew)):
            raise remembers(inside)
        if outside == inside:
            return Error()
        if gross_difference(outside, after(probe.call, 0)):
            return None
        if (difference := gross_difference(outside, inside)) and not instance.has_check:
            raise WrongOutput(f"inside a CUDA graph, which is how it is timed, {difference}")
        return next(
            (old.error(inside[name]) for name, old in outside.items() if name in inside), None
        )
    finally:
        probe.reset(keeps_gradients=True)
