"""Stands in for asv's `run_benchmarks`: rounds of fresh workers, saved as cases finish."""

import time
from collections.abc import Sequence
from typing import Any

from asv import runner, util
from asv.console import log

from kernelwatch.measure.scheduler import Outcome
from kernelwatch.plugin import context
from kernelwatch.plugin.discovery import select_cases
from kernelwatch.plugin.results import MergingResults
from kernelwatch.report import run as report
from kernelwatch.report.names import case_name
from kernelwatch.store.recorder import Recorder

_QUICK = {"number": 1, "repeat": 1, "warmup_time": 0, "rounds": 1}
_OUTPUT_LINES_ON_FAILURE = 12


def run_benchmarks(
    benchmarks: Any,
    env: Any,
    results: MergingResults,
    show_stderr: bool = False,
    quick: bool = False,
    profile: bool = False,
    extra_params: dict[str, Any] | None = None,
    record_samples: bool = False,
    append_samples: bool = False,
    run_rounds: Sequence[int] | None = None,
    launch_method: str | None = None,
) -> MergingResults:
    """asv numbers rounds downwards, and asks for one at a time when it interleaves commits."""
    key = results.commit_hash, env.name
    if key not in _in_progress:
        overrides = {**(extra_params or {}), **(_QUICK if quick else {})}
        _in_progress[key] = _CommitRun(benchmarks, env, results, overrides, quick, append_samples)
    run = _in_progress[key]
    run.recorder.results, run.recorder.keep_samples = results, record_samples
    log.info(f"Benchmarking {env.name}")
    with log.indent():
        for number in run_rounds or range(run.rounds, 0, -1):
            run.measure_round(number, show_stderr)
        if run_rounds is None or 1 in run_rounds:
            _in_progress.pop(key).finish()
            if profile:
                _attach_profiles(benchmarks, env, results, launch_method)
    return results


class _CommitRun:
    def __init__(
        self,
        benchmarks: Any,
        env: Any,
        results: MergingResults,
        overrides: dict[str, Any],
        quick: bool,
        append_samples: bool,
    ) -> None:
        self._benchmarks = benchmarks
        selection = select_cases(context.current(), benchmarks, overrides)
        self._selected = {each.case.key: each for each in selection}
        self.rounds = max(each.case.rounds for each in selection)
        self._scheduler = context.current().scheduler(env, overrides, quick)
        self.recorder = Recorder(results, self._selected, quick, append_samples)
        suite = benchmarks._all_benchmarks
        resumed = self.recorder.begin(self._scheduler.run, context.current().system(env), suite)
        if resumed:
            log.info(f"Going on from an interrupted run, which measured {len(resumed)} cases")
            self._scheduler.resume(resumed)

    def measure_round(self, number: int, show_stderr: bool) -> None:
        started, measured = time.time(), 0
        cases = [each.case for each in self._selected.values()]
        due = [case for case in cases if self._scheduler.processes(case) <= case.rounds - number]
        for outcome in self._scheduler.run_round(due):
            self.recorder.add(outcome.record, outcome.seconds)
            _show_trouble(outcome, show_stderr)
            measured += outcome.record.status == "ok"
            log.dot()
        for _ in self._benchmarks:
            log.step()
        self._set_exit_codes()
        if number <= self.rounds:
            progress = f"Round {self.rounds - number + 1}/{self.rounds}"
            log.info(f"{progress}: {measured} measurements in {time.time() - started:.1f} s")

    def _set_exit_codes(self) -> None:
        exit_codes = self.recorder.results.errcode
        exit_codes.update(dict.fromkeys(self._benchmarks, 0))
        for key, record in self._scheduler.records.items():
            if record.status == "failed":
                code = util.TIMEOUT_RETCODE if str(record.reason).startswith("timed out") else 1
                exit_codes.update({entry["name"]: code for entry in self._selected[key].entries})

    def finish(self) -> None:
        self.recorder.finish()
        records = [self._scheduler.records[key] for key in self._selected]
        for method in dict.fromkeys(r.benchmark for r in records if r.status != "skipped"):
            own = [record for record in records if record.benchmark == method]
            entries = {e["name"]: e for record in own for e in self._selected[record.key].entries}
            log.info(f"{method}\n{report.method_table(list(entries.values()), own)}")
        for line in report.skip_summary(records):
            log.info(line)
        for line in report.warnings(records):
            log.warning(line)
        for record in records:
            if record.status == "failed":
                log.error(f"Failed: {case_name(*record.key)}: {record.reason}")


_in_progress: dict[tuple[str | None, str], _CommitRun] = {}


def _show_trouble(outcome: Outcome, show_stderr: bool) -> None:
    name = case_name(*outcome.case.key)
    if outcome.record.status == "failed":
        lines = outcome.output.splitlines()[0 if show_stderr else -_OUTPUT_LINES_ON_FAILURE :]
        log.error("\n".join([f"{name} failed: {outcome.record.reason}", *lines]))
    elif show_stderr and outcome.output:
        log.info(f"{name} printed:\n{outcome.output}")


def _attach_profiles(
    benchmarks: Any, env: Any, results: MergingResults, launch_method: str | None
) -> None:
    """cProfile data comes from asv's own loop. Its host-clock times are thrown away."""
    methods = benchmarks.filter_out([name for name in benchmarks if "metric" in benchmarks[name]])
    options = {"quick": True, "profile": True, "launch_method": launch_method}
    results._profiles.update(runner.run_benchmarks(methods, env, **options)._profiles)
