"""What counts as faster, when a gain is expected."""

from collections.abc import Collection, Iterable

from kernelwatch.compare.pair import Comparison
from kernelwatch.model.case import Series
from kernelwatch.model.units import is_speed


def speeds(series: Iterable[Series]) -> set[Series]:
    """A smaller error or less memory is no gain in speed, unless nothing else was selected."""
    own = {each for each in series if each.can_regress and each.metric == "value"}
    return {each for each in own if is_speed(each.benchmark.unit)} or own


def gains(comparisons: Iterable[Comparison], hoped_for: Collection[Series]) -> list[Comparison]:
    """A case whose outputs differ has that for its status. A quarantined one is never confirmed."""
    faster = (each for each in comparisons if each.status == "faster" and not each.quarantined)
    return [each for each in faster if each.series in hoped_for]
