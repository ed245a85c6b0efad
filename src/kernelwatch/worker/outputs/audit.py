"""Calls a case before and after it is timed, to see that every call does all of the work.

It needs no `check`: a call must write all of its result, give the same on the same inputs, and
compute it from what they hold. It also sums the result up, for another commit's to be held against.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from kernelwatch.model.outputs import FEW_VALUES, IGNORED, Error, Output, Outputs, rounding_of
from kernelwatch.model.sample import Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker.outputs.probe import CallFailed, Summaries
from kernelwatch.worker.outputs.reactions import nudged, reactions, samples_of
from kernelwatch.worker.outputs.repeats import Repeats, gross_difference, repeated
from kernelwatch.worker.outputs.trials import Trials
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, Roles, WrongOutput

_NO_ARRAYS = "the call gives no array"
_SLOW_SECONDS = 0.5


class Audit:
    def __init__(self, make: InstanceFactory, task: Time, rank: int | None) -> None:
        self._make, self._task, self._rank = make, task, rank
        self._first = Outputs(unknown=IGNORED)
        self._first_summaries: Summaries = {}
        self.roles = Roles(overwritten=task.restored)
        if rank is not None and not task.wants_outputs:
            # Ranks take long to set up, and an earlier process has looked.
            return
        with self._trials(sums_up_all=rank is not None) as trials:
            first = trials.first()
            if not trials.probe.instance.ignores("outputs"):
                self._first_summaries, self.roles = first, trials.roles
                inputs = trials.inputs if first else {}
                self._first = _outputs(trials, Repeats(first), inputs, is_brief=True)

    def make(self) -> Instance:
        """Makes an instance for a timer, which knows what to restore."""
        instance = self._make()
        instance.roles = self.roles
        return instance

    def after(self, sample: Sample) -> Outputs:
        """Raises WrongOutput, or adds to what the timer has found of its own path."""
        # Ranks must all make the same calls, so their timer only runs the check again.
        if self._rank is None and self._first.unknown in (None, _NO_ARRAYS):
            with self._trials(self._task.wants_outputs) as trials:
                self._first = self._examined(trials, sample)
        timed = sample.outputs or Outputs()
        return replace(
            self._first, graph_error=timed.graph_error, eager_seconds=timed.eager_seconds
        )

    @contextlib.contextmanager
    def _trials(self, sums_up_all: bool) -> Iterator[Trials]:
        """What the benchmark raises is its own failure. What we cannot read is only unknown."""
        with Trials(self._make, self._rank, self._task.handover, sums_up_all) as trials:
            try:
                yield trials
            except CallFailed as failure:
                if "MemoryError" not in type(cause := failure.__cause__ or failure).__name__:
                    raise cause from cause.__cause__
                self._first = Outputs(unknown="there is no room for a copy of the inputs")
            except Exception as error:
                if isinstance(error, WrongOutput) or type(error).__name__ == "AcceleratorError":
                    raise
                first_line = str(error).partition("\n")[0][:100]
                reason = f"they could not be read ({type(error).__name__}: {first_line})"
                self._first = Outputs(unknown=reason)

    def _examined(self, trials: Trials, sample: Sample) -> Outputs:
        try:
            reference = trials.first(marks_blanks=True)
        except CallFailed:
            # Not every `setup` can do with our allocators.
            reference = trials.first()
        inputs, first = trials.inputs, self._first_summaries
        if sample.values["value"] > _SLOW_SECONDS or not reference:
            if complaint := trials.complaint():
                raise WrongOutput(f"after its first call: {complaint}")
            return _outputs(trials, Repeats(reference), inputs, is_brief=True)
        repeats = repeated(trials, reference, sample, self._task.seconds_of_repeats)
        if first and inputs == self._first.inputs and repeats.reference == reference:
            # From one seed, two instances differ only by what the package leaves to chance.
            repeats.others.append(first)
            turn = repeats.is_steady and gross_difference(first, reference)
            if turn and not trials.has_check:
                raise WrongOutput(f"after its first call: {turn}")
        if not self._task.wants_outputs:
            return self._first
        usual = samples_of(trials.probe)
        repeats.others.append(nudged(trials))
        shares = reactions(trials, usual) if trials.is_reusable and usual else {}
        found = _outputs(trials, repeats, inputs, is_brief=False)
        arrays = tuple(replace(each, reacts=shares.get(each.name)) for each in found.arrays)
        return replace(found, arrays=arrays)


def _outputs(trials: Trials, repeats: Repeats, inputs: dict[str, str], is_brief: bool) -> Outputs:
    sources = trials.probe.sources.values()
    coarsest = max((rounding_of(each.dtype) for each in sources), default=0)
    arrays = tuple(
        replace(output, noise=_noise(name, output, repeats.others, coarsest, is_brief))
        for name, output in repeats.reference.items()
    )
    return Outputs(
        arrays,
        inputs,
        written=tuple(sorted(trials.roles.written)),
        has_history=trials.probe.has_history,
        is_checked=trials.has_check,
        is_steady=repeats.is_steady or repeats.is_right,
        unknown=None if arrays else _NO_ARRAYS,
    )


def _noise(
    name: str, output: Output, others: list[Summaries], coarsest: float, is_brief: bool
) -> Error:
    errors = [output.error(each[name]) for each in others if name in each]
    if rounding_of(output.dtype) and (is_brief or output.size < FEW_VALUES):
        # Where a look at the noise says little, a result is no more exact than its inputs.
        least = min(coarsest, rounding_of("bfloat16")) / (32 if output.size < FEW_VALUES else 2)
        errors.append(Error(least, least))
    return functools.reduce(Error.joined, (e for e in errors if e.worst < math.inf), Error())
