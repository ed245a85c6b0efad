"""Which way is better for a unit, and numbers for people: four digits, so that a percent shows."""

import math
import re
from collections.abc import Iterable

_SCALES = {
    "seconds": ((1e-9, "ns"), (1e-6, "μs"), (1e-3, "ms"), (1.0, "s")),
    "bytes": ((1.0, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB")),
}
# What asv calls a number without a unit.
_NO_UNIT = ("unit", "", None)
_TIME = r"(?:[pnuµμm]?(?:s|secs?)|(?:nano|micro|milli)?seconds?|min(?:ute)?s?|h|hrs?|hours?|days?)"
_DURATION = rf"(?:{_TIME}|cycles?|clocks?|clk)"
_SIZE = r"(?:[kmgtp]i?)?(?:b|bits?|bytes?)"
_RATE = re.compile(
    rf"""(?ix)
    (?: / | (?:^|[\s_-])per[\s_-] ) \s* {_DURATION} (?![a-z])        # GB/s, rows per second
    | (?<![a-z]) {_TIME} (?: \^?\(?-1 | ⁻¹ )                          # s^-1
    | (?-i: [a-z]Per(?:S|Sec|Second)\b )                             # itemsPerSecond
    | \b (?: {_SIZE}|f|q|r|t|s|tok|io|mi|[kmgtpe]?flo|[kmgtpe]o|[kmg]u ) ps \b    # GBps, fps, TOPS
    | \b [kmgt]?hz \b | throughput | bandwidth | speed-?up
    """
)
_COST = re.compile(rf"(?i)\s*(?:{_DURATION}|{_SIZE})\s*(?:$|/|per\b)")
# A count of operations is often spelt almost like their rate.
_COUNT_OR_RATE = re.compile(r"\b[KMGTPE]?FLOPs\b")


def counted(number: int, one: str, many: str | None = None) -> str:
    return f"{number} {one if number == 1 else many or f'{one}s'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    every = list(names)
    shown = ", ".join(every[:most])
    return f"{shown} and {len(every) - most} more" if len(every) > most else shown


def format_value(value: float | None, unit: str | None, error: float | None = None) -> str:
    """As asv stores them, None is a failed case and NaN a skipped one."""
    if value is None:
        return "failed"
    if math.isnan(value):
        return "n/a"
    scale, suffix = 1.0, "" if unit in _NO_UNIT else str(unit)
    if scales := _SCALES.get(suffix):
        scale, suffix = max((each for each in scales if each[0] <= abs(value)), default=scales[0])
    elif suffix[:1].isalpha() and (" " in suffix or suffix.islower()):
        suffix = f" {suffix}"
    spread = f"±{_digits(error / scale, 1)}" if error else ""
    return f"{_digits(value / scale, 4)}{spread}{suffix}"


def format_change(ratio: float) -> str:
    """Writes a ratio of new to old, as a signed percentage or, when large, a factor."""
    if math.isinf(ratio):
        return "+inf%" if ratio > 0 else "-inf%"
    return f"{ratio:.1f}x" if ratio >= 3 else f"{ratio - 1:+.1%}"


def finite(number: float | None) -> float | None:
    """JSON has no infinity and no NaN."""
    return number if number is not None and math.isfinite(number) else None


def _digits(number: float, count: int) -> str:
    rounded = float(f"{number:.{count}g}")
    return f"{rounded:.0f}" if 1 <= abs(rounded) < 1e9 and rounded.is_integer() else f"{rounded:g}"


def is_rate(unit: str) -> bool:
    return bool(_RATE.search(unit)) or unit.lower().endswith("flops")


def is_speed(unit: str) -> bool:
    return is_rate(unit) or bool(re.match(rf"(?i)\s*{_DURATION}\s*(?:$|/|per\b)", unit))


def could_be_either(unit: str) -> bool:
    return bool(_COUNT_OR_RATE.search(unit)) or not (is_rate(unit) or _COST.match(unit))
