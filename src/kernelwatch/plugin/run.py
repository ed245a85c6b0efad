"""Stands in for asv's `run_benchmarks`: rounds of fresh workers, saved as cases finish."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from asv import runner, util
from asv.console import log

from kernelwatch.measure.scheduler import Outcome
from kernelwatch.metrics import process_values
from kernelwatch.plugin import context
from kernelwatch.plugin.discovery import Selected, select_cases
from kernelwatch.plugin.results import MergingResults, Update
from kernelwatch.report import run as report
from kernelwatch.report.names import case_name
from kernelwatch.store.evidence import CaseKey, evidence_path, write_run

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
    if key not in _unfinished:
        overrides = {**(extra_params or {}), **(_QUICK if quick else {})}
        _unfinished[key] = _CommitRun(benchmarks, env, results, overrides, quick, append_samples)
    run = _unfinished[key]
    log.info(f"Benchmarking {env.name}")
    with log.indent():
        for number in run_rounds or range(run.rounds, 0, -1):
            run.measure_round(number, results, record_samples, show_stderr)
        if run_rounds is None or 1 in run_rounds:
            del _unfinished[key]
            run.show()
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
        self._quick = quick
        self._selected = {
            s.case.key: s for s in select_cases(context.current(), benchmarks, overrides)
        }
        self.rounds = max(selected.case.rounds for selected in self._selected.values())
        self._scheduler = context.current().scheduler(env, overrides, quick)
        self._evidence: dict[CaseKey, str] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._earlier_samples = {
            (entry["name"], selected.case.params): samples
            for selected in self._selected.values()
            for entry in selected.entries
            if append_samples
            and (samples := results.stored(entry, selected.case.params, "_samples"))
        }

    def measure_round(
        self, number: int, results: MergingResults, keep_samples: bool, show_stderr: bool
    ) -> None:
        started = time.time()
        cases = [each.case for each in self._selected.values() if each.case.rounds >= number]
        measured = 0
        for outcome in self._scheduler.run_round(cases):
            self._seconds[outcome.case.benchmark] += outcome.seconds
            self._save(
                self._selected[outcome.case.key], outcome, results, number == 1, keep_samples
            )
            _show_trouble(outcome, show_stderr)
            measured += outcome.record.status == "ok"
            log.dot()
        for _ in self._benchmarks:
            log.step()
        self._set_exit_codes(results)
        if number <= self.rounds:
            progress = f"Round {self.rounds - number + 1}/{self.rounds}"
            log.info(f"{progress}: {measured} measurements in {time.time() - started:.1f} s")

    def _save(
        self,
        selected: Selected,
        outcome: Outcome,
        results: MergingResults,
        is_last_round: bool,
        keep_samples: bool,
    ) -> None:
        record = outcome.record
        is_final = is_last_round or record.status != "ok"
        for entry in selected.entries:
            samples = process_values(record, entry.get("metric", "value"))
            if samples:
                samples = self._earlier_samples.get((entry["name"], record.params), []) + samples
            update = Update(
                entry,
                record.params,
                samples=None if record.status == "failed" else samples,
                started_at=record.started_at,
                calls=record.calls or 1,
                duration=None if "metric" in entry else self._seconds[record.benchmark],
                keep_samples=keep_samples,
                # A peer that is absent today says nothing against the number it gave before.
                tentative=self._quick or not is_final or record.status == "skipped",
            )
            results.update_case(update)
        if results.results_dir is not None:
            # Evidence first: a result never lacks the evidence for it.
            self._evidence[record.key] = record.to_json()
            write_run(evidence_path(results.path), record.run, self._evidence.values())
            results.save(results.results_dir)

    def _set_exit_codes(self, results: MergingResults) -> None:
        results.errcode.update(dict.fromkeys(self._benchmarks, 0))
        for key, record in self._scheduler.records.items():
            if record.status == "failed":
                code = util.TIMEOUT_RETCODE if str(record.reason).startswith("timed out") else 1
                for entry in self._selected[key].entries:
                    results.errcode[entry["name"]] = code

    def show(self) -> None:
        records = list(self._scheduler.records.values())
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


_unfinished: dict[tuple[str | None, str], _CommitRun] = {}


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
    profiled = runner.run_benchmarks(
        methods, env, quick=True, profile=True, launch_method=launch_method
    )
    results._profiles.update(profiled._profiles)
