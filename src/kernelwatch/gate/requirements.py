"""Tells what the gate did, or did not, find out about the libraries around a change."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

from kernelwatch.compare.pair import Comparison
from kernelwatch.git.trees import Revision
from kernelwatch.model.case import cases_of
from kernelwatch.model.record import Record, System
from kernelwatch.model.units import listed
from kernelwatch.project.pair import Pair

_LISTS = re.compile(r"(^|/)([^/]*(requirements|constraints)[^/]*|requirements/[^/]*)\.(txt|in)$")
_OTHERS = re.compile(
    r"(^|/)((uv|poetry|pdm|pixi|Pipfile)\.lock|pylock[^/]*\.toml|environment\.ya?ml)$"
)
_PROJECT = re.compile(r"(^|/)pyproject\.toml$")
_SETUP = re.compile(r"(^|/)setup\.(py|cfg)$")
_PIN = re.compile(r"[A-Za-z][\w.\[\]-]*\s*(?:[=~!<>]=|[<>])\s*\d[\w.*+,=<>!]*")


def untried_requirements(pair: Pair) -> Iterator[str]:
    if edits := listed(_untried_edits(pair)):
        yield (
            f"The change edits {edits}, but both sides ran in one environment: the new "
            "version was not tried against the old. --python-before and --python-after do that."
        )


def doubt_of_environment(pair: Pair, comparisons: Iterable[Comparison]) -> str | None:
    """With the other side's pins, a case may fail at BASE although it ran in BASE's own."""
    failed = (c for c in comparisons if c.status in ("broken", "fixed") and not c.quarantined)
    cases = cases_of(each.series for each in failed)
    if not (cases and (edits := listed(_untried_edits(pair)))):
        return None
    return (
        f"the change edits {edits}, and the one environment of both sides may be why BASE fails "
        f"{listed(case.name for case in cases)}. Give each side its own with --python-before and "
        "--python-after, or accept what was broken before"
    )


def _untried_edits(pair: Pair) -> Iterator[str]:
    """Names the edits that two sides in one environment cannot show."""
    if not pair.is_one_environment:
        return
    before, after = pair.configs
    base, head = before.revision, after.revision
    for name in dict.fromkeys([*head.files(), *base.files()]):
        # The runner's first pins only write down the environment that was there.
        if name == ".github/actions/kernelwatch/requirements.txt" and name not in base.entries:
            continue
        if any(kind.search(name) for kind in (_LISTS, _OTHERS, _PROJECT, _SETUP)):
            old, new = (_requirements(each, name) for each in (base, head))
            if old != new:
                added = [] if _OTHERS.search(name) else sorted(new - old)
                yield f"{name} ({listed(added)})" if added else name
    if before.values.get("matrix") != after.values.get("matrix"):
        yield '"matrix" in asv.conf.json'


def environment_differences(
    before: System, after: System, records: Iterable[Record]
) -> Iterator[str]:
    """Compares two environments, whose systems list all that is installed."""
    loaded = {name for record in records for name in record.system.libraries}
    old, new = before.libraries, after.libraries
    differing = {
        name: f"{name} {old.get(name, 'absent')} -> {new.get(name, 'absent')}"
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    }
    if used := [text for name, text in differing.items() if name in loaded]:
        yield f"The environments differ in {', '.join(used)}."
    else:
        yield "The environments have the same versions of all that the benchmarks loaded."
    if unused := [text for name, text in differing.items() if name not in loaded]:
        yield f"Also different, but loaded by no case: {listed(unused, most=10)}."


def _requirements(revision: Revision, name: str) -> set[str]:
    text = (revision.read(name) or b"").decode("utf-8-sig", "replace")
    if _PROJECT.search(name):
        try:
            return set(_dependencies(tomllib.loads(text)))
        except ValueError:
            return set(_PIN.findall(text))
    if _SETUP.search(name):
        return set(_PIN.findall(text))
    return {re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()} - {""}


def _dependencies(table: dict[str, Any], wanted: bool = False) -> Iterator[str]:
    for key, value in table.items():
        is_wanted = wanted or key.endswith("dependencies") or key == "requires"
        if isinstance(value, dict):
            yield from _dependencies(value, is_wanted)
        elif is_wanted:
            yield from map(str, value) if isinstance(value, list) else [f"{key} {value}"]
