"""One commit's run: its rounds, saved as cases finish, and what is printed about them."""

import contextlib
import itertools
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelwatch.errors import UsageError, require_sound_machine
from kernelwatch.git.command import Git
from kernelwatch.git.history import tree_of
from kernelwatch.host.host import Host
from kernelwatch.model.build import Build
from kernelwatch.model.case import Benchmark, Case, Series, all_series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.record import Record
from kernelwatch.model.tasks import Result
from kernelwatch.model.units import counted
from kernelwatch.model.workload import sum_of
from kernelwatch.report import run as report
from kernelwatch.report.doubts import beyond_the_limit
from kernelwatch.report.terminal import show
from kernelwatch.runner.observer import Observer
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner
from kernelwatch.store.recorder import Recorder

_OUTPUT_LINES_ON_FAILURE = 12
# The stack of a hung worker ends with our own frames, which would push out the benchmark's.
_OWN_FRAME = re.compile(r'File ".*/kernelwatch/worker/.*", line \d+ in ')


class Log:
    """It prints plain lines. Under asv, asv's own log takes its place, and shows progress too."""

    info = warning = error = staticmethod(show)
    dot = step = staticmethod(lambda: None)


class CommitRun(Observer):
    def __init__(
        self,
        host: Host,
        build: Build,
        suite: Mapping[str, Benchmark],
        series: Sequence[Series],
        log: Log,
        quick: bool = False,
        shows_output: bool = False,
    ) -> None:
        """It measures the cases of `series`, and fills only those series."""
        parts = [Series.of(*key, suite) for each in series for key in each.benchmark.parts]
        self.selected = _by_case(list(dict.fromkeys([*series, *parts])))
        self.rounds = max(case.benchmark.rounds for case in self.selected)
        self.seconds: defaultdict[str, float] = defaultdict(float)  # of each benchmark
        self.recorder: Recorder | None = None
        self._build, self._suite, self._log = build, suite, log
        self._quick, self._shows_output = quick, shows_output
        self._system = host.system(build.environment)
        self._runner = Runner(host, observer=self, for_storage=True)
        self._rule, self._measured = FixedRounds(), 0

    def save_to(
        self,
        path: Path,
        header: Mapping[str, Any],
        keep_samples: bool = False,
        append: bool = False,
    ) -> None:
        """Without this, nothing is saved. It goes on from a run that was interrupted there."""
        build, machine, samples = self._build, header["params"]["machine"], self._runner.samples
        if self._system.gpu and machine.startswith("cpu-") and machine != build.settings.machine:
            raise UsageError(
                f"{build.environment.name} measures on {self._system.gpu}, but its results would "
                f'be filed under {machine}: set "kernelwatch.machine" in asv.conf.json'
            )
        cases = {case.key: case for case in self.selected}
        by_key = {case.key: series for case, series in self.selected.items()}
        self.recorder = Recorder(path, self._suite, by_key, self._log.warning)
        self.recorder.header, self.recorder.keep_samples = header, keep_samples
        checkout = build.tree.checkout
        tree = checkout and tree_of(Git(checkout), str(build.commit))
        notes = {"tree": tree, "full_sweep": build.settings.full}
        self.recorder.notes = {name: note for name, note in notes.items() if note}
        if resumed := self.recorder.begin(samples.run_id(build), self._system, self._quick, append):
            done = counted(len(resumed), "case")
            self._log.info(f"Going on from an interrupted run, which measured {done}")
        for record in resumed:
            samples.resume(build, cases[record.key], record)

    def measure(self, rule: FixedRounds) -> None:
        self._rule = rule
        cases = [case for case in self.selected if not case.benchmark.parts]
        self._runner.measure([self._build], cases, rule)

    def record(self, case: Case) -> Record | None:
        if parts := case.benchmark.parts:
            own = {each.key: self.record(each) for each in self.selected if each.key in parts}
            return sum_of(case.benchmark, own)
        record = self._runner.samples.record(self._build, case)
        return record and replace(record, quick=self._quick)

    def records(self) -> dict[Case, Record]:
        return {case: record for case in self.selected if (record := self.record(case))}

    def finish(self) -> None:
        if self.recorder is None:
            return
        for case, record in self.records().items():
            if case.benchmark.parts:
                self.recorder.add(record)
            if record.status == "ok" and record.processes < case.benchmark.rounds:
                self.recorder.amend(record, is_done=True)
        if all(each.case in self.selected for each in all_series(self._suite.values())):
            self.recorder.notes["whole_suite"] = True
        self.recorder.finish()

    def show(self) -> int:
        """Prints the results, and returns how many cases failed."""
        log, records = self._log, self.records()
        tried = (case for case, record in records.items() if record.status != "skipped")
        for benchmark, group in itertools.groupby(tried, lambda case: case.benchmark):
            cases = list(group)
            columns = dict.fromkeys(s.benchmark for case in cases for s in self.selected[case])
            table = report.benchmark_table(columns, [records[case] for case in cases])
            log.info(f"{benchmark.name}\n{table}")
        for line in report.skip_summary(list(records.values())):
            log.info(line)
        for line in report.warnings(list(records.values())):
            log.warning(line)
        failed = {case: record for case, record in records.items() if record.status == "failed"}
        for case, record in failed.items():
            log.error(f"Failed: {case.name}: {record.reason}")
        return len(failed)

    @contextlib.contextmanager
    def round(self) -> Iterator[None]:
        started, self._measured = time.time(), 0
        try:
            yield
        finally:
            if self.recorder is not None:
                self.recorder.end_round()
        for _ in {each.benchmark for series in self.selected.values() for each in series}:
            self._log.step()
        work = f"{counted(self._measured, 'measurement')} in {time.time() - started:.1f} s"
        self._log.info(f"Round {self._rule.number}/{self.rounds}: {work}")

    def measured(self, build: Build, case: Case, result: Result) -> None:
        record, samples, name = self.record(case), self._runner.samples, case.benchmark.name
        assert record is not None
        if record.status == "failed":
            require_sound_machine(f"{record.reason}\n{result.output}")
        self.seconds[name] += result.seconds
        self._measured += record.status == "ok"
        # A failure is stored only once it is believed, or an interrupt would make it final.
        if self.recorder and not (record.status == "failed" and samples.can_run(build, case)):
            self.recorder.facts[name]["duration"] = float(f"{self.seconds[name]:.4e}")
            self.recorder.add(record)
        if record.status != "failed":
            self._show_success(case, record, result.output)
        elif samples.tally(build, case).failures_in_a_row == 1 and not build.tree.failure:
            self._show_failure(case, record, result.output)
        self._log.dot()

    def signed(self, build: Build, case: Case) -> None:
        if self.recorder and (record := self.record(case)):
            self.recorder.amend(record)

    def _show_success(self, case: Case, record: Record, output: str) -> None:
        if record.processes == 1 and (impossible := beyond_the_limit([record])):
            # At once, since the value is saved even if the run never gets to its summary.
            self._log.warning(impossible[0])
        if self._shows_output and output:
            self._log.info(f"{case.name} printed:\n{output}")

    def _show_failure(self, case: Case, record: Record, output: str) -> None:
        lines = output.splitlines()
        if not self._shows_output:
            theirs = [line for line in lines if not _OWN_FRAME.search(line)]
            lines = theirs[-_OUTPUT_LINES_ON_FAILURE:]
        self._log.error("\n".join([f"{case.name} failed: {record.reason}", *lines]))


def _by_case(series: Sequence[Series]) -> dict[Case, list[Series]]:
    """The cases are in the order of their benchmarks' names, and then of their parameters."""
    wanted = grouped(sorted(series, key=lambda each: each.benchmark.name), lambda each: each.case)
    sources = sorted({case.benchmark for case in wanted}, key=lambda each: each.name)
    return {each.case: wanted[each.case] for each in all_series(sources) if each.case in wanted}
