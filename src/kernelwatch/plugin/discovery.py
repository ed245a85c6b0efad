"""Finds the working tree's benchmarks, and lists the cases that a selection needs measured."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.repo import NoSuchNameError

from kernelwatch.errors import UsageError
from kernelwatch.measure.scheduler import call_once
from kernelwatch.model.messages import Call, Case, Failure
from kernelwatch.model.metrics import higher_is_better
from kernelwatch.plugin.context import Context
from kernelwatch.plugin.project.environment import CallerEnvironment

Entry = dict[str, Any]  # one benchmark of benchmarks.json


def discover(
    context: Context, repo: Any, environments: Sequence[Any], commits: Sequence[str | None]
) -> list[Entry]:
    """Imports the suite against the first commit that lets it be imported."""
    Benchmarks.check_tree(context.conf.benchmark_dir)
    if not environments:
        raise UsageError("No available environments")
    log.info("Discovering benchmarks")
    reasons = []
    tips = _tips(repo, [*context.conf.branches, "HEAD"])
    first = environments[0]
    measures_head = not set(commits).isdisjoint(_tips(repo, ["HEAD"]))
    if (
        measures_head
        and isinstance(first, CallerEnvironment)
        and first.has_uncommitted_changes(repo)
    ):
        log.warning("Uncommitted changes to the measured packages are not measured")
    for env in environments:
        env.create()
        for commit in dict.fromkeys([*commits[:1], *tips, *commits[1:]]):
            try:
                env.install_project(context.conf, repo, commit)
            except util.ProcessError as error:
                reasons.append(str(error))
                continue
            entries = describe(context, env)
            if not isinstance(entries, Failure):
                return entries
            reasons.append(entries.reason)
    raise UsageError(f"Failed to import the benchmark suite: {reasons[0]}")


def describe(context: Context, env: Any, benchmark_dir: str | None = None) -> list[Entry] | Failure:
    target = context.target(env)
    target = replace(target, benchmark_dir=benchmark_dir or target.benchmark_dir)
    timeout = context.conf.install_timeout
    entries: list[Entry] | Failure = call_once(
        context.server(env), target, Call("describe"), timeout
    )
    if not isinstance(entries, Failure):
        for entry in entries:
            entry.setdefault("rounds", context.settings.rounds)
        context.settings.apply_thresholds(entries)
    return entries


def _tips(repo: Any, branches: Sequence[str | None]) -> list[str]:
    tips = []
    for branch in branches:
        try:
            tips.append(repo.get_hash_from_name(branch))
        except (NoSuchNameError, util.UserError):
            continue
    return tips


@dataclass(frozen=True)
class Selected:
    """A case to measure, and the selected series that its measurement fills."""

    case: Case
    entries: tuple[Entry, ...]


def select_cases(context: Context, benchmarks: Any, overrides: Mapping[str, Any]) -> list[Selected]:
    wanted: dict[tuple[str, int], list[Entry]] = {}
    for name, entry in sorted(benchmarks.items()):
        for index in benchmarks.benchmark_selection.get(name) or [0]:
            wanted.setdefault((entry.get("derived_from", name), index), []).append(entry)
    selected = []
    for name in sorted({name for name, _ in wanted}):
        for case in cases_of(context, benchmarks._all_benchmarks[name], overrides):
            if entries := wanted.get((name, case.index)):
                selected.append(Selected(case, tuple(entries)))
    return selected


def cases_of(context: Context, entry: Entry, overrides: Mapping[str, Any]) -> Iterator[Case]:
    if entry.get("timeout") is None:
        # `asv find` reads it from the entry.
        entry["timeout"] = context.conf.default_benchmark_timeout
    timeout = overrides.get("timeout", entry["timeout"])
    is_raw = entry["name"].rpartition(".")[2].lower().startswith("timeraw")
    for index, params in enumerate(itertools.product(*entry["params"])):
        yield Case(
            benchmark=entry["name"],
            index=index,
            params=params,
            version=entry["version"],
            timeout=timeout,
            rounds=overrides.get("rounds", entry["rounds"]),
            setup_cache=entry.get("setup_cache_key"),
            setup_cache_timeout=entry.get("setup_cache_timeout", timeout),
            timed=entry["type"] == "time" and not is_raw,
            alone=entry["type"] == "peakmemory",
            world_size=_world_size(entry, params),
            higher_is_better=higher_is_better(entry),
        )


def _world_size(entry: Entry, params: tuple[str, ...]) -> int | None:
    size = entry.get("world_size")
    return int(params[entry["param_names"].index("world_size")]) if size == "parameter" else size
