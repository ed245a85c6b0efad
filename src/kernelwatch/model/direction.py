"""Which way is better, as far as a unit tells."""

import re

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


def is_rate(unit: str) -> bool:
    return bool(_RATE.search(unit)) or unit.lower().endswith("flops")


def could_be_either(unit: str) -> bool:
    return bool(_COUNT_OR_RATE.search(unit)) or not (is_rate(unit) or _COST.match(unit))
