"""Says whether an autotuned kernel's code or its tuner's choice differs between two results."""

from collections.abc import Iterator

from kernelwatch.model.grouping import grouped
from kernelwatch.model.record import Choice, Record


def choice_differences(before: Record, after: Record) -> Iterator[str]:
    old, new = (grouped(each.choices or (), lambda c: c.kernel) for each in (before, after))
    for kernel in (each for each in new if each in old):
        # A kernel is tuned once for each key that a call gives it.
        for was, now in zip(old[kernel], new[kernel], strict=False):
            if text := _difference(was, now):
                yield text


def _difference(was: Choice, now: Choice) -> str | None:
    name, has_new_code = now.kernel, was.code != now.code
    if was.config == now.config:
        kept = f"the code of {name} changed, and not its autotuner's choice ({now.config})"
        return kept if has_new_code else None
    move = _move(was.config, now.config)
    if was.config not in now.times:
        why = "the old choice is no longer available"
    elif now.config not in was.times:
        why = f"a new candidate, {now.times[was.config] - 1:.1%} ahead of the old choice"
    else:
        why = f"the old choice would now take {now.times[was.config] - 1:.1%} longer"
    if has_new_code:
        return f"the code of {name} changed, and with it its autotuner's choice: {move} ({why})"
    return f"the autotuner's choice for {name} changed, and not its code: {move} ({why})"


def _move(before: str, after: str) -> str:
    """Leaves out the settings that the two share."""
    old, new = before.split(", "), after.split(", ")
    own = ([each for each in a if each not in b] for a, b in ((old, new), (new, old)))
    return " -> ".join(", ".join(each) or "the default" for each in own)
