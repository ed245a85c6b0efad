"""A bisection's result for a terminal and as JSON."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernelwatch.bisection.procedure import NO_VERDICT, Bisection
from kernelwatch.bisection.readings import Reading
from kernelwatch.bisection.search import MOST_HUNTS, Contribution
from kernelwatch.model.units import counted, format_change
from kernelwatch.report.terminal import shell_word

_READINGS_SHOWN = 8
_RANGES = {
    "blocked": "One of these {} is the cause, but only the last can be measured",
    "spread": "It is spread over these {}",
    "undecided": "It lies within these {}, but the gate confirmed none of them",
    "unsearched": f"These {{}} were not searched, since bisect stops after {MOST_HUNTS} searches",
}


def as_text(found: Bisection, subject_of: Callable[[str], str], explain_options: str = "") -> str:
    """With a culprit, the last line is its hash."""
    exit_code, summary = found.conclusion
    parts = [summary]
    if found.ends:
        ends = [each for each in found.ends if each.is_worse] or found.ends
        heading = f"From {found.good[:8]} to {found.bad[:8]}, searched in {found.seconds:.0f} s:"
        parts.append("\n".join([heading, *_reading_lines(ends, with_causes=not found.findings)]))
    parts += ["\n".join(_finding_lines(f, subject_of, explain_options)) for f in found.findings]
    parts.append("\n".join(_notes(found)))
    if found.culprit:
        parts.append(found.culprit)
    elif exit_code == NO_VERDICT and found.remaining:
        listing = (f"{commit} {subject_of(commit)}" for commit in found.remaining)
        parts.append("\n".join(["These commits remain:", *listing]))
    return "\n\n".join(filter(None, parts))


def as_json(found: Bisection) -> str:
    exit_code, summary = found.conclusion
    document = {
        "format": 1,
        "exit_code": exit_code,
        "summary": summary,
        "good": found.good,
        "bad": found.bad,
        "culprit": found.culprit,
        "remaining": found.remaining,
        "seconds": round(found.seconds, 1),
        "cases": list(map(_reading_json, found.ends)),
        "findings": list(map(_finding_json, found.findings)),
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _finding_lines(
    finding: Contribution, subject_of: Callable[[str], str], explain_options: str
) -> Iterator[str]:
    last = finding.commits[-1]
    if finding.kind == "culprit":
        yield f"{last[:8]} {subject_of(last)}"
    else:
        what = _RANGES[finding.kind].format(counted(len(finding.commits), "commit"))
        yield f"{finding.before[:8]}..{last[:8]}: {what}"
    yield from _reading_lines(finding.readings, with_causes=True)
    worst = max(finding.readings, key=lambda each: each.clarity)
    if finding.within:
        yield "    It is a merge. Within the branch that it brings in:"
        for each in finding.within:
            yield from (f"    {line}" for line in _finding_lines(each, subject_of, explain_options))
    elif worst.cost:
        sides = f"{finding.before[:12]} {last[:12]}{explain_options}"
        yield f"    kernelwatch explain {sides} --bench {shell_word(worst.name)}"


def _reading_lines(readings: Sequence[Reading], with_causes: bool) -> Iterator[str]:
    worst_first = sorted(readings, key=lambda each: -each.clarity)
    for each in worst_first[:_READINGS_SHOWN]:
        change = "" if each.ratio is None else f" {format_change(each.ratio)}"
        yield f"    {each.name}: {each.word}{change}"
        if with_causes and each.is_worse and each is worst_first[0]:
            yield from (f"        {cause}" for cause in each.causes)
    if len(readings) > _READINGS_SHOWN:
        yield f"    and {len(readings) - _READINGS_SHOWN} more"


def _notes(found: Bisection) -> Iterator[str]:
    if found.culprit and len(found.findings) > 1:
        yield "The regression is spread over several commits, so undoing the first is not enough."
    ends = {each.key: each for each in found.ends}
    for finding in found.findings:
        # Twice the threshold, since two measurements differ by their noise alone.
        if any(ends[r.key].left_by(r) * (1 + 2 * r.threshold) < 1 for r in finding.readings):
            commit = finding.commits[-1][:8]
            yield f"{commit} costs more than all the commits together, so others won some back."


def _finding_json(finding: Contribution) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "before": finding.before,
        "commits": finding.commits,
        "cases": list(map(_reading_json, finding.readings)),
        "within": list(map(_finding_json, finding.within)),
    }


def _reading_json(reading: Reading) -> dict[str, Any]:
    keys = "benchmark", "params", "verdict", "ratio", "interval", "causes"
    return {key: getattr(reading, key) for key in keys}
