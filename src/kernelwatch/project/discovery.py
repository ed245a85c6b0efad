"""Imports a suite against a commit, to learn its benchmarks."""

import contextlib
from collections import Counter
from collections.abc import Collection, Sequence

from asv.benchmarks import Benchmarks

from kernelwatch.errors import UsageError
from kernelwatch.model.build import Build, Environment
from kernelwatch.model.case import Benchmark
from kernelwatch.model.sample import Failure, NoAnswer
from kernelwatch.model.scripts import is_stand_in, stand_in
from kernelwatch.model.tasks import Describe
from kernelwatch.project.project import Project


def describe(
    project: Project, build: Build, only: Collection[str] | None = None
) -> list[Benchmark] | NoAnswer:
    """Lists the benchmarks of the build's suite, or `only` those of these scripts."""
    if build.tree.failure:
        return build.tree.failure
    conf, host, suite = project.conf, project.host, build.suite
    parts: list[str | None] = [None] if only is None and suite.has_classes else []
    parts += suite.scripts.files() if only is None else only
    found: list[Benchmark] = []
    for script in parts:
        # Unlike a class, a script runs kernels on the way to its plots.
        with host.turn(build.environment) if script else contextlib.nullcontext():
            (result,) = host.run(build, [Describe(script, conf.install_timeout)])
        if isinstance(result.answer, list):
            found += result.answer
        elif script:
            found.append(stand_in(script))
        elif isinstance(result.answer, NoAnswer):
            return result.answer
    for name, count in Counter(each.name for each in found).items():
        if count > 1:
            return Failure(f"{name} is the name of benchmarks in two files: rename one file")
    defaults = {"rounds": project.settings.rounds, "timeout": conf.default_benchmark_timeout}
    return [Benchmark.from_entry({**defaults, **each.entry}) for each in found]


def discover(
    project: Project, environments: Sequence[Environment], commits: Sequence[str | None]
) -> list[Benchmark]:
    """Imports the checkout's suite against the first commit that lets it be imported."""
    suite, scripts = project.suite, project.suite.scripts
    if not scripts.patterns or suite.has_classes:
        Benchmarks.check_tree(project.conf.benchmark_dir)
    for pattern in (each for each in scripts.patterns if not scripts.matching(each)):
        project.warn(f'"kernelwatch.scripts": {pattern} matches no file with a perf_report')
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
    """A script that fails at one commit may list its plots at another."""
    if not (broken := {each.name: str(each.script) for each in found if is_stand_in(each)}):
        return found
    again = describe(project, project.build(commit, environment), only=broken.values())
    if isinstance(again, NoAnswer):
        return found
    return list(dict.fromkeys([*(each for each in found if each.name not in broken), *again]))
