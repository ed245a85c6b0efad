"""Recognises the shifts that come from a change to kernelwatch's timers, and not from a commit."""

from kernelwatch.compare.intervals import is_within
from kernelwatch.model.case import Series
from kernelwatch.model.record import WITH_STALLS, Origin, Record

_LARGEST_SHIFT = 0.05
TIMER_REVISED = (
    "kernelwatch's timer was revised between the two, which can move a time by up to "
    f"{_LARGEST_SHIFT:.0%}"
)
TIMER_REPLACED = (
    "only one of the two was timed on all streams and with its stalls, and the other time may be "
    "too short or too long"
)
INPUTS_RESTORED = "only one of the two was timed with the inputs restored that each call overwrites"


def restoring_began(before: Record | Origin | None, after: Record | Origin | None) -> bool:
    sides = [each for each in (before, after) if each]
    return any(each.overwrites for each in sides) and any(each.restored for each in sides)


def timer_was_replaced(before: Record | Origin | None, after: Record | Origin | None) -> bool:
    """A signature shows that a timer saw every launch. Release 0.1.0 took none."""
    if before and after and before.method == after.method == "host":
        return {before.timer_revision, after.timer_revision} == {None, WITH_STALLS}
    if not (before and after) or (before.method == "cupti") == (after.method == "cupti"):
        return False
    other = after if before.method == "cupti" else before
    if other.method == "events" and before.signature == after.signature:
        # Events also time the GPU's waits for the host.
        return True
    # A later graph timer looks at the other streams itself, even where the trace then fails.
    return not other.signature and (other.timer_revision or 1) == 1


def may_shift_by_any_amount(before: Record | Origin | None, after: Record | Origin | None) -> bool:
    return timer_was_replaced(before, after) or restoring_began(before, after)


def timer_was_revised(before: Record | Origin, after: Record | Origin) -> bool:
    is_graph = before.method == after.method == "graph"
    return is_graph and before.timer_revision != after.timer_revision


def harness_differences(before: Record, after: Record) -> list[str]:
    tests = timer_was_revised, timer_was_replaced, restoring_began
    texts = TIMER_REVISED, TIMER_REPLACED, INPUTS_RESTORED
    return [text for test, text in zip(tests, texts, strict=True) if test(before, after)]


def may_be_the_timers(
    series: Series, before: Record | Origin | None, after: Record | Origin | None, ratio: float
) -> bool:
    is_revised = bool(before and after and timer_was_revised(before, after))
    is_small = is_within(ratio, _LARGEST_SHIFT)
    is_any_size = may_shift_by_any_amount(before, after)
    return (is_any_size or (is_revised and is_small)) and series.judged_by.metric == "value"
