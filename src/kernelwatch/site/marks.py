"""Where a case's machine code, its launches or its system differ from its result before."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from kernelwatch.compare.causes import causes, setup_differences, system_differences
from kernelwatch.compare.launches import matched
from kernelwatch.model.record import Record
from kernelwatch.store.history import History

_UNNAMED = "the signature changed"


class _Mark(NamedTuple):
    at: int
    kind: str  # "code", "launch" or "system"
    differences: tuple[str, ...]


class Marks:
    """Hears of each case's results in their order."""

    def __init__(self, history: History) -> None:
        self._results = history.results
        self._launched: dict[int, tuple[int, Record]] = {}
        self._signed: dict[int, Record] = {}
        self._ran_on: dict[int, tuple[int, Record]] = {}
        self._previous: dict[int, int] = {}
        self._of_code: defaultdict[int, list[_Mark]] = defaultdict(list)
        self._of_system: defaultdict[int, list[_Mark]] = defaultdict(list)
        # A new card marks every case, so they share one mark.
        self._shared: dict[_Mark, _Mark] = {}

    def without_record(self, case: int, index: int) -> None:
        self._by_setup(case, index)
        self._previous[case] = index

    def with_record(self, case: int, index: int, record: Record, part: int, system: int) -> None:
        """`part` and `system` are numbers that are equal if nothing changed."""
        if (last := self._ran_on.get(case)) is None:
            self._by_setup(case, index)
        elif last[0] != system:
            self._mark_system(case, index, system_differences(last[1].system, record.system))
        self._ran_on[case], self._previous[case] = (system, record), index
        if not record.launches:
            return
        last = self._launched.get(case)
        if last and last[0] != part:
            # A result whose machine code is unknown must not hide a change of it.
            before = self._signed.get(case, last[1]) if record.signature else last[1]
            self._of_code[case] += _code_marks(index, before, record)
        self._launched[case] = part, record
        if record.signature:
            self._signed[case] = record

    def as_data(self, cases: Iterable[int]) -> dict[str, Any]:
        lists: dict[tuple[_Mark, ...], int] = {}
        numbers = {
            case: [
                lists.setdefault(tuple(marks[case]), len(lists))
                for marks in (self._of_code, self._of_system)
            ]
            for case in cases
        }
        return {"lists": [[mark._asdict() for mark in each] for each in lists], "cases": numbers}

    def _by_setup(self, case: int, index: int) -> None:
        old, new = (self._results[at].setup for at in (self._previous.get(case, index), index))
        if old != new:
            self._mark_system(case, index, setup_differences(old, new))

    def _mark_system(self, case: int, index: int, differences: list[str]) -> None:
        if differences:
            mark = _Mark(index, "system", tuple(differences))
            self._of_system[case].append(self._shared.setdefault(mark, mark))


def _code_marks(index: int, before: Record, after: Record) -> list[_Mark]:
    old, new = before.launches or (), after.launches or ()
    if before.signature and after.signature:
        if before.signature == after.signature:
            return []
        # On another rank than the first, a change leaves the stored launches as they were.
        is_launch = {k.code for k in old} == {k.code for k in new} and _differ(before, after)
        kind = "launch" if is_launch else "code"
    elif _differ(before, after):
        kind = "launch"
    else:
        return []
    # Only the launches are left to differ.
    alike = replace(after, launches=old, signature=before.signature, gpu_states=())
    found = causes(alike, replace(after, gpu_states=()))
    return [_Mark(index, kind, tuple(found or [_UNNAMED]))]


def _differ(before: Record, after: Record) -> bool:
    return any(each.differs for each in matched(before.launches or (), after.launches or ()))
