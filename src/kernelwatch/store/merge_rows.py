"""Decides which of two values of a series is kept, both in saving a run and in a merge."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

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


def merge_rows(old: Candidate, new: Candidate, warn: Warn, new_is_later: bool = False) -> Row:
    """`new_is_later` overrules the dates, which another machine's clock may have given."""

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
    if (old.row.version, len(old.row.axes)) != (new.row.version, len(new.row.axes)):
        # A file has room for one version of a benchmark. The evidence keeps the other.
        if not (kept and offered):
            return old.row if kept else new.row
        ours, theirs = (max(c.tried().values(), key=_strength(c)) for c in (old, new))
        return new.row if takes_new(ours, theirs) else old.row

    points = kept | {c: p for c, p in offered.items() if c not in kept or takes_new(kept[c], p)}
    is_later = new_is_later or new.row.started_at >= old.row.started_at
    first, second = (new.row, old.row) if is_later else (old.row, new.row)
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


def _strength(candidate: Candidate) -> Callable[[Point], tuple[object, ...]]:
    return lambda p: (p.status != "skipped", p.is_whole, p.status == "ok", candidate.date(p))
