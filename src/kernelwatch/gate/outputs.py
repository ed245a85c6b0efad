"""Holds each case's outputs at HEAD against BASE's, which is the oracle that every project has."""

import tempfile
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.compare.outputs import conduct_differences, value_differences
from kernelwatch.compare.pair import Comparison
from kernelwatch.gate.pairing import BASE, HEAD, Pairing
from kernelwatch.model.case import Case
from kernelwatch.model.outputs import IGNORED, Outputs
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
    failure: str | None = None  # of BASE's benchmark, which the change has edited


class Oracle:
    def __init__(self, pairing: Pairing, progress: Progress) -> None:
        self._pairing, self._progress = pairing, progress
        self._judged: dict[Case, _Judgement] = {}

    def judge(self, cases: Sequence[Case]) -> None:
        """Call this after the first round."""
        pairing, at_base = self._pairing, self._pairing.own[BASE].suite
        sides = {case: both for case in cases if (both := self._outputs(case))}
        checked = [
            c for c in sides if not at_base.lacks(c) and at_base.own_case(c).benchmark.has_check
        ]
        ignored = [case for case, (before, _) in sides.items() if before.unknown == IGNORED]
        edited = [case for case in sides if pairing.is_edited(case)]
        crossed = pairing.under_bases_suite([*dict.fromkeys(checked + ignored + edited)])
        suspects = {case: both for case, both in sides.items() if _is_suspect(*both)}
        if suspects:
            self._progress.expect(0, f"Comparing the outputs of {counted(len(suspects), 'case')}")
        looks = self._second_looks(suspects)
        for case, (before, after) in sides.items():
            found, tally = _alike(before), crossed.get(case)
            if case in looks:
                found = _judged(before, after, looks[case], pairing.has_one_suite(case))
            elif case in ignored and tally and tally.outputs and tally.outputs.unknown != IGNORED:
                # A change cannot excuse its own outputs.
                (old,) = pairing.runner.outputs_of(pairing.own[BASE], [case], {}).values()
                found = _Judgement(value_differences(old, tally.outputs), unknown=old.unknown)
            # Any other failure is only an old benchmark's way of calling new code.
            wrong = tally.last.reason if tally and tally.last and tally.last.is_wrong else None
            if wrong and case in checked:
                found = _Judgement(failure=f"by BASE's check, {wrong}")
            elif wrong and case in edited and self._is_right_at_base(case):
                found = _Judgement(failure=f"by BASE's version, {wrong}")
            elif (
                tally and tally.is_ok and case in checked and not conduct_differences(before, after)
            ):
                found = _Judgement(allowed=found.differences)
            self._judged[case] = found

    def _is_right_at_base(self, case: Case) -> bool:
        """An edit may mend a benchmark that BASE's own code fails."""
        base = self._pairing.own[BASE]
        return bool(self._pairing.runner.outputs_of(base, [case], {})[case].arrays)

    def time_what_is_slow_outside_a_graph(self, cases: Sequence[Case]) -> None:
        """Both sides then get the `cupti` timer, which calls them as they are."""

        def is_slow(case: Case) -> bool:
            old, new = [each.eager_seconds for each in self._outputs(case)] or [None, None]
            if not (old and new):
                return False
            # A loss that the graph shows too needs no other timer.
            records = self._pairing.samples(cases).records(case)
            before, after = (each.values["value"][0] if each else 0.0 for each in records)
            return new > _EAGER_MULTIPLE * (old + max(after - before, 0)) + _EAGER_SECONDS

        slow = list(filter(is_slow, cases))
        before, after = (self._pairing.by_build(side, slow) for side in (BASE, HEAD))
        self._pairing.runner.time_again(before | after)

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
        if len(found) < len(tallies):
            return []
        before, after = found
        if not self._pairing.has_one_suite(case):
            # Two benchmarks may keep different things beside their main result.
            names = {each.name for each in (*before.arrays[:1], *after.arrays)}
            before = replace(before, arrays=tuple(e for e in before.arrays if e.name in names))
        return [before, after]

    def _second_looks(self, sides: dict[Case, list[Outputs]]) -> dict[Case, list[Outputs]]:
        """BASE runs once more, as a control. Where inputs differ, both sides then get BASE's."""

        def run(side: int, cases: Iterable[Case]) -> dict[Case, Outputs]:
            groups = self._pairing.by_build(side, cases).items()
            found = (self._pairing.runner.outputs_of(build, own, files) for build, own in groups)
            return dict(ChainMap(*found))

        with tempfile.TemporaryDirectory(prefix="kernelwatch-inputs-") as folder:
            unequal = [case for case, both in sides.items() if _other_inputs(*both)]
            files = {case: str(Path(folder, f"{at}-")) for at, case in enumerate(unequal)}
            first, control, after = run(BASE, unequal), run(BASE, sides), run(HEAD, unequal)
        return {
            case: [first.get(case, old), control[case], after.get(case, new)]
            for case, (old, new) in sides.items()
        }


def _is_suspect(before: Outputs, after: Outputs) -> bool:
    if not before.arrays:
        return False
    is_blurred = any(each.is_random for each in before.arrays)
    differences = value_differences(before, after) + conduct_differences(before, after)
    return bool(differences) or (is_blurred and bool(_other_inputs(before, after)))


def _other_inputs(before: Outputs, after: Outputs) -> set[str]:
    return {name for name, each in before.inputs.items() if after.inputs.get(name, each) != each}


def _alike(before: Outputs) -> _Judgement:
    is_random = any(each.is_random for each in before.arrays[:1])
    return _Judgement(unknown=_RANDOM if is_random else before.unknown)


def _judged(
    before: Outputs, after: Outputs, looks: list[Outputs], has_one_suite: bool
) -> _Judgement:
    first, control, again = looks
    if first.unknown:
        return _Judgement(unknown=first.unknown)
    conduct = conduct_differences(before, after)
    if conduct and not (control.arrays and conduct_differences(before, control)):
        return _Judgement([*value_differences(first, again), *conduct])
    if again.unknown:
        return _Judgement([f"with BASE's inputs, {again.unknown}"])
    # What could not be handed over is the commit's doing, if each side makes it the same each time.
    by_chance = _other_inputs(before, first) or _other_inputs(first, again) & _other_inputs(
        after, again
    )
    is_unequal = _other_inputs(first, again) and (by_chance or not has_one_suite)
    if is_unequal or (first.has_history and _other_inputs(before, after)):
        return _Judgement(unknown=_OTHER_INPUTS)
    steady = tuple(
        each
        for each in first.arrays
        if each.name in {old.name for old in before.arrays}
        if control.unknown or not value_differences(replace(first, arrays=(each,)), control)
    )
    if differences := value_differences(replace(first, arrays=steady), again):
        return _Judgement(differences)
    return _alike(first) if first.arrays[0] in steady else _Judgement(unknown=_RANDOM)
