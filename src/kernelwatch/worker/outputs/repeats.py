"""Requires that a call writes all of its result, and the same result each time."""

import math
from dataclasses import dataclass, field

from kernelwatch.model.outputs import GROSS_ERROR, rounding_of
from kernelwatch.model.record import NOW_AND_THEN
from kernelwatch.model.sample import Sample
from kernelwatch.worker.accelerators import wait_for_all
from kernelwatch.worker.outputs.probe import Summaries
from kernelwatch.worker.outputs.trials import Trials
from kernelwatch.worker.suites.instance import WrongOutput

_MOST_REPEATS, _MOST_POISONINGS = 52, 8


@dataclass
class Repeats:
    reference: Summaries  # with zeros where nothing is written
    others: list[Summaries] = field(default_factory=list)
    is_steady: bool = True
    is_right: bool = False  # by its check, each time


def gross_difference(first: Summaries, second: Summaries) -> str | None:
    """Only the largest output counts. A small one may be padded, or in no fixed order."""
    name, old = next(iter(first.items()), ("", None))
    if old is None or not rounding_of(old.dtype):
        return None
    if (new := second.get(name)) is None or new.form != old.form:
        return f"{name} changes its form"
    is_gross = old.error(new).worst > GROSS_ERROR
    return f"{name} has other values {old.place(new, GROSS_ERROR)}" if is_gross else None


def repeated(trials: Trials, reference: Summaries, sample: Sample, budget: float) -> Repeats:
    poison, timer = math.nan, sample.calibration.timer
    second = trials.again(poison, is_seeded=False).summaries()
    # The graph timer has had a result like the reference checked.
    complaint = None if timer == "graph" and second == reference else trials.complaint()
    if any(each.not_finite for each in second.values()):
        poison, zeroed = 0, trials.again().summaries()
        padded = _padded(trials, second, zeroed, trials.has_check and not complaint)
        reference, second = reference | padded, second | padded
    if complaint:
        # Where each timed call had its own `setup`, only a new instance must be right.
        has_own_setup = timer == "host" and trials.probe.instance.attribute("setup") is not None
        trials.is_reusable = False
        if not has_own_setup or (trials.again(math.nan) and trials.complaint()):
            raise WrongOutput(f"after its first call: {complaint}")
        return Repeats(reference, is_steady=False)
    others = [second]
    seconds = max(sample.values["value"], sample.values.get("host_time", 0), 1e-6)
    if gross_difference(reference, second):
        others.append(third := trials.again(poison, is_seeded=False).summaries())
        if gross_difference(reference, third):
            if not trials.has_check:
                _require_written(trials, min(int(budget / seconds), _MOST_POISONINGS))
            # It is random, or it keeps a state.
            trials.is_reusable = False
            return Repeats(reference, is_steady=False, is_right=trials.has_check)
        if not trials.has_check:
            raise WrongOutput(f"{NOW_AND_THEN}: {gross_difference(reference, second)}")
    count = min(int(budget / seconds), _MOST_REPEATS) if trials.is_reusable else 0
    # Beside other workers, each wait for the GPU takes a millisecond.
    trials.waits = timer != "graph"
    odd = _odd_ones(trials, reference, poison, count)
    trials.waits = True
    if not trials.has_check and any(_other_integers(reference, each) for each in others + odd):
        # Only BASE can tell whether they may vary.
        return Repeats(reference, others, is_steady=False)
    return Repeats(reference, others + odd)


def _other_integers(first: Summaries, second: Summaries) -> bool:
    """Indices may come in any order, which leaves their norm as it is."""
    name, old = next(iter(first.items()))
    if rounding_of(old.dtype) or (new := second.get(name)) is None:
        return False
    return not math.isclose(old.norm, new.norm, rel_tol=1e-12)


def _padded(
    trials: Trials, poisoned: Summaries, zeroed: Summaries, passes_its_check: bool
) -> Summaries:
    """Returns the outputs that are only written in part, where that is allowed."""
    names = [n for n in zeroed if n in poisoned and poisoned[n].not_finite > zeroed[n].not_finite]
    name, largest = next(iter(poisoned.items()))
    # A check may allow padding. One that passes on nothing has had the work done by looking.
    if name in names and (not passes_its_check or largest.not_finite == largest.size):
        _require_written(trials, _MOST_POISONINGS)
        return {}
    return {name: zeroed[name] for name in names}


def _require_written(trials: Trials, tries: int) -> None:
    """Compares calls on poison and on zeros, with the same random numbers.

    It takes several tries, since `malloc` does not always hand out the memory that was filled.
    """
    for _ in range(tries):
        for name, poisoned in trials.again(math.nan).summaries(1).items():
            zeroed = trials.again().summaries(1).get(name) if poisoned.not_finite else None
            if zeroed and (count := poisoned.not_finite - zeroed.not_finite) > 0:
                place = zeroed.place(poisoned, GROSS_ERROR)
                raise WrongOutput(f"{count:,} values of {name} are never written, {place}")


def _odd_ones(trials: Trials, reference: Summaries, poison: float, count: int) -> list[Summaries]:
    """Looks for a rare wrong result. Returns those that differ only a little."""
    odd, is_exact = [], not rounding_of(next(iter(reference.values())).dtype)
    for _ in range(count):
        found = trials.again(poison, is_seeded=False).summaries(1)
        if all(each == reference.get(name) for name, each in found.items()):
            continue
        if not trials.waits:
            # A graph may have hidden work on another stream, which only a trace finds.
            wait_for_all()
            found = trials.probe.summaries(1)
        difference = gross_difference(reference, found)
        if trials.has_check and (difference or is_exact):
            difference = str(trials.complaint() or "")
        elif not difference:
            odd.append(found)
        if difference:
            raise WrongOutput(f"{NOW_AND_THEN}: {difference}")
    return odd
