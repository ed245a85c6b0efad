"""Stands in for asv's comparison table: the same columns and marks, with kernelwatch's verdicts."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from asv import util
from asv.commands.compare import _is_result_better
from asv.console import log
from asv.results import get_filename, get_result_hash_from_prefix

from kernelwatch.compare.causes import system_differences
from kernelwatch.compare.digests import with_outputs
from kernelwatch.compare.findings import findings
from kernelwatch.compare.pair import REGRESSIONS, Comparison, compare, nothing_changed
from kernelwatch.compare.timer_revisions import harness_differences
from kernelwatch.compare.verdicts import alpha_among
from kernelwatch.config.layout import Layout
from kernelwatch.git.command import Git
from kernelwatch.git.history import commit_named
from kernelwatch.history.sources import NOTHING_CHANGED, read_sources
from kernelwatch.model.case import Series
from kernelwatch.model.record import Point
from kernelwatch.model.settings import Settings
from kernelwatch.model.units import format_value
from kernelwatch.model.versions import may_be_same
from kernelwatch.report.findings import allowed_outputs, assumed_directions, finding_as_text
from kernelwatch.report.table import table
from kernelwatch.report.terminal import show
from kernelwatch.store.benchmark_list import read_benchmarks
from kernelwatch.store.stored_result import StoredResult

# asv's rows: name, params, values, stats, samples, version, machine, environment.
ResultSet = Iterable[tuple[Any, ...]]
Reader = Callable[[Path], StoredResult]
Side = dict[str, tuple[StoredResult, list[Series]]]  # by machine/environment

_GROUPS = {
    "Benchmarks that have improved:": "-*",
    "Benchmarks that have stayed the same:": " ",
    "Benchmarks that have got worse:": "+!",
    "Benchmarks that are not comparable:": "x",
}


def print_table(
    settings: Settings,
    git: Git,
    by_factor: bool,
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
    folder = Path(conf.results_dir)
    benchmarks = read_benchmarks(folder, log.warning, settings.renames)

    def read(path: Path) -> StoredResult:
        return StoredResult.read(path, benchmarks, log.warning, settings.renames)

    first, second = (
        _given(folder, commit, given, read)
        if given
        else _stored(folder, commit, str(machine), env_names, read)
        for commit, given in ((hash_1, resultset_1), (hash_2, resultset_2))
    )
    old, new = _points(first, second), _points(second, first)
    differ = {
        place: _sources_differ(git, conf, settings, place.partition("/")[2], hash_1, hash_2)
        for place in sorted({*old, *new})
    }
    places = {
        place: [
            with_outputs(_overruled(each, factor if by_factor else None, use_stats), differ[place])
            for each in _compared(old.get(place, {}), new.get(place, {}), settings, differ[place])
        ]
        for place in differ
    }
    suffixes = {place: f" [{place}]" if len(places) > 1 else "" for place in places}
    rows = [(each, suffixes[place]) for place in places for each in places[place]]
    rows.sort(key=lambda row: _order(row[0], sort))

    _warn_of_different_systems(each for each, _ in rows)
    log.flush()
    names = {commit: f"<{name}>" for commit, name in (commit_names or {}).items() if name}
    labels = [
        f"{when} [{commit[:8]}] {names.get(commit, '')}"
        for when, commit in (("Before", hash_1), ("After", hash_2))
    ]
    for title, marks in (_GROUPS if split else {"All benchmarks:": "+-!*x "}).items():
        shown = set(marks) & set("+-!") if only_changed else marks
        if cells := [_cells(each, place) for each, place in rows if _mark(each) in shown]:
            if not only_changed:
                show(f"\n{title}\n")
            show(table(cells, ["Change", *labels, "Ratio", "Benchmark (Parameter)"], "github"))
    if not rows:
        show("\nNothing to compare: every case was skipped at both commits.")
    for comparisons in places.values():
        # Without a record, a case was not skipped but left out of the run.
        told = [c for c in comparisons if _mark(c) != "x" and (c.verdict or c.after.record)]
        for finding in findings(told, (*REGRESSIONS, "faster")):
            show(f"\n{finding_as_text(finding)}")
    uncertain = ((place, c) for place in places for c in places[place] if _is_uncertain(c))
    if any(nothing_changed(differ[place], c.before, c.after) for place, c in uncertain):
        show(f"\nA move marked ~ is no commit's doing: {NOTHING_CHANGED}.")
    comparable = [each for each, _ in rows if _mark(each) != "x"]
    if notes := assumed_directions(each for each, _ in rows) + allowed_outputs(comparable):
        show("\n".join(["", *notes]))
    ours = (each for each, _ in rows if not each.series.case.is_peer)
    marks_of_ours = {_mark(each) for each in ours if not settings.quarantined.matches(each.series)}
    return bool(marks_of_ours & {"+", "!"}), bool(marks_of_ours & {"-", "*"})


def _stored(
    folder: Path, commit: str, machine: str, env_names: list[str] | None, read: Reader
) -> Side:
    side, start = {}, get_result_hash_from_prefix(str(folder), machine, commit)
    for path in sorted((folder / machine).glob(f"{start}-*.json")):
        stored = read(path)
        environment = stored.file.header.get("env_name")
        if stored.file.rows and (env_names is None or environment in env_names):
            side[f"{machine}/{environment}"] = stored, list(stored.series())
    if not side:
        raise util.UserError(f"Did not find results for commit {commit}")
    return side


def _given(folder: Path, commit: str, rows: ResultSet, read: Reader) -> Side:
    """Reads the series that `asv continuous` has just measured."""
    side: Side = {}
    for (machine, environment), group in itertools.groupby(rows, lambda row: row[-2:]):
        path = folder / get_filename(machine, commit, environment)
        stored = read(path)
        series = (
            Series.of(n, p, stored.benchmarks)
            for n, axes, *_ in group
            for p in itertools.product(*axes)
        )
        side[f"{machine}/{environment}"] = stored, list(series)
    return side


def _points(side: Side, other: Side) -> dict[str, dict[Series, Point]]:
    """Takes a version that both commits have. Of several, it takes that of the latest run."""

    def point(place: str, series: Series) -> Point:
        name, listed = series.benchmark.name, series.benchmark.version
        ours, theirs = (
            {row.version for row in each.get(place, side[place])[0].file.versions.get(name, ())}
            for each in (side, other)
        )
        version = max(ours & theirs, key=lambda v: (v == listed, str(v)), default=None)
        return side[place][0].point(series, version)

    return {place: {each: point(place, each) for each in side[place][1]} for place in side}


def _sources_differ(
    git: Git, conf: Any, settings: Settings, environment: str, *names: str
) -> bool | None:
    before, after = (commit_named(git, name) or "" for name in names)
    layout = Layout.of(vars(conf), Path(), settings.packages)
    return read_sources(git, layout, environment, [before, after]).differ(before, after)


def _is_uncertain(comparison: Comparison) -> bool:
    """This is asv's "~": large enough to matter, but within the noise."""
    verdict = comparison.verdict
    return bool(verdict and verdict.kind == "undecided" and verdict.is_large)


