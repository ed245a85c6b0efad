"""Holds each case's outputs at HEAD against BASE's, which is the oracle that every project has."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.compare.outputs import conduct_differences, value_differences
from kernelwatch.compare.pair import Comparison
from kernelwatch.gate.pairing import BASE, HEAD, Pairing
from kernelwatch.model.case import Case
from kernelwatch.model.outputs import Outputs
from kernelwatch.model.units import counted, listed
from kernelwatch.report.progress import Progress

_RANDOM = "they differ between two runs of BASE"
_OTHER_INPUTS = "the two sides' inputs differ, and cannot be made equal"
# A call outside its graph has gaps and overheads of its own, so only a large loss is looked into.
_EAGER_MULTIPLE, _EAGER_SECONDS = 1.3, 5e-6


@dataclass(frozen=True)
class _Judgement:
    differences: Sequence[str] = ()
    allowed: Sequence[str] = ()  # differences that BASE's check passes
    unknown: str | None = None
    failure: str | None = None  # of BASE's check, which the change has edited


class Oracle:
    def __init__(self, pairing: Pairing, progress: Progress) -> None:
        self._pairing, self._progress = pairing, progress
        self._judged: dict[Case, _Judgement] = {}

    def judge(self, cases: Sequence[Case]) -> None:
        """Call this after the first round."""
        sides = {case: both for case in cases if (both := self._outputs(case))}
        checks = self._pairing.under_bases_check(list(sides))
        suspects = [case for case, both in sides.items() if _is_suspect(*both)]
        if suspects:
            self._progress.expect(0, f"Comparing the outputs of {counted(len(suspects), 'case')}")
        looks = self._second_looks({case: sides[case] for case in suspects})
        for case, (before, after) in sides.items():
            found = _judged(before, after, *looks[case]) if case in looks else _alike(before)
            if isinstance(verdict := checks.get(case), str):
                found = _Judgement(failure=verdict)
            elif verdict and not conduct_differences(before, after):
                found = _Judgement(allowed=found.differences)
            self._judged[case] = found

    def slower_outside_a_graph(self, cases: Sequence[Case]) -> list[Case]:
        times = {case: [each.eager_seconds for each in self._outputs(case)] for case in cases}
        known = ((case, both) for case, both in times.items() if both and all(both))
        return [
            c
            for c, (old, new) in known
            if old and new and new > _EAGER_MULTIPLE * old + _EAGER_SECONDS
        ]

    def applied(self, comparison: Comparison) -> Comparison:
        """A case whose output differs is never faster, by any of its metrics."""
        found = self._judged.get(comparison.series.case, _Judgement())
        is_own = comparison.series.metric == "value"
        if not (found.failure or found.differences) or comparison.verdict is None:
            return comparison
        if not (is_own or comparison.status == "faster" or comparison.blocks):
            return comparison
        return replace(
            comparison,
            status="failing" if found.failure else "differs",
            verdict=comparison.verdict if comparison.status == "slower" else None,
            differences=(found.failure,) if found.failure else tuple(found.differences),
        )

    def notes(self) -> Iterator[str]:
        if allowed := [
            (case, each.allowed[0]) for case, each in self._judged.items() if each.allowed
        ]:
            case, difference = allowed[0]
            yield (
                f"The outputs of {counted(len(allowed), 'case')} changed, but pass BASE's check. "
                f"In {case.name}, {difference}."
            )

    @property
    def uncompared(self) -> str | None:
        reasons = Counter(each.unknown for each in self._judged.values() if each.unknown)
        if not reasons:
            return None
        why = (
            f"{text} ({count})" if len(reasons) > 1 else text
            for text, count in reasons.most_common()
        )
        return f"The outputs of {counted(reasons.total(), 'case')} were not compared: {listed(why)}"

    def _outputs(self, case: Case) -> list[Outputs]:
        tallies = [self._pairing.tally(side, case) for side in (BASE, HEAD)]
        found = [each.outputs for each in tallies if each.is_ok and each.outputs]
        return found if len(found) == len(tallies) else []

    def _second_looks(self, sides: dict[Case, list[Outputs]]) -> dict[Case, list[Outputs]]:
        """BASE runs once more, as a control. Where inputs differ, both sides then get BASE's."""
        with tempfile.TemporaryDirectory(prefix="kernelwatch-inputs-") as folder:
            unequal = [case for case, both in sides.items() if not _have_equal_inputs(*both)]
            files = {case: str(Path(folder, f"{at}-")) for at, case in enumerate(unequal)}
            first = self._pairing.outputs_again(BASE, unequal, files)
            control = self._pairing.outputs_again(BASE, list(sides), files)
            after = self._pairing.outputs_again(HEAD, unequal, files)
        return {
            case: [first.get(case, old), control[case], after.get(case, new)]
            for case, (old, new) in sides.items()
        }


def _is_suspect(before: Outputs, after: Outputs) -> bool:
    if not before.arrays:
        return False
    is_blurred = any(each.is_random for each in before.arrays)
    differences = value_differences(before, after) + conduct_differences(before, after)
    return bool(differences) or (is_blurred and not _have_equal_inputs(before, after))


def _have_equal_inputs(before: Outputs, after: Outputs) -> bool:
    return all(after.inputs.get(name, each) == each for name, each in before.inputs.items())


def _alike(before: Outputs) -> _Judgement:
    is_random = any(each.is_random for each in before.arrays[:1])
    return _Judgement(unknown=_RANDOM if is_random else before.unknown)


def _judged(
    before: Outputs, after: Outputs, first: Outputs, control: Outputs, again: Outputs
) -> _Judgement:
    """The last three are second looks at BASE, at BASE and at HEAD."""
    conduct = conduct_differences(before, after)
    if conduct and not conduct_differences(before, control):
        return _Judgement([*value_differences(first, again), *conduct])
    if unknown := first.unknown or control.unknown or again.unknown:
        return _Judgement(unknown=unknown)
    has_hidden_inputs = first.has_history and not _have_equal_inputs(before, after)
    if has_hidden_inputs or not _have_equal_inputs(first, again):
        return _Judgement(unknown=_OTHER_INPUTS)
    varying = {
        each.name
        for each in first.arrays
        if value_differences(replace(first, arrays=(each,)), control)
    }
    steady = replace(first, arrays=tuple(each for each in first.arrays if each.name not in varying))
    if differences := value_differences(steady, again):
        return _Judgement(differences)
    return _Judgement(unknown=_RANDOM) if first.arrays[0].name in varying else _alike(first)
