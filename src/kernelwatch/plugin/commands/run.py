"""Stands in for asv's loop over benchmarks: rounds of fresh workers, saved as cases finish."""

import contextlib
import itertools
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from asv import runner, util
from asv.console import log

from kernelwatch.errors import UsageError
from kernelwatch.host.run import Measured
from kernelwatch.host.side_by_side import sign_side_by_side
from kernelwatch.model.case import Benchmark, Case, Series, all_series, by_world_size, case_name
from kernelwatch.model.messages import Failure
from kernelwatch.model.subject import Subject
from kernelwatch.model.units import counted
from kernelwatch.plugin.commands.neighbour import Neighbour
from kernelwatch.plugin.results import ResultsInMemory
from kernelwatch.project.project import Project
from kernelwatch.report import run as report
from kernelwatch.report.doubts import beyond_the_limit
from kernelwatch.store.recorder import Recorder

_QUICK = {"number": 1, "repeat": 1, "warmup_time": 0, "rounds": 1}
_OUTPUT_LINES_ON_FAILURE = 12
# The stack of a hung worker ends with our own frames, which would push out the benchmark's.
_OWN_FRAME = re.compile(r'File ".*/kernelwatch/worker/.*", line \d+ in ')


class BenchmarkLoop:
    """One per asv command."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._in_progress: dict[tuple[str | None, str], _CommitRun] = {}
        self.troubles: dict[str, None] = {}  # to repeat at the end of the log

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
        if key not in self._in_progress:
            overrides = {**(extra_params or {}), **(_QUICK if quick else {})}
            self._in_progress[key] = _CommitRun(
                self._project, benchmarks, env, results, overrides, quick
            )
            self._in_progress[key].begin(append_samples, record_samples)
        run = self._in_progress[key]
        log.info(f"Benchmarking {env.name}")
        with log.indent():
            for number in run_rounds or range(run.rounds, 0, -1):
                run.measure_round(number, results, record_samples, show_stderr)
            run.tell(results)
            if run_rounds is None or 1 in run_rounds:
                profiles = _profiles(benchmarks, env, launch_method) if profile else {}
                self._in_progress.pop(key).finish(profiles)
                if failed := run.show():
                    self._note(results, f"{counted(failed, 'case')} failed")
        return results

    def skip_benchmarks(self, benchmarks: Any, env: Any, results: ResultsInMemory) -> None:
        """asv calls this for a commit that does not build. Each of its cases fails."""
        failure = Failure(getattr(env, "copy_failure", None) or "the commit does not build")
        self._project.installer.note_failure(env, results.commit_hash, failure)
        run = _CommitRun(self._project, benchmarks, env, results, {}, quick=False)
        run.begin(append_samples=False, keep_samples=False)
        with log.set_level("CRITICAL"):
            run.measure_round(1, results, keep_samples=False, show_stderr=False)
        run.tell(results)
        run.finish({})
        self._note(results, failure.reason)

    def _note(self, results: ResultsInMemory, trouble: str) -> None:
        commit = results.commit_hash[:8] if results.commit_hash else "the working tree"
        self.troubles[f"At {commit}, in {results.env_name}: {trouble}"] = None


class _CommitRun:
    def __init__(
        self,
        project: Project,
        benchmarks: Any,
        env: Any,
        results: ResultsInMemory,
        overrides: Mapping[str, Any],
        quick: bool,
    ) -> None:
        own = {name: overrides[name] for name in ("rounds", "timeout") if name in overrides}
        suite = {n: Benchmark.from_entry(e | own) for n, e in benchmarks._all_benchmarks.items()}
        self._suite = suite
        self._benchmarks = [suite[name] for name in sorted(benchmarks)]
        self._selected = _selected(benchmarks, suite)
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._quick = quick
        self.rounds = max(case.benchmark.rounds for case in self._selected)
        subject = Subject(results.commit_hash, project.environment(env), project.suite)
        self._run = project.scheduler.start(subject, overrides, quick)
        gpu, machine = self._run.system.gpu, results.params.get("machine", "")
        if gpu and machine.startswith("cpu-") and machine != project.settings.machine:
            raise UsageError(
                f"{env.name} measures on {gpu}, but its results would be filed under {machine}: "
                'set "kernelwatch.machine" in asv.conf.json'
            )
        self._neighbour = Neighbour.given(suite, project.settings)
        self._inspected: set[Case] = set()
        self._done_early: set[Case] = set()
        self._recorder: Recorder | None = None
        if results.path is not None:
            by_key = {case.key: series for case, series in self._selected.items()}
            self._recorder = Recorder(results.path, suite, by_key, log.warning)
            self._recorder.header = results.header()

    def begin(self, append_samples: bool, keep_samples: bool) -> None:
        if self._recorder is None:
            return
        self._recorder.keep_samples = keep_samples
        if resumed := self._recorder.begin(
            self._run.id, self._run.system, self._quick, append_samples
        ):
            log.info(
                f"Going on from an interrupted run, which measured {counted(len(resumed), 'case')}"
            )
            self._run.resume(resumed)

    def measure_round(
        self, number: int, results: ResultsInMemory, keep_samples: bool, show_stderr: bool
    ) -> None:
        started, measured = time.time(), 0
        records = self._run.records
        due = [
            case
            for case in by_world_size(self._selected)
            if (records[case.key].processes if case.key in records else 0)
            < min(case.benchmark.rounds, self.rounds - number + 1)
            and case not in self._done_early
        ]
        with contextlib.ExitStack() as saving:
            if self._recorder is not None:
                self._recorder.header, self._recorder.keep_samples = results.header(), keep_samples
                # Also after an interrupt or an error.
                saving.callback(self._recorder.end_round)
            for latest in self._run.round(due):
                self._seconds[name := latest.record.benchmark] += latest.seconds
                if self._recorder is not None:
                    self._recorder.facts[name]["duration"] = float(f"{self._seconds[name]:.4e}")
                    self._recorder.add(latest.record)
                _show_trouble(latest, show_stderr)
                measured += latest.record.status == "ok"
                log.dot()
            self._sign_new_cases()
            self._stop_matching_cases()
        for _ in self._benchmarks:
            log.step()
        if number <= self.rounds:
            work = f"{counted(measured, 'measurement')} in {time.time() - started:.1f} s"
            log.info(f"Round {self.rounds - number + 1}/{self.rounds}: {work}")

    def _sign_new_cases(self) -> None:
        records = self._run.records
        begun = [c for c in self._selected if c.key in records and c not in self._inspected]
        self._inspected.update(begun)
        unsigned = [
            c for c in begun if records[c.key].status == "ok" and not records[c.key].signature
        ]
        cases = list(filter(self._run.can_inspect, unsigned))
        values = {case: records[case.key].values for case in cases}
        sign_side_by_side({self._run: cases}, with_times=True)
        for case in cases:
            is_timed_again = (record := records[case.key]).values != values[case]
            if is_timed_again:
                _show_trouble(Measured(record, "", 0.0), show_stderr=False)
            if self._recorder is not None:
                (self._recorder.add if is_timed_again else self._recorder.amend)(record)

    def _stop_matching_cases(self) -> None:
        if self._neighbour is None or self._recorder is None:
            return
        for case in self._inspected - self._done_early:
            record = self._run.records[case.key]
            if record.status == "ok" and self._neighbour.matches(record, self._selected[case]):
                self._done_early.add(case)
                self._recorder.amend(record, is_done=True)

    def tell(self, results: ResultsInMemory) -> None:
        """Gives asv the values and exit codes, which `find` and `run` go by."""
        for benchmark in self._benchmarks:
            series = (
                Series.of(benchmark.name, p, self._suite)
                for p in itertools.product(*benchmark.params)
            )
            points = [each.point(self._run.records.get(each.case.key)) for each in series]
            reasons = [str(p.record.reason) for p in points if p.record and p.status == "failed"]
            timed_out = any(reason.startswith("timed out") for reason in reasons)
            code, blanks = (
                util.TIMEOUT_RETCODE if timed_out else int(bool(reasons)),
                [None] * len(points),
            )
            outcome = runner.BenchmarkResult(
                [p.value for p in points], blanks, blanks, code, "", None
            )
            results.add_result(benchmark.entry, outcome, duration=self._seconds.get(benchmark.name))

    def finish(self, profiles: Mapping[str, str]) -> None:
        if self._recorder is not None:
            for name, profile in profiles.items():
                self._recorder.facts[name]["profile"] = profile
            self._recorder.finish()

    def show(self) -> int:
        """Returns how many cases failed."""
        records = {case: self._run.records[case.key] for case in self._selected}
        tried = (case for case, record in records.items() if record.status != "skipped")
        for benchmark, group in itertools.groupby(tried, lambda case: case.benchmark):
            cases = list(group)
            columns = dict.fromkeys(s.benchmark for case in cases for s in self._selected[case])
            log.info(
                f"{benchmark.name}\n{report.benchmark_table(columns, [records[c] for c in cases])}"
            )
        for line in report.skip_summary(list(records.values())):
            log.info(line)
        for line in report.warnings(list(records.values())):
            log.warning(line)
        failed = {case: record for case, record in records.items() if record.status == "failed"}
        for case, record in failed.items():
            log.error(f"Failed: {case.name}: {record.reason}")
        return len(failed)


def _selected(benchmarks: Any, suite: Mapping[str, Benchmark]) -> dict[Case, list[Series]]:
    """The cases to measure, each with the selected series that its measurement fills."""
    wanted = defaultdict(list)
    for name in sorted(benchmarks):
        cases = list(itertools.product(*suite[name].params))
        for index in benchmarks.benchmark_selection.get(name) or [0]:
            series = Series.of(name, cases[index], suite)
            wanted[series.case].append(series)
    sources = sorted({case.benchmark for case in wanted}, key=lambda each: each.name)
    return {each.case: wanted[each.case] for each in all_series(sources) if each.case in wanted}


def _show_trouble(latest: Measured, show_stderr: bool) -> None:
    record = latest.record
    if record.status == "failed":
        lines = latest.output.splitlines()
        if not show_stderr:
            theirs = [line for line in lines if not _OWN_FRAME.search(line)]
            lines = theirs[-_OUTPUT_LINES_ON_FAILURE:]
        log.error("\n".join([f"{case_name(*record.key)} failed: {record.reason}", *lines]))
    elif record.processes == 1 and (impossible := beyond_the_limit([record])):
        # At once, since the value is saved even if the run never gets to its summary.
        log.warning(impossible[0])
    if record.status != "failed" and show_stderr and latest.output:
        log.info(f"{case_name(*record.key)} printed:\n{latest.output}")


def _profiles(benchmarks: Any, env: Any, launch_method: str | None) -> dict[str, str]:
    """cProfile data comes from asv's own loop. Its host-clock times are thrown away."""
    not_asvs = [name for name in benchmarks if benchmarks[name].keys() & {"metric", "script"}]
    own = benchmarks.filter_out(not_asvs)
    options = {"quick": True, "profile": True, "launch_method": launch_method}
    return dict(runner.run_benchmarks(own, env, **options)._profiles)