def _compared(
    old: Mapping[Series, Point],
    new: Mapping[Series, Point],
    settings: Settings,
    sources_differ: bool | None,
) -> list[Comparison]:
    pairs = {each: (old.get(each, Point()), new.get(each, Point())) for each in {**old, **new}}
    # A case that was skipped on both sides is only noise in the table.
    pairs = {s: pair for s, pair in pairs.items() if any(p.status != "skipped" for p in pair)}
    alpha = alpha_among(sum(series.can_regress for series in pairs))
    return [
        compare(series, *pair, settings, alpha, sources_differ=sources_differ)
        for series, pair in pairs.items()
    ]


def _overruled(comparison: Comparison, factor: float | None, use_stats: bool) -> Comparison:
    """`--factor` asks for asv's own rule, and `--no-stats` for the threshold alone."""
    before, after, verdict = comparison.before, comparison.after, comparison.verdict
    if verdict is None or (factor is None and use_stats):
        return comparison
    if factor is None:
        return comparison.overruled(verdict.direction if verdict.is_large else "same")

    def differ(with_stats: bool) -> bool:
        low, high = sorted((before, after), key=lambda point: point.value or 0)
        spreads = (((p.stats if p.interval else None), p.samples) for p in (low, high))
        return bool(_is_result_better(low.value, high.value, *spreads, factor, with_stats))

    if not differ(use_stats):
        return comparison.overruled("undecided" if differ(False) else "same")
    is_worse = ((after.value or 0) > (before.value or 0)) != verdict.higher_is_better
    return comparison.overruled("slower" if is_worse else "faster")


def _mark(comparison: Comparison) -> str:
    before, after = comparison.before, comparison.after
    if before.version and after.version and not may_be_same(before.version, after.version):
        return "x"
    if (before.value is None) != (after.value is None):
        return "!" if after.value is None else "*"
    return {"slower": "+", "faster": "-", "differs": "!"}.get(comparison.status, " ")


def _ratio(comparison: Comparison) -> float:
    old, new = comparison.before.value, comparison.after.value
    if old is None or new is None or old == 0:
        return 1.0 if old == new == 0 else math.nan
    return new / old


def _order(comparison: Comparison, sort: str) -> str | float:
    series = comparison.series
    if sort != "ratio":
        return series.name if sort == "name" else series.benchmark.name
    if comparison.verdict is None:
        return -math.inf if _mark(comparison) == "!" else math.inf
    return -comparison.verdict.cost.ratio


def _cells(comparison: Comparison, place: str) -> list[str]:
    def with_spread(point: Point) -> str:
        spread = (point.stats.get("q_75", 0) - point.stats.get("q_25", 0)) / 2
        return format_value(point.value, comparison.series.benchmark.unit, spread)

    ratio, tilde = _ratio(comparison), "~" if _is_uncertain(comparison) else ""
    return [
        _mark(comparison),
        *map(with_spread, (comparison.before, comparison.after)),
        "n/a" if math.isnan(ratio) else f"{tilde}{ratio:.3f}",
        comparison.series.name + place,
    ]


def _warn_of_different_systems(comparisons: Iterable[Comparison]) -> None:
    pairs = [
        (old, new) for c in comparisons if (old := c.before.record) and (new := c.after.record)
    ]
    differences = {
        difference: None for a, b in pairs for difference in system_differences(a.system, b.system)
    }
    for text in dict.fromkeys(text for pair in pairs for text in harness_differences(*pair)):
        log.warning(f"Warning: {text}. Measure both commits with this release")
    if differences:
        log.warning(
            f"Warning: the commits were measured on different systems: {'; '.join(differences)}"
        )
