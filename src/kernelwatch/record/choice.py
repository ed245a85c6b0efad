"""Chooses the cases that make up most of the time, and says what was left out."""

import statistics
from collections.abc import Iterator, Sequence

from kernelwatch.model.recording import Cost, RecordedCase, Recording
from kernelwatch.model.units import counted, format_value
from kernelwatch.report.table import table

_SHARE, _MOST_CASES = 0.95, 50
# Below this share, the helpers of a call that cannot be rebuilt are not named beside it.
_NOTABLE = 0.01


class Choice:
    def __init__(self, recording: Recording) -> None:
        self.faults: dict[str, str] = {}  # of the cases whose replay went wrong
        self._recording, cases, refusals = recording, recording.cases, recording.refusals
        costs = [each.costs for each in cases.values()] + [e.costs for e in refusals.values()]
        self._is_on_gpu = any(cost.gpu_seconds for each in costs for cost in each)
        self._seconds = {name: self._typical(case.costs) for name, case in cases.items()}
        self._refused = {key: sum(map(self._of, each.costs)) for key, each in refusals.items()}
        # Most of this is other projects' work, such as the products in a model's layers.
        self._aside = sum(self._refused[key] for key, each in refusals.items() if each.has_cases)
        self._total = sum(self._seconds.values()) + sum(self._refused.values()) - self._aside

    @property
    def cases(self) -> list[RecordedCase]:
        chosen, seconds = list[RecordedCase](), 0.0
        for name in sorted(self._seconds, key=lambda name: (-self._seconds[name], name)):
            is_full = seconds >= _SHARE * self._total or len(chosen) == _MOST_CASES
            if self._seconds[name] and name not in self.faults and not is_full:
                chosen.append(self._recording.cases[name])
                seconds += self._seconds[name]
        return chosen

    def report(self) -> Iterator[str]:
        chosen, cases, kind = (
            self.cases,
            self._recording.cases,
            "GPU time" if self._is_on_gpu else "time",
        )
        if rows := [
            [c.name, str(len(c.costs)), self._amount(self._seconds[c.name])] for c in chosen
        ]:
            yield table(rows, ("Case", "Calls", f"{kind[0].upper()}{kind[1:]} in the run"))
            kept = self._amount(sum(self._seconds[case.name] for case in chosen))
            aside = format_value(self._aside, "seconds")
            but = f", not counting {aside} in calls that it only looked inside" * bool(self._aside)
            yield f"\nKept {counted(len(chosen), 'case')}: {kept} of the packages' {kind}{but}."
        if rest := cases.keys() - {case.name for case in chosen} - self.faults.keys():
            amount = self._amount(sum(self._seconds[name] for name in rest))
            functions = ", ".join(sorted({cases[name].function for name in rest}))
            yield f"Left out {counted(len(rest), 'smaller case')}: {amount}, in {functions}."
        for name, fault in self.faults.items():
            yield f"Left out {name}, {self._amount(self._seconds[name])}: {fault}."
        for (function, reason), refusal in self._recording.refusals.items():
            seconds, calls = self._refused[function, reason], counted(len(refusal.costs), "call")
            if refusal.has_cases:
                own = format_value(seconds, "seconds")
                yield f"Looked inside {function} ({calls}, {own} outside the cases): {reason}."
            elif refusal.is_outermost or seconds > _NOTABLE * self._total:
                yield f"Left out {calls} of {function}, {self._amount(seconds)}: {reason}."

    def _amount(self, seconds: float) -> str:
        return f"{format_value(seconds, 'seconds')} ({seconds / (self._total or 1):.1%})"

    def _of(self, cost: Cost) -> float:
        return cost.gpu_seconds if self._is_on_gpu else cost.host_seconds

    def _typical(self, costs: Sequence[Cost]) -> float:
        """Takes the median for each call, since the first may have compiled its kernels."""
        known = [self._of(each) for each in costs if each.is_known]
        return len(costs) * statistics.median_low(known or [0.0])
