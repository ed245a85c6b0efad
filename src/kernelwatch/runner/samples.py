"""All that a runner's processes have found, for each build and case."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelwatch.model.build import Build
from kernelwatch.model.case import Case
from kernelwatch.model.digests import digest_of
from kernelwatch.model.limits import TRIES
from kernelwatch.model.outputs import Outputs
from kernelwatch.model.record import DEVICE_TIMERS, TIMER_REVISION, Record, System
from kernelwatch.model.sample import Calibration, NoAnswer, Sample, Skip
from kernelwatch.model.tasks import Result


def _new_run_id() -> str:
    return uuid.uuid4().hex[:16]


@dataclass
class Tally:
    passed: Record | None = None  # those that gave a sample, joined
    last: Record | None = None  # the latest, if it failed or was skipped
    failures: list[Record] = field(default_factory=list)
    failures_in_a_row: int = 0
    is_final: bool = False  # so it gets no further process
    needs_cupti: bool = False
    outputs: Outputs | None = None  # of its first process that passed

    @property
    def record(self) -> Record | None:
        """This is what storing the case would store."""
        if self.passed and self.last:
            return self.passed.joined(self.last)
        return self.last or self.passed

    @property
    def processes(self) -> int:
        return self.passed.processes if self.passed else 0

    @property
    def is_ok(self) -> bool:
        return self.passed is not None and self.last is None

    @property
    def is_skipped(self) -> bool:
        return self.last is not None and self.last.status == "skipped"

    @property
    def is_flaky(self) -> bool:
        return self.is_ok and bool(self.failures)

    def add(self, process: Record) -> None:
        if process.status == "failed":
            self.last = process
            self.failures.append(process)
            self.failures_in_a_row += 1
        elif process.status == "skipped":
            self.last, self.is_final = process, True
        else:
            self.passed = self.passed.joined(process) if self.passed else process
            if self.failures_in_a_row:
                kinds = (each.failure_kind for each in self.failures[-self.failures_in_a_row :])
                self.passed = replace(self.passed, retried=(*(self.passed.retried or ()), *kinds))
            self.last, self.failures_in_a_row = None, 0


@dataclass(frozen=True)
class Samples:
    """A selection of cases, and of the builds that run each. All selections share their tallies."""

    cases: Sequence[Case] = ()
    builds_of: Callable[[Case], Sequence[Build]] = lambda _: ()
    _tallies: dict[Case, dict[Build, Tally]] = field(default_factory=lambda: defaultdict(dict))
    _run_ids: dict[Build, str] = field(default_factory=lambda: defaultdict(_new_run_id))
    _graph_calls: dict[Case, int | None] = field(default_factory=dict)

    def tally(self, build: Build, case: Case) -> Tally:
        return self._tallies[case].setdefault(build, Tally())

    def tallies(self, case: Case) -> Iterable[Tally]:
        return self._tallies[case].values()

    def record(self, build: Build, case: Case) -> Record | None:
        return self.tally(build, case).record

    def records(self, case: Case) -> list[Record | None]:
        return [self.record(build, case) for build in self.builds_of(case)]

    def run_id(self, build: Build) -> str:
        return self._run_ids[build]

    def can_run(self, build: Build, case: Case) -> bool:
        """A case that is known to come and go can fail many times in a row by chance."""
        tally = self.tally(build, case)
        comes_and_goes = any(each.passed and each.failures for each in self.tallies(case))
        tries = max(build.settings.gate_rounds, TRIES) if comes_and_goes else TRIES
        return not tally.is_final and tally.failures_in_a_row < tries

    def calibration(self, build: Build, case: Case) -> Calibration:
        """All builds share the calls of a graph, since another number would shift the times."""
        if record := (tally := self.tally(build, case)).passed:
            return Calibration(record.method, record.calls, record.bound)
        if tally.needs_cupti:
            return Calibration("cupti")
        return Calibration(calls=self._graph_calls.get(case))

    def calibrate_like(self, case: Case, record: Record) -> None:
        if record.method == "graph":
            self._graph_calls.setdefault(case, record.calls)

    def add(self, build: Build, case: Case, result: Result, system: System) -> None:
        own = build.suite.own_case(case)
        record = Record(
            *own.key,
            own.benchmark.version or "",
            run=self.run_id(build),
            started_at=result.started_at,
            ranks=result.ranks,
            system=replace(system, libraries=result.libraries),
            **_facts(result),
        )
        tally = self.tally(build, case)
        if isinstance(result.answer, Sample):
            tally.outputs = tally.outputs or result.answer.outputs
        if record.status == "ok" and tally.outputs and not tally.passed:
            record = replace(record, digest=digest_of(tally.outputs))
        tally.add(record)
        self.calibrate_like(case, record)

    def skip(self, build: Build, case: Case, reason: str) -> None:
        """Settles a case that the build is known to lack, without a process."""
        self.add(build, case, Result(Skip(reason)), System())

    def resume(self, build: Build, case: Case, record: Record) -> None:
        """Goes on from a record of an interrupted run, and takes that run's id."""
        self._run_ids[build] = record.run
        self.tally(build, case).add(record)


def _facts(result: Result) -> dict[str, Any]:
    if isinstance(answer := result.answer, NoAnswer):
        status = "skipped" if isinstance(answer, Skip) else "failed"
        return {"status": status, "reason": answer.reason}
    assert isinstance(answer, Sample)
    timer = answer.calibration.timer
    return {
        "values": {metric: [value] for metric, value in answer.values.items()},
        "method": timer,
        "timer_revision": TIMER_REVISION if timer == "graph" else answer.timer_revision,
        "calls": answer.calibration.calls,
        "bound": answer.calibration.bound,
        "load": "burst" if timer in DEVICE_TIMERS else None,
        "cache": answer.cache,
        "launches": answer.launches,
        "choices": answer.choices,
        "restored": answer.restored,
        "gpu_states": (answer.gpu_state,) if answer.gpu_state else (),
        **answer.work,
    }
