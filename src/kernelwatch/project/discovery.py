"""Imports a suite against a commit, to learn its benchmarks."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from asv.benchmarks import Benchmarks

from kernelwatch.errors import UsageError
from kernelwatch.model.build import Build, Environment
from kernelwatch.model.case import NAMED_VALUES, Benchmark, Series, all_series
from kernelwatch.model.sample import Failure, NoAnswer
from kernelwatch.model.scripts import is_stand_in, stand_in
from kernelwatch.model.settings import Settings
from kernelwatch.model.tasks import Answer, Describe
from kernelwatch.project.project import Project

_OF_SHARING = re.compile(r"(?i)memory|alloc|SIGKILL|timed out|in use")


def describe(
    project: Project, build: Build, only: Collection[str] | None = None
) -> list[Benchmark] | NoAnswer:
    """Lists the benchmarks of the build's suite, or `only` those of these scripts."""
    return describe_each(project, [build], only)[0]


def describe_each(
    project: Project, builds: Sequence[Build], only: Collection[str] | None = None
) -> list[list[Benchmark] | NoAnswer]:
    """Imports the builds' classes and runs their programs, side by side."""
    host, timeout = project.host, project.conf.install_timeout
    jobs: list[tuple[Build, list[Describe]]] = []
    for build in (each for each in builds if not each.tree.failure):
        parts: list[str | None] = [None] if only is None and build.suite.has_classes else []
        parts += build.suite.scripts.that_may_match(project.wanted) if only is None else only
        jobs += [(build, [Describe(script, timeout)]) for script in parts]
    answers: dict[int, Answer] = {}
    with contextlib.ExitStack() as stack:
        # Unlike a class, a program runs kernels on the way to its cases.
        for environment in {build.environment for build, (task,) in jobs if task.script}:
            stack.enter_context(host.turn(environment))
        with contextlib.closing(host.run_together(jobs)) as results:
            answers |= {index: result.answer for index, result in results}
        for index, answer in answers.items() if len(jobs) > 1 else ():
            if _may_be_crowded_out(answer):
                (result,) = host.run(*jobs[index])
                answers[index] = result.answer
    found = [(build, task, answers[index]) for index, (build, (task,)) in enumerate(jobs)]
    return [
        build.tree.failure or _joined(project, build, [e[1:] for e in found if e[0] is build])
        for build in builds
    ]


def _may_be_crowded_out(answer: Answer) -> bool:
    """Programs that run side by side share the GPU's memory, and ports."""
    reasons = (
        [each.doc or "" for each in answer if is_stand_in(each)] if isinstance(answer, list) else []
    )
    return any(
        map(_OF_SHARING.search, [answer.reason] if isinstance(answer, NoAnswer) else reasons)
    )


def _joined(
    project: Project, build: Build, answers: Sequence[tuple[Describe, Answer]]
) -> list[Benchmark] | NoAnswer:
    conf, found = project.conf, list[Benchmark]()
    for task, answer in answers:
        if isinstance(answer, list):
            found += answer
        elif task.script:
            found.append(stand_in(task.script))
        elif isinstance(answer, NoAnswer):
            return answer
    for name, count in Counter(each.name for each in found).items():
        if count > 1:
            return Failure(f"{name} is the name of benchmarks in two files: rename one file")

    def defaults(benchmark: Benchmark) -> dict[str, Any]:
        # Such a case also waits for all that its program does before it.
        waits = is_stand_in(benchmark) or benchmark.param_names == (NAMED_VALUES,)
        seconds = max(conf.default_benchmark_timeout, conf.install_timeout if waits else 0)
        return {"rounds": project.settings.rounds, "timeout": seconds}

    return [Benchmark.from_entry(defaults(b) | _with_peers(b, build.settings)) for b in found]


def _with_peers(benchmark: Benchmark, settings: Settings) -> dict[str, Any]:
    """Returns its entry. A provider that is always a peer is listed as a class would list it."""
    entry, source = dict(benchmark.entry), benchmark.derived_from or benchmark.name
    if settings.peers and not is_stand_in(benchmark):
        cases = [
            each.case for each in all_series([replace(benchmark, name=source, derived_from=None)])
        ]
        named = {c for c in cases if settings.named_peers.matches(Series(c, c.benchmark))}
        whole = {c.provider for c in named} - {c.provider for c in cases if c not in named} - {None}
        if whole:
            entry["peers"] = sorted({*benchmark.peers, *map(str, whole)})
        if others := [list(c.params) for c in cases if c in named and c.provider not in whole]:
            entry["peer_cases"] = others
    return entry


def discover(
    project: Project, environments: Sequence[Environment], commits: Sequence[str | None]
) -> list[Benchmark]:
    """Imports the checkout's suite against the first commit that lets it be imported."""
    suite, scripts = project.suite, project.suite.scripts
    if not scripts.patterns or suite.has_classes:
        Benchmarks.check_tree(project.conf.benchmark_dir)
    for pattern in (each for each in scripts.patterns if not scripts.matching(each)):
        shown = pattern if isinstance(pattern, str) else " ".join(pattern)
        project.warn(f'"kernelwatch.scripts": {shown} matches no file that leads to a timer')
    names = map(project.known_name, (*project.conf.branches, "HEAD"))
    tips = [] if None in commits else [project.commit(name) for name in names if name]
    reasons = []
    for environment in environments:
        for commit in dict.fromkeys([*commits[:1], *tips, *commits]):
            if isinstance(found := describe(project, project.build(commit, environment)), NoAnswer):
                reasons.append(found.reason)
                continue
            for tip in (each for each in dict.fromkeys(tips) if each != commit):
                found = _mended(project, found, tip, environment)
            project.settings.renames.require_distinct(found)
            return found
    raise UsageError(f"Failed to import the benchmark suite: {reasons[0]}")


def _mended(
    project: Project, found: list[Benchmark], commit: str, environment: Environment
) -> list[Benchmark]:
    """A script that fails at one commit may list its cases at another."""
    if not (broken := {each.name: str(each.script) for each in found if is_stand_in(each)}):
        return found
    again = describe(project, project.build(commit, environment), only=broken.values())
    if isinstance(again, NoAnswer):
        return found
    return list(dict.fromkeys([*(each for each in found if each.name not in broken), *again]))
