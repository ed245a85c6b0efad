"""Says which suites the gate used, and how to declare a removal that is intended."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from kernelwatch.compare.pair import Comparison
from kernelwatch.git.trees import ACCEPT_TRAILER
from kernelwatch.model.case import Benchmark, Case, cases_of
from kernelwatch.model.grouping import grouped
from kernelwatch.model.units import counted, listed
from kernelwatch.project.pair import Pair

_MOST_BENCHMARKS = 3
_MOST_CASES_SPELT_OUT = 12


def suite_notes(comparisons: Sequence[Comparison], pair: Pair) -> Iterator[str]:
    moved = cases_of(each.series for each in comparisons if each.own_suites)
    if scripted := dict.fromkeys(filter(pair.has_kernel_in_script, moved)):
        names = listed(dict.fromkeys(str(case.benchmark.script) for case in scripted))
        yield f"Each side ran its own {names}, since the kernel is in the script."
    for side in ("BASE", "HEAD"):
        own = cases_of(each.series for each in comparisons if side in each.own_suites)
        if cases := [case for case in own if case not in scripted]:
            names = listed(dict.fromkeys(case.benchmark.name for case in cases))
            yield (
                f"{side} could not run {counted(len(cases), 'case')} under the checkout's "
                f"benchmarks, so it used its own commit's suite for {names}."
            )
    at_base = pair.base.suite.benchmarks.items()
    if renamed := [(old, new) for new, old in at_base if new != old and not new.derived_from]:
        yield f"Followed as renamed: {listed(f'{old.name} -> {new.name}' for old, new in renamed)}."
    if failure := pair.base.suite.failure:
        yield f"A removal would go unnoticed, as BASE's suite cannot be imported: {failure.summary}"


def how_to_declare(comparisons: Iterable[Comparison], pair: Pair) -> Iterator[str]:
    missing = cases_of(c.series for c in comparisons if c.status == "missing" and c.is_regression)
    gone = grouped(missing, lambda case: case.benchmark)
    advice = {_advice(benchmark, cases, pair): None for benchmark, cases in gone.items()}
    yield from list(advice)[:_MOST_BENCHMARKS]


def _advice(benchmark: Benchmark, cases: list[Case], pair: Pair) -> str:
    old, new = (suite.benchmarks.get(benchmark) for suite in (pair.base.suite, pair.head.suite))
    accept = f"add this line to a commit message: {ACCEPT_TRAILER}: {_pattern(benchmark, cases)}"
    if old and new and len(old.params) != len(new.params):
        return (
            f"{benchmark.name} has other parameters than before, so its old cases count as "
            f"removed. To let them go, {accept}"
        )
    if new is not None or pair.head.suite.failure:
        return f"If the removal is intended, {accept}"
    setting = json.dumps(dict([_likely_rename(old or benchmark, pair)]), ensure_ascii=False)
    return (
        f'If it was renamed, add "renamed": {setting} under "kernelwatch" in asv.conf.json. '
        f"If it is meant to go, {accept}"
    )


def _likely_rename(old: Benchmark, pair: Pair) -> tuple[str, str]:
    """Names the class or module if the rest of the name stayed, so that one entry covers it."""
    added = [
        b
        for b in pair.head.suite.benchmarks
        if b not in pair.base.suite.benchmarks and not b.derived_from
    ]
    own_name = old.name.rpartition(".")[2]
    alike = [b for b in added if b.version == old.version or b.name.endswith(f".{own_name}")]
    if not (candidates := alike or (added if len(added) == 1 else [])):
        return old.name, "its.new.name"
    before, after = old.name.split("."), candidates[0].name.split(".")
    while min(len(before), len(after)) > 1 and before[-1] == after[-1]:
        del before[-1], after[-1]
    return ".".join(before), ".".join(after)


def _pattern(benchmark: Benchmark, cases: list[Case]) -> str:
    """The pattern is as narrow as it can be, since it would also accept a slowdown."""
    name = f"^{re.escape(benchmark.name)}"
    if not cases[0].params:
        return f"{name}$"
    if len(cases) == 1:
        return cases[0].name
    if len(cases) > _MOST_CASES_SPELT_OUT:
        return rf"{name}\("
    values = (re.escape(", ".join(case.params)).replace("\\ ", " ") for case in cases)
    return rf"{name}\(({'|'.join(values)})\)$"
