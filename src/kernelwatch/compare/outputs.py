"""Says whether two commits give the same outputs, and if not, how far apart they are and where."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from kernelwatch.model.digests import Digest, Sketch
from kernelwatch.model.outputs import FEW_VALUES, GROSS_ERROR, Output, Outputs
from kernelwatch.model.units import counted, listed

_Summary = TypeVar("_Summary", Output, Sketch)
_RANDOM_SIZE_MULTIPLE = 1.5


def value_differences(before: Outputs, after: Outputs) -> list[str]:
    """The earlier commit says how much is only rounding."""
    found = [
        _other_form(old, new) or (_other_values(old, new) if new else None)
        for old, new in _paired(before.arrays, after.arrays)
    ]
    was, now = before.graph_error, after.graph_error
    if was and now and before.arrays and was.overall < GROSS_ERROR:
        allowed = max(before.arrays[0].tolerance.overall, 2 * was.overall)
        if now.overall > allowed:
            found.append(_off_by(before.arrays[0].name, now.overall, allowed, "in a CUDA graph"))
    return list(filter(None, found))


def conduct_differences(before: Outputs, after: Outputs) -> list[str]:
    """Lists the changes that a check of one result cannot see, and so cannot allow."""
    if before.arrays and not after.arrays:
        return [f"there is no longer a result to compare, since {after.unknown}"]
    found = []
    if before.is_steady and not after.is_steady:
        found.append("a second call on the same inputs now gives another result")
    for old, new in _paired(before.arrays, after.arrays):
        if old.reacts and new and new.reacts is not None and new.reacts < 0.9 * old.reacts - 0.1:
            stale = 1 - new.reacts / old.reacts
            found.append(f"{stale:.0%} of {old.name} no longer follows the inputs' values")
    # A check that reads the inputs afterwards would be judging by what the call left there.
    spoiled = [name for name in after.written if name not in before.written]
    if spoiled and value_differences(before, after):
        found.append(f"the call now overwrites {listed(spoiled)}")
    return found


def digest_differences(before: Digest | None, after: Digest | None) -> list[str] | None:
    """Does the same for stored results, less finely. Returns None if they cannot be compared."""
    if before is None or after is None or before.inputs != after.inputs:
        return None
    found = []
    for old, new in _paired(before.outputs, after.outputs):
        if text := _other_form(old, new):
            found.append(text)
        elif new and old.not_finite != new.not_finite:
            found.append(_other_count(old, new))
        elif new and (error := old.error(new)) > old.tolerance:
            found.append(_off_by(old.name, error, old.tolerance))
    return found


def _paired(
    before: Sequence[_Summary], after: Sequence[_Summary]
) -> Iterator[tuple[_Summary, _Summary | None]]:
    """An output may have moved, say from a tuple into a dataclass. A new one changes nothing."""
    named = {each.name: each for each in after}
    moved = [each for each in after if all(each.name != old.name for old in before)]
    for old in before:
        new = named.get(old.name) or next((each for each in moved if each.form == old.form), None)
        moved = [each for each in moved if each is not new]
        yield old, new


def _other_form(old: _Summary, new: _Summary | None) -> str | None:
    if new is None:
        return f"{old.name} is no longer returned or written"
    return None if old.form == new.form else f"{old.name} is {new.form}, and was {old.form}"


def _other_count(old: _Summary, new: _Summary) -> str:
    values = counted(new.not_finite, "value that is", "values that are")
    return f"{old.name} has {values} NaN, infinite or never written, and had {old.not_finite}"


def _other_values(old: Output, new: Output) -> str | None:
    if old.is_random and (old.not_finite or not new.not_finite):
        # Only its size can be compared.
        small, large = sorted([old.norm, new.norm])
        is_alike = old.size < FEW_VALUES or large <= _RANDOM_SIZE_MULTIPLE * small
        return (
            None if is_alike else f"{old.name} has the norm {new.norm:.3g}, and had {old.norm:.3g}"
        )
    if old.not_finite != new.not_finite:
        return f"{_other_count(old, new)}, {old.place(new, GROSS_ERROR)}"
    error, allowed = old.error(new), old.tolerance
    if error.worst > allowed.worst:
        # Where only a part is wrong, its own error says more than the average.
        place = old.place(new, allowed.worst)
        size = error.overall if place == "throughout" else error.worst
        return _off_by(old.name, size, allowed.overall, place)
    if error.overall > allowed.overall:
        return _off_by(old.name, error.overall, allowed.overall, "throughout")
    return None


def _off_by(name: str, error: float, tolerance: float, place: str = "") -> str:
    if math.isinf(error):
        return f"{name} has other values {place}".rstrip()
    size = f"{name} is off by {_share(error)} {place}".rstrip()
    return f"{size} (rounding explains {_share(tolerance)})" if tolerance > 1e-11 else size


def _share(number: float) -> str:
    return f"{100 * number:.3g}%" if 1e-4 <= number < 9 else f"{number:.1e} of its size"
