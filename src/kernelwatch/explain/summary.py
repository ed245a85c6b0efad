"""The few sentences that an explanation leads with."""

from collections import Counter
from collections.abc import Iterator

from kernelwatch.compare.launches import Match
from kernelwatch.explain.diagnosis import diagnosis
from kernelwatch.explain.kernels import Explanation
from kernelwatch.model.units import counted, format_change, format_value, listed

_KERNELS_IN_SUMMARY = 3


def summary(found: Explanation) -> list[str]:
    """Returns one paragraph for each thing that changed, and one for the times."""
    paragraphs = [*_doubts(found), *_launch_count(found)]
    changed = [pair for pair in found.kernels if pair.match.differs and all(pair.sides)]
    for pair in changed[:_KERNELS_IN_SUMMARY]:
        match, old = pair.match, pair.match.before and pair.match.before.short_name
        if not match.code_changed:
            opening = f"The launch of {pair.name} changed"
            if match.is_identified:
                opening += ", but not its machine code"
        elif old == pair.name:
            opening = f"The machine code of {pair.name} changed"
        else:
            opening = f"{pair.name} runs in place of {old}"
        paragraphs.append(" ".join([f"{opening}{_times(match)}.", *diagnosis(pair)]))
    told = [pair.match for pair in changed[:_KERNELS_IN_SUMMARY]]
    if rest := [m for m in found.differing if m.before and m.after and m not in told]:
        names = listed(dict.fromkeys(each.launch.short_name for each in rest))
        paragraphs.append(f"The {'other ' if told else ''}launches that changed are {names}.")
    if not found.differing:
        paragraphs.append(" ".join(_nothing_changed(found)))
    return paragraphs + list(_call_times(found))


def _doubts(found: Explanation) -> Iterator[str]:
    for label, side in (("BASE", found.before), ("HEAD", found.after)):
        if side.record.is_wrong:
            yield f"{label} gets no time, because of its {side.record.reason}."
        if reason := side.inspection.unknown or side.record.no_signature:
            yield f"What ran at {label} is not fully known: {reason}."


def _launch_count(found: Explanation) -> Iterator[str]:
    added = [each.launch for each in found.matches if each.before is None]
    gone = [each.launch for each in found.matches if each.after is None]
    if not (added or gone):
        return
    if Counter((k.name, k.code) for k in added) == Counter((k.name, k.code) for k in gone):
        yield "A call makes the same launches in another order."
        return
    old, new = (len(side.inspection.launches) for side in (found.before, found.after))
    parts = [f"A call makes {counted(new, 'launch', 'launches')} where it made {old}."]
    for launches, one in ((added, "extra launch"), (gone, "dropped launch")):
        if launches:
            names = listed(dict.fromkeys(each.short_name for each in launches))
            seconds = sum(each.seconds or 0 for each in launches)
            time = f" ({format_value(seconds, 'seconds')})" if seconds else ""
            parts.append(f"The {one}{'es are' if len(launches) > 1 else ' is'} {names}{time}.")
    yield " ".join(parts)


def _nothing_changed(found: Explanation) -> Iterator[str]:
    if found.before.record.signature and found.after.record.signature:
        yield "No kernel's machine code or launch changed."
        yield "Any change in time comes from arguments, data, the host or the machine."
    else:
        yield "No change was found in the machine code that could be read."
    for pair in found.kernels:
        if len(found.matches) > 1 and pair.match.growth:
            yield f"The launch that moved most is {pair.name}{_times(pair.match)}."
        yield from diagnosis(pair)


def _times(match: Match) -> str:
    old, new = (each and each.seconds for each in (match.before, match.after))
    return f", and it takes {_against(old, new)}" if old and new else ""


def _call_times(found: Explanation) -> Iterator[str]:
    parts = []
    for metric, words in (("value", "A call takes"), ("host_time", "Its host time is")):
        old, new = found.before.time(metric), found.after.time(metric)
        parts += [f"{words} {_against(old, new)}."] if old and new else []
    if parts:
        yield " ".join([*parts, "These times are from one process a side, so they are no verdict."])


def _against(old: float, new: float) -> str:
    was, now = (format_value(each, "seconds") for each in (old, new))
    return f"{now} against {was} ({format_change(new / old)})"
