"""Judges the outputs of stored results. site/static/digests.js does the same in the browser."""

from dataclasses import replace

from kernelwatch.compare.outputs import digest_differences
from kernelwatch.compare.pair import Comparison
from kernelwatch.model.digests import MOST_OUTPUTS
from kernelwatch.model.record import Origin, Record

_Measured = Record | Origin | None


def output_differences(before: _Measured, after: _Measured) -> list[str] | None:
    """Returns None if the two cannot be compared."""
    old, new = (each.digest if each else None for each in (before, after))
    if old and new and len(new.outputs) == MOST_OUTPUTS:
        # A new output may have pushed another out of a full digest.
        names = {each.name for each in new.outputs}
        old = replace(old, outputs=tuple(e for e in old.outputs if e.name in names) or old.outputs)
    return digest_differences(old, new)


def passes_check(*sides: _Measured) -> bool:
    return all(each and each.digest and each.digest.is_checked for each in sides)


def with_outputs(comparison: Comparison, sources_differ: bool | None) -> Comparison:
    """As at the gate, a case whose output differs is never faster, by any of its metrics."""
    records, status = (comparison.before.record, comparison.after.record), comparison.status
    is_told = comparison.series.metric == "value" or status == "faster"
    if not (is_told and comparison.verdict) or sources_differ is False or passes_check(*records):
        return comparison
    if not (found := output_differences(*records)):
        return comparison
    verdict = comparison.verdict if status == "slower" else None
    return replace(comparison, status="differs", verdict=verdict, differences=tuple(found))
