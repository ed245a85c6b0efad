"""Stands in for asv's loop over benchmarks."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from asv import runner, util
from asv.console import log
from asv.results import get_filename

from kernelwatch.git.history import newest_first
from kernelwatch.model.case import Benchmark, Series
from kernelwatch.model.record import Point
from kernelwatch.model.sample import Failure
from kernelwatch.model.units import counted
from kernelwatch.project.project import Project
from kernelwatch.project.result_files import ResultsInMemory
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.tracking.commit_run import CommitRun
from kernelwatch.tracking.overlaps import missing_overlaps

_QUICK = {"number": 1, "repeat": 1, "warmup_time": 0, "rounds": 1}


class BenchmarkLoop:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._in_progress: dict[tuple[str | None, str], CommitRun] = {}
        self.troubles: dict[str, None] = {}  # to repeat at the end of the log
        self.statuses: set[str] = set()  # of every case that was tried

    def run_benchmarks(
        self,
        benchmarks: Any,
        env: Any,
        results: ResultsInMemory,
        show_stderr: bool = False,
        quick: bool = False,
        profile: bool = False,
        extra_params: dict[str, Any] | None = None,
        record_samples: bool = False,
        append_samples: bool = False,
        run_rounds: Sequence[int] | None = None,
        launch_method: str | None = None,
    ) -> ResultsInMemory:
        """asv numbers rounds downwards, and asks for one at a time when it interleaves commits."""
        key = results.commit_hash, env.name
        if (run := self._in_progress.pop(key, None)) is None:
            overrides = {**(extra_params or {}), **(_QUICK if quick else {})}
            run = self._begin(benchmarks, env, results, overrides, quick, show_stderr)
            if results.path is not None:
                run.save_to(results.path, results.header(), record_samples, append_samples)
        elif run.recorder is not None:
            run.recorder.header, run.recorder.keep_samples = results.header(), record_samples
        rounds_left = min(run_rounds or [1]) - 1
        log.info(f"Benchmarking {env.name}")
        with log.indent():
            if run.rounds > rounds_left:
                run.measure(FixedRounds(last=run.rounds - rounds_left))
            _tell(results, benchmarks, run)
            if rounds_left:
                self._in_progress[key] = run
                return results
            if profile and run.recorder is not None:
                for name, data in _profiles(benchmarks, env, launch_method).items():
                    run.recorder.facts[name]["profile"] = data
            run.finish()
            series = (each for listed in run.selected.values() for each in listed)
            self.statuses |= {each.point(run.record(each.case)).status for each in series}
            if failed := run.show():
                self._note(results, f"{counted(failed, 'case')} failed")
        return results

    def skip_benchmarks(self, benchmarks: Any, env: Any, results: ResultsInMemory) -> None:
        """asv calls this for a commit that does not build. Each of its cases fails."""
        failure = Failure(getattr(env, "checkout_failure", None) or "the commit does not build")
        self._project.installer.note_failure(env, results.commit_hash, failure)
        run = self._begin(benchmarks, env, results, {}, quick=False, show_stderr=False)
        if results.path is not None:
            run.save_to(results.path, results.header())
        with log.set_level("CRITICAL"):
            run.measure(FixedRounds())
        _tell(results, benchmarks, run)
        run.finish()
        self._note(results, failure.reason)

    def without_overlap(self, run: Mapping[str, Any]) -> list[str]:
        """`run` is what asv tells of a finished run."""
        project = self._project
        commits: list[str] = []
        suite = list(map(Benchmark.from_entry, run["benchmarks"].values()))
        folder = project.results_dir / run["machine_params"]["machine"]
        for env, tip in itertools.product(run["environments"], project.branches()):
            line = newest_first(project.git, [project.commit(tip)])
            paths = {each: folder / get_filename("", each, env.name) for each in line}
            commits += missing_overlaps(paths, suite, project.settings.renames)
        return list(dict.fromkeys(commits))

    def _begin(
        self,
        benchmarks: Any,
        env: Any,
        results: ResultsInMemory,
        overrides: Mapping[str, Any],
        quick: bool,
        show_stderr: bool,
    ) -> CommitRun:
        project = self._project
        own = {name: overrides[name] for name in ("rounds", "timeout") if name in overrides}
        suite = {n: Benchmark.from_entry(e | own) for n, e in benchmarks._all_benchmarks.items()}
        series = []
        for name in benchmarks:
            cases = list(itertools.product(*suite[name].params))
            chosen = benchmarks.benchmark_selection.get(name) or [0]
            series += [Series.of(name, cases[index], suite) for index in chosen]
        build = project.build(results.commit_hash, project.installer.environment(env))
        build = replace(build, suite=replace(build.suite, overrides=overrides))
        return CommitRun(project.host, build, suite, series, log, quick, show_stderr)

    def _note(self, results: ResultsInMemory, trouble: str) -> None:
        commit = results.commit_hash[:8] if results.commit_hash else "the working tree"
        self.troubles[f"At {commit}, in {results.env_name}: {trouble}"] = None


def _tell(results: ResultsInMemory, benchmarks: Any, run: CommitRun) -> None:
    """Gives asv the values and exit codes, which `find` and `run` go by."""
    measured = {each.key: each for series in run.selected.values() for each in series}
    for name, entry in benchmarks.items():
        listed = (measured.get((name, params)) for params in itertools.product(*entry["params"]))
        points = [each.point(run.record(each.case)) if each else Point() for each in listed]
        reasons = [str(p.record.reason) for p in points if p.record and p.status == "failed"]
        timed_out = any(reason.startswith("timed out") for reason in reasons)
        code = util.TIMEOUT_RETCODE if timed_out else int(bool(reasons))
        values, blanks = [point.value for point in points], [None] * len(points)
        outcome = runner.BenchmarkResult(values, blanks, blanks, code, "", None)
        results.add_result(entry, outcome, duration=run.seconds.get(name))


def _profiles(benchmarks: Any, env: Any, launch_method: str | None) -> dict[str, str]:
    """cProfile data comes from asv's own loop. Its host-clock times are thrown away."""
    not_asvs = [name for name in benchmarks if benchmarks[name].keys() & {"metric", "script"}]
    own = benchmarks.filter_out(not_asvs)
    options = {"quick": True, "profile": True, "launch_method": launch_method}
    return dict(runner.run_benchmarks(own, env, **options)._profiles)
