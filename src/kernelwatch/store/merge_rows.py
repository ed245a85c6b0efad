"""Decides which of two values of a series is kept, both in saving a run and in a merge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelwatch.model.grouping import grouped
from kernelwatch.model.record import Params, Point
from kernelwatch.store.files import Warn
from kernelwatch.store.result_file import Row


@dataclass(frozen=True)
class Candidate:
    """A row, with the evidence behind each of its points."""

    row: Row
    points: Mapping[Params, Point]

    def date(self, point: Point) -> tuple[float, int]:
        """A row has only the date of its latest case, so the evidence comes first."""
        record = point.record
        return (record.started_at, record.processes) if record else (self.row.started_at, 0)

    def tried(self) -> dict[Params, Point]:
        """Leaves out the cases that no run has selected."""
        return {case: p for case, p in self.points.items() if p.status != "skipped" or p.record}


def merge_versions(
    old: Sequence[Candidate], new: Sequence[Candidate], warn: Warn, new_is_later: bool = False
) -> list[Row]:
    """Keeps a row for each version. The one with the latest whole measurement comes first.

    `new_is_later` overrules the dates, which another machine's clock may have given.
    """
    ranked = []
    for version, group in grouped([*old, *new], lambda c: (c.row.version, len(c.row.axes))).items():
        strengths = [
            (p.status != "skipped", p.is_whole, new_is_later and each is new[0], each.date(p))
            for each in group
            for p in each.tried().values()
        ]
        row = _merge_rows(group[0], group[-1], warn, new_is_later) if group[1:] else group[0].row
        ranked.append((max(strengths, default=()), str(version), row))
    ranked.sort(key=lambda each: each[:2], reverse=True)
    return [row for strength, _, row in ranked if strength] or [ranked[0][2]]


def _merge_rows(old: Candidate, new: Candidate, warn: Warn, new_is_later: bool) -> Row:
    def takes_new(ours: Point, theirs: Point) -> bool:
        is_later = new_is_later or new.date(theirs) >= old.date(ours)
        takes = _replaces(theirs, ours) if is_later else not _replaces(ours, theirs)
        before, after = ours.record, theirs.record
        if takes and before and after and (versions := before.system.other_versions(after.system)):
            warn(
                f"replacing results with ones from other library versions ({', '.join(versions)}); "
                "the earlier evidence is kept"
            )
        return takes

    kept, offered = old.tried(), new.tried()
    taken = {c: p for c, p in offered.items() if c not in kept or takes_new(kept[c], p)}
    if not taken:
        return old.row
    points = kept | taken
    # A quick run that fills a gap leaves the row its date and duration.
    old_is_whole = any(p.is_whole for case, p in kept.items() if case not in taken)
    new_is_whole = any(p.is_whole for p in taken.values())
    is_later = new_is_later or new.row.started_at >= old.row.started_at
    new_leads = (new_is_whole, is_later) > (old_is_whole, False)
    first, second = (new.row, old.row) if new_leads else (old.row, new.row)
    pairs = zip(first.axes, second.axes, strict=True)
    axes = tuple(tuple(dict.fromkeys(one + other)) for one, other in pairs)
    facts = {**second.columns, **{k: v for k, v in first.columns.items() if v is not None}}
    return Row.of(axes, points, facts)


def _replaces(later: Point, earlier: Point) -> bool:
    if earlier.status != "ok":
        return True
    if later.status == "skipped":
        # A library that is missing today says nothing against its old number.
        return False
    is_quick = later.record is not None and later.record.quick
    return later.is_whole or not (earlier.is_whole or is_quick)
