"""Traces cases to take their signatures. Several processes do so side by side."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernelwatch.host.host import Host, answers, answers_together
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case, by_world_size
from kernelwatch.model.grouping import grouped
from kernelwatch.model.inspection import UNTIMED_LAUNCHES, Inspection, signed
from kernelwatch.model.sample import NoAnswer
from kernelwatch.model.tasks import Detail, Result, Trace
from kernelwatch.runner.observer import Observer
from kernelwatch.runner.samples import Samples
from kernelwatch.runner.shares import shares_of
from kernelwatch.worker.system import usable_cores

# Each process needs its own GPU memory.
_CASES_PER_PROCESS, _MOST_PROCESSES = 72, 8
_TIMES = frozenset[Detail]({"times"})

_Wanted = frozenset[Detail]
_Found = dict[Case, Inspection]


@dataclass
class Signer:
    _host: Host
    _samples: Samples
    _observer: Observer
    _time_again: Callable[[Mapping[Build, Sequence[Case]]], None]
    _tried: set[tuple[Build, Case]] = field(default_factory=set)
    expected: set[Case] = field(default_factory=set)  # to be signed after their first process
    _kept: dict[tuple[Build, Case], Inspection] = field(default_factory=dict)

    def tasks_ahead(self, build: Build, cases: Iterable[Case]) -> list[tuple[Case, Trace]]:
        """A process takes seconds to start, so where there is room it traces beside the timers."""
        due = (c for c in cases if c in self.expected and not self._samples.record(build, c))
        return self._tasks(build, (c for c in due if self._can_trace(build, c)), _Wanted())

    def keep(self, build: Build, case: Case, result: Result) -> None:
        self._kept[build, case] = _inspection(result)

    def signable(self, samples: Samples) -> list[Case]:
        def can_sign(build: Build, case: Case) -> bool:
            return samples.tally(build, case).is_ok and self._can_trace(build, case)

        return [c for c in samples.cases if all(can_sign(b, c) for b in samples.builds_of(c))]

    def sign_new(self, samples: Samples) -> None:
        def is_new(build: Build, case: Case) -> bool:
            record = samples.record(build, case)
            return bool(record and not record.signature) and (build, case) not in self._tried

        new = [c for c in samples.cases if any(is_new(b, c) for b in samples.builds_of(c))]
        self.sign(replace(samples, cases=new), with_times=True)

    def sign(self, samples: Samples, with_times: bool = False) -> None:
        """Signs the cases that run on a GPU on all of their builds."""
        cases, work = self.signable(samples), defaultdict[Build, list[Case]](list)
        for case in cases:
            for build in samples.builds_of(case):
                work[build].append(case)
                self._tried.add((build, case))
        wanted = _TIMES if with_times else _Wanted()
        found = self._side_by_side(work, wanted)
        # Sharing the GPU may have been refused, or have cost them memory.
        for build, own in work.items():
            unsigned = (
                c for c in own if self._why_unsigned(build, c) not in (None, UNTIMED_LAUNCHES)
            )
            found[build] |= self._alone(build, unsigned, wanted)
        self._time_what_was_missed(found)
        self._time_again(
            {
                b: [c for c in own if _needs_the_others_timer(b, c, samples)]
                for b, own in work.items()
            }
        )
        for build, own in work.items():
            for case in own:
                self._observer.signed(build, case)

    def inspect(
        self, build: Build, cases: Sequence[Case], wanted: _Wanted
    ) -> dict[Case, Inspection]:
        """Traces cases with the GPU to themselves. One whose timer missed work is timed again."""
        found = self._alone(build, cases, wanted)
        self._time_what_was_missed({build: found})
        return found

    def _alone(self, build: Build, cases: Iterable[Case], wanted: _Wanted) -> _Found:
        traceable = (case for case in by_world_size(cases) if self._can_trace(build, case))
        tasks = self._tasks(build, traceable, wanted)
        found = {case: _inspection(result) for case, result in answers(self._host, build, tasks)}
        for case, inspection in found.items():
            self._apply(build, case, inspection)
        return found

    def _time_what_was_missed(self, found: dict[Build, _Found]) -> None:
        missed = {
            build: [case for case in own if self._why_unsigned(build, case) == UNTIMED_LAUNCHES]
            for build, own in found.items()
        }
        self._time_again(missed)
        for build, cases in missed.items():
            for case in cases:
                self._apply(build, case, found[build][case])

    def _side_by_side(self, work: dict[Build, list[Case]], wanted: _Wanted) -> dict[Build, _Found]:
        found = {build: self._traced_ahead(build, cases, wanted) for build, cases in work.items()}
        most = max(min(usable_cores(), _MOST_PROCESSES) // max(len(work), 1), 1)
        shares = [
            (build, sorted(share, key=lambda case: case.benchmark.is_timed))
            for build, cases in work.items()
            for share in _shares([case for case in cases if case not in found[build]], most)
        ]
        ahead = [_warm_ups(share) if wanted and len(shares) > 1 else [] for _, share in shares]
        jobs = [
            (build, self._tasks(build, first, _Wanted()) + self._tasks(build, share, wanted))
            for (build, share), first in zip(shares, ahead, strict=True)
        ]
        with contextlib.closing(answers_together(self._host, jobs)) as results:
            for index, case, result in results:
                if ahead[index]:
                    ahead[index].pop()
                    continue
                build = jobs[index][0]
                found[build][case] = _inspection(result)
                self._apply(build, case, found[build][case])
        return found

    def _traced_ahead(self, build: Build, cases: Sequence[Case], wanted: _Wanted) -> _Found:
        """Such a trace stands unless the timer has found something that it had to know."""
        found = {}
        for case in cases:
            task, kept = self._task(build, case, wanted), self._kept.pop((build, case), None)
            if kept and not (task.wanted or task.restored or task.timed_by == "events"):
                found[case] = kept
                self._apply(build, case, kept)
        return found

    def _tasks(
        self, build: Build, cases: Iterable[Case], wanted: _Wanted
    ) -> list[tuple[Case, Trace]]:
        return [(case, self._task(build, case, wanted)) for case in cases]

    def _task(self, build: Build, case: Case, wanted: _Wanted) -> Trace:
        record = self._samples.record(build, case)
        timer, restored = (record.method, record.restored or ()) if record else (None, ())
        return Trace(build.suite.own_case(case), wanted, timer, restored)

    def _apply(self, build: Build, case: Case, inspection: Inspection) -> None:
        if (tally := self._samples.tally(build, case)).passed and tally.is_ok:
            tally.passed = signed(tally.passed, inspection)

    def _can_trace(self, build: Build, case: Case) -> bool:
        """A case that reports the size of an object or of its process has nothing to trace."""
        benchmark = build.suite.own_case(case).benchmark
        is_called = benchmark.is_timed or benchmark.type == "track"
        return is_called and self._host.system(build.environment).gpu_uuid is not None

    def _why_unsigned(self, build: Build, case: Case) -> str | None:
        record = self._samples.record(build, case)
        return record.no_signature if record else None


def _inspection(result: Result) -> Inspection:
    if isinstance(found := result.answer, NoAnswer):
        return Inspection(unknown=f"it could not be traced ({found.reason})")
    assert isinstance(found, Inspection)
    return found


def _needs_the_others_timer(build: Build, case: Case, samples: Samples) -> bool:
    """Timers differ by microseconds, so if one build needs `cupti`, the others get it too."""
    own, timers = samples.record(build, case), [r.method for r in samples.records(case) if r]
    return own is not None and own.method in ("graph", "events") and "cupti" in timers


def _shares(cases: Sequence[Case], most: int) -> Iterator[list[Case]]:
    for group in grouped(by_world_size(cases), lambda case: case.world_size).values():
        yield from shares_of(group, most, _CASES_PER_PROCESS)


def _warm_ups(share: Sequence[Case]) -> list[Case]:
    """Picks a case of each provider, to trace without times before any process takes a turn.

    All processes then import and compile at once, where later each would hold up the others.
    """
    # A script, or a case with a process of its own, would start afresh.
    kept = (c for c in share if not (c.benchmark.script or c.benchmark.own_process))
    alike = grouped((c for c in kept if c.benchmark.is_timed), lambda c: (c.benchmark, c.provider))
    return [cases[0] for cases in alike.values()]
