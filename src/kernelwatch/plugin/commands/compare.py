"""Stands in for asv's comparison table: the same columns and marks, with kernelwatch's verdicts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.commands.compare import _is_result_better
from asv.console import log
from asv_runner.console import color_print
from asv_runner.statistics import get_err
from tabulate import tabulate

from kernelwatch.judge.causes import system_differences
from kernelwatch.judge.findings import findings
from kernelwatch.judge.intervals import Interval
from kernelwatch.judge.pair import Comparison, Series, compare
from kernelwatch.judge.verdicts import CASE_ALPHA, SUITE_ALPHA, Verdict, lie_apart
from kernelwatch.model.metrics import process_values
from kernelwatch.model.units import format_value
from kernelwatch.plugin import context
from kernelwatch.plugin.stored import ResultSet, Stored, read_stored, results_of_commit
from kernelwatch.report.findings import finding_as_text
from kernelwatch.report.names import case_name

_GROUPS = {
    "Benchmarks that have improved:": "-*",
    "Benchmarks that have stayed the same:": " ",
    "Benchmarks that have got worse:": "+!",
    "Benchmarks that are not comparable:": "x",
}


@dataclass(frozen=True)
class _Row:
    series: Series
    place: str  # machine/environment
    before: Stored
    after: Stored
    mark: str = " "
    uncertain: bool = False  # asv's "~": large enough to matter, but within the noise
    comparison: Comparison | None = None

    @property
    def ratio(self) -> float:
        old, new = self.before.value, self.after.value
        if old is None or new is None or old == 0:
            return 1.0 if old == new == 0 else math.nan
        return new / old


def print_table(
    conf: Any,
    hash_1: str,
    hash_2: str,
    factor: float,
    split: bool,
    resultset_1: ResultSet | None = None,
    resultset_2: ResultSet | None = None,
    machine: str | None = None,
    only_changed: bool = False,
    sort: str = "default",
    use_stats: bool = True,
    env_names: list[str] | None = None,
    commit_names: Mapping[str, str | None] | None = None,
) -> tuple[bool, bool]:
    """Returns whether anything of ours got worse, and whether anything got better."""
    entries = Benchmarks.load(conf)._all_benchmarks
    context.current().settings.apply_thresholds(entries.values())
    sides = []
    for commit, given in ((hash_1, resultset_1), (hash_2, resultset_2)):
        results = given or results_of_commit(conf.results_dir, machine, commit, env_names)
        sides.append(read_stored(conf.results_dir, commit, results, entries))
        if not sides[-1]:
            raise util.UserError(f"Did not find results for commit {commit}")

    rows = []
    for key in dict.fromkeys(sorted([*sides[0], *sides[1]], key=lambda key: key[0])):
        name, params, place = key
        before, after = (side.get(key, Stored()) for side in sides)
        # A case that was skipped on both sides is only noise in the table.
        if not all(side.value is not None and math.isnan(side.value) for side in (before, after)):
            rows.append(
                _Row(Series.of(entries.get(name, {"name": name}), params), place, before, after)
            )
    tests = sum(not (row.series.is_peer or row.series.restates_time) for row in rows)
    alpha = min(CASE_ALPHA, SUITE_ALPHA / max(tests, 1))
    by_factor = context.current().factor_is_explicit
    rows = [_marked(row, alpha, factor, by_factor, use_stats) for row in rows]

    _warn_of_different_systems(rows)
    log.flush()
    names = {commit: f"<{name}>" for commit, name in (commit_names or {}).items() if name}
    labels = [
        f"{when} [{commit[:8]}] {names.get(commit, '')}"
        for when, commit in (("Before", hash_1), ("After", hash_2))
    ]
    shown = [row for row in rows if not only_changed or row.mark in "+-!"]
    several_places = len({row.place for row in rows}) > 1
    for title, marks in (_GROUPS if split else {"All benchmarks:": "+-!*x "}).items():
        if group := _sorted([row for row in shown if row.mark in marks], sort):
            if not only_changed:
                color_print(f"\n{title}\n")
            cells = [_cells(row, several_places) for row in group]
            headers = ["Change", *labels, "Ratio", "Benchmark (Parameter)"]
            print(tabulate(cells, headers, tablefmt="github", disable_numparse=True))
    if not rows:
        color_print("\nNothing to compare: every case was skipped at both commits.")
    _print_causes(rows)
    marks_of_ours = {row.mark for row in rows if not row.series.is_peer}
    return bool(marks_of_ours & {"+", "!"}), bool(marks_of_ours & {"-", "*"})


def _marked(row: _Row, alpha: float, factor: float, by_factor: bool, use_stats: bool) -> _Row:
    before, after = row.before, row.after
    if None not in (before.version, after.version) and before.version != after.version:
        return replace(row, mark="x")
    comparison = compare(row.series, before.record, after.record, alpha)
    if (before.value is None) != (after.value is None):
        explained = comparison if comparison.status in ("failing", "fixed") else None
        return replace(row, mark="!" if after.value is None else "*", comparison=explained)
    if before.value is None or after.value is None or math.isnan(before.value + after.value):
        # Without a record the case was not skipped, only left out of the run.
        is_missing = comparison.status == "missing" and after.record is not None
        return replace(row, comparison=comparison if is_missing else None)

    verdict = comparison.verdict
    values = [process_values(s.record, row.series.metric) for s in (before, after) if s.record]
    if verdict is not None and min(map(len, values)) > 1 and not by_factor:
        smaller, larger = sorted((abs(before.value), abs(after.value)))
        is_large = larger > 0 and larger >= smaller * (1 + verdict.threshold)
        mark = {"slower": "+", "faster": "-"}.get(verdict.kind, " ")
        if not use_stats or lie_apart(values[0], values[1], verdict.threshold):
            is_worse = (after.value > before.value) != row.series.higher_is_better
            mark = ("+" if is_worse else "-") if is_large else " "
    else:
        mark = _mark_by_factor(row, factor, use_stats)
        is_large = _mark_by_factor(row, factor, use_stats=False) != " "
    if verdict is not None and mark != " ":
        comparison = _with_kind(comparison, verdict, mark)
    elif comparison.status in ("slower", "faster"):
        comparison = replace(comparison, status="undecided")
    explained = comparison if verdict is not None else None
    return replace(row, mark=mark, uncertain=is_large and mark == " ", comparison=explained)


def _with_kind(comparison: Comparison, verdict: Verdict, mark: str) -> Comparison:
    verdict = replace(verdict, kind="slower" if mark == "+" else "faster")
    return replace(comparison, status=verdict.kind, verdict=verdict)


def _mark_by_factor(row: _Row, factor: float, use_stats: bool) -> str:
    """asv's own rule, in the series' direction."""

    def is_lower(first: Stored, second: Stored) -> Any:
        spreads = (first.stats, first.samples), (second.stats, second.samples)
        return _is_result_better(first.value, second.value, *spreads, factor, use_stats=use_stats)

    rose, fell = "-+" if row.series.higher_is_better else "+-"
    if is_lower(row.before, row.after):
        return rose
    return fell if is_lower(row.after, row.before) else " "


def _sorted(rows: list[_Row], sort: str) -> list[_Row]:
    def worst_first(row: _Row) -> float:
        if math.isnan(row.ratio):
            return -math.inf if row.mark in "+!" else math.inf
        change = Interval(row.ratio, row.ratio, row.ratio)
        return -(change.inverse() if row.series.higher_is_better else change).ratio

    if sort == "name":
        return sorted(rows, key=lambda row: case_name(row.series.name, row.series.params))
    return sorted(rows, key=worst_first) if sort == "ratio" else rows


def _cells(row: _Row, several_places: bool) -> list[str]:
    values = [
        format_value(
            side.value, row.series.unit, get_err(side.value, side.stats) if side.stats else None
        )
        for side in (row.before, row.after)
    ]
    ratio = "n/a" if math.isnan(row.ratio) else f"{'~' * row.uncertain}{row.ratio:.3f}"
    name = case_name(row.series.name, row.series.params) + f" [{row.place}]" * several_places
    return [row.mark, *values, ratio, name]


def _warn_of_different_systems(rows: list[_Row]) -> None:
    pairs = [(row.before.record, row.after.record) for row in rows]
    differences = {
        difference: None
        for before, after in pairs
        if before is not None and after is not None
        for difference in system_differences(before.system, after.system)
    }
    if differences:
        log.warning(
            f"Warning: the commits were measured on different systems: {'; '.join(differences)}"
        )


def _print_causes(rows: list[_Row]) -> None:
    for place in dict.fromkeys(row.place for row in rows):
        comparisons = [row.comparison for row in rows if row.comparison and row.place == place]
        for finding in findings(comparisons, ("failing", "missing", "slower", "faster")):
            print(f"\n{finding_as_text(finding)}")
