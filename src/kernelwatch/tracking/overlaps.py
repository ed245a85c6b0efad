"""Finds the commits to measure again, so that no step hides behind a benchmark's new version."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from kernelwatch.model.case import Benchmark
from kernelwatch.model.renames import Renames
from kernelwatch.store.stored_result import read_result_file, with_current_names

Versions = set[str | None]


def missing_overlaps(
    newest_first: Mapping[str, Path], suite: Iterable[Benchmark], renames: Renames
) -> dict[str, list[Benchmark]]:
    """Maps commits to the benchmarks that they need in the suite's version.

    A result needs it if it is the newest, or if it shares no version with a neighbour that has it.
    """
    stored: defaultdict[str, dict[str, Versions]] = defaultdict(dict)
    for commit, path in newest_first.items():
        if file := read_result_file(path, lambda _: None):
            for name, rows in with_current_names(file, renames).versions.items():
                stored[name][commit] = {row.version for row in rows}
    missing = defaultdict(list)
    for benchmark in (each for each in suite if not each.derived_from):
        own, current = stored[renames.current(benchmark.name)], {benchmark.version}
        lacking = _lacking([current, *own.values()], current)
        for commit in (each for at, each in enumerate(own, 1) if at in lacking):
            missing[commit].append(benchmark)
    return {commit: missing[commit] for commit in newest_first if commit in missing}


def _lacking(line: Sequence[Versions], current: Versions) -> set[int]:
    line, lacking = list(line), set()
    places = range(len(line))
    for beside, at in (*pairwise(places), *pairwise(reversed(places))):
        # As in asv, a result without a version fits any.
        if current <= line[beside] and line[at].isdisjoint({None, *line[beside]}):
            line[at] = line[at] | current
            lacking.add(at)
    return lacking
