"""Runs rounds of fresh processes until a rule says stop. It owns their order and the retries."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kernelwatch.host.host import Host, answers
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case, by_world_size
from kernelwatch.model.grouping import grouped
from kernelwatch.model.outputs import Outputs
from kernelwatch.model.sample import Failure, NoAnswer, Sample
from kernelwatch.model.tasks import Result, Time
from kernelwatch.runner.observer import Observer
from kernelwatch.runner.rules import FixedRounds, StoppingRule
from kernelwatch.runner.samples import Samples
from kernelwatch.runner.sharing import Sharing
from kernelwatch.runner.signing import Signer

_LONG_LOOK_SECONDS = 1.0

_IsDue = Callable[[Build, Case], bool]
_Results = Generator[tuple[Case, Result], None, None]


class Runner:
    """Its samples grow from call to call, and outlast an interrupt."""

    def __init__(
        self,
        host: Host,
        observer: Observer | None = None,
        for_storage: bool = False,
        wants_pace: bool = False,
    ) -> None:
        """Results for storage get three things that a comparison can do without.

        Every process measures the GPU's limits, each case is signed with its launches' times after
        its first round, and one wrong output is final, so that a wrong kernel gets no time.
        """
        self.samples = Samples()
        self._host, self._for_storage, self._wants_pace = host, for_storage, wants_pace
        self._observer = observer or Observer()
        self.signer = Signer(host, self.samples, self._observer, self.time_again)
        self._is_reversed = False
        self._sharing = Sharing(host, self._task, self.signer)

    def measure(
        self,
        builds: Sequence[Build],
        cases: Sequence[Case],
        rule: StoppingRule,
        builds_of: Callable[[Case], Sequence[Build]] | None = None,
    ) -> Samples:
        """Each case runs on all of the builds, or on those that `builds_of` gives it."""
        samples = replace(self.samples, cases=cases, builds_of=builds_of or (lambda _: builds))
        if self._for_storage:
            # An interrupted run may have left records unsigned.
            self.signer.sign_new(samples)
        while due := rule.pending(samples):
            with self._observer.round():
                self._round(builds, due, rule, samples)
                if self._for_storage:
                    self.signer.sign_new(samples)
        return samples

    def _round(
        self, builds: Sequence[Build], cases: list[Case], rule: StoppingRule, samples: Samples
    ) -> None:
        def is_due(build: Build, case: Case) -> bool:
            can_run = build in samples.builds_of(case) and samples.can_run(build, case)
            return can_run and rule.still_wants(case, samples)

        builds = [build for build in builds if any(is_due(build, case) for case in cases)]
        if len(builds) > 1:
            # Base, head, head, base, ...: a steady drift then weighs on both alike.
            builds = builds[::-1] if self._is_reversed else builds
            self._is_reversed = not self._is_reversed
        due = {b: [c for c in cases if self._can_share(b, c) and is_due(b, c)] for b in builds}
        with contextlib.closing(self._sharing.results(due, rule.rounds_ahead())) as shared:
            done = {(b, case) for b, case, result in shared if not self._add(b, case, result)}

        def is_left(build: Build, case: Case) -> bool:
            return (build, case) not in done and is_due(build, case)

        groups = [cases]
        if len(builds) > 1:
            groups = [list(group) for _, group in itertools.groupby(cases, _own_world_size)]
        for group in groups:
            with self._started(builds, group, is_left) as started:
                for build, results in zip(builds, started, strict=True):
                    for case in self._collect(build, results):
                        # Alone in a fresh process, since an earlier case may have been the cause.
                        while self._collect(build, self._results(build, [case], is_due)):
                            pass

    def _can_share(self, build: Build, case: Case) -> bool:
        """Controls are picked one by one, as they turn out to run."""
        is_control = case.is_peer and not self._for_storage
        has_cache = build.suite.own_case(case).benchmark.setup_cache_key
        return not ((case.world_size or 1) > 1 or is_control or has_cache)

    @contextlib.contextmanager
    def _started(
        self, builds: list[Build], cases: list[Case], is_due: _IsDue
    ) -> Iterator[list[_Results]]:
        """Starts two builds' ranks at once, and has them call and check the case that comes first.

        That is most of a short round. Each group then waits, idle, for its turn.
        """
        first = cases[0]
        can_rehearse = (
            len(builds) == 2
            and _own_world_size(first)
            and not first.benchmark.own_process
            and all(is_due(build, first) for build in builds)
            and self._host.system(builds[0].environment).gpu_uuid
        )
        with contextlib.ExitStack() as stack:
            if can_rehearse:
                started = [self._results(build, cases, is_due, rehearses=True) for build in builds]
                for each in started:
                    stack.callback(each.close)
                with ThreadPoolExecutor() as pool:
                    rehearsed = [result.answer for _, result in pool.map(next, started)]
                if not any(isinstance(answer, Failure) for answer in rehearsed):
                    yield started
                    return
        # The round will find a rehearsal's fault again, unless sharing the GPU caused it.
        yield [self._results(build, cases, is_due) for build in builds]

    def _results(
        self, build: Build, cases: list[Case], is_due: _IsDue, rehearses: bool = False
    ) -> _Results:
        tasks = ((case, self._task(build, case)) for case in cases if is_due(build, case))
        rehearsal = cases[0], Time(build.suite.own_case(cases[0]), is_rehearsal=True)
        return answers(self._host, build, itertools.chain([rehearsal] if rehearses else [], tasks))

    def _task(self, build: Build, case: Case) -> Time:
        own, calibration = build.suite.own_case(case), self.samples.calibration(build, case)
        if self._for_storage or calibration.bound is None:
            calibration = replace(calibration, bound=own.benchmark.bound)
        tally = self.samples.tally(build, case)
        restored = (tally.passed and tally.passed.restored) or ()
        task = Time(
            own,
            calibration,
            restored=restored,
            wants_outputs=tally.outputs is None,
            wants_pace=self._wants_pace,
        )
        # Only a case that may have changed gets a second process at the gate.
        return (
            replace(task, seconds_of_repeats=_LONG_LOOK_SECONDS) if tally.processes == 1 else task
        )

    def _collect(self, build: Build, results: _Results) -> list[Case]:
        """Returns the cases that failed."""
        with contextlib.closing(results):
            return [case for case, result in results if self._add(build, case, result)]

    def _add(self, build: Build, case: Case, result: Result) -> bool:
        """Says whether the case failed."""
        self.samples.add(build, case, result, self._host.system(build.environment))
        if has_failed := isinstance(result.answer, Failure):
            tally = self.samples.tally(build, case)
            tally.is_final = self._for_storage and tally.failures[-1].is_wrong
        self._observer.measured(build, case, result)
        return has_failed

    def outputs_of(
        self, build: Build, cases: Sequence[Case], handovers: Mapping[Case, str]
    ) -> dict[Case, Outputs]:
        """Runs the cases once more for their outputs alone, and keeps no time."""
        tasks = (
            (
                case,
                replace(self._task(build, case), wants_outputs=True, handover=handovers.get(case)),
            )
            for case in by_world_size(cases)
        )
        found = {}
        for case, result in answers(self._host, build, tasks):
            why = result.answer.summary if isinstance(result.answer, NoAnswer) else ""
            outputs = result.answer.outputs if isinstance(result.answer, Sample) else None
            found[case] = outputs or Outputs(unknown=f"a second run failed ({why})")
        return found

    def time_again(self, work: Mapping[Build, Sequence[Case]]) -> None:
        """Replaces the cases' values with as many from the `cupti` timer, which they then keep."""
        tallies = {(b, c): self.samples.tally(b, c) for b, cases in work.items() for c in cases}
        old = {key: tally.passed for key, tally in tallies.items() if tally.passed}
        for tally in tallies.values():
            tally.passed, tally.needs_cupti = None, True
        for done in range(max((record.processes for record in old.values()), default=0)):
            keys = (key for key, record in old.items() if record.processes > done)
            due = {c: [b for b, _ in own] for c, own in grouped(keys, lambda key: key[1]).items()}
            samples = replace(self.samples, builds_of=due.__getitem__)
            self._round(list(work), by_world_size(due), FixedRounds(), samples)
        for key, record in old.items():
            if passed := tallies[key].passed:
                tallies[key].passed = replace(
                    passed,
                    launches=record.launches if record.signature else None,
                    signature=record.signature,
                )


def _own_world_size(case: Case) -> int | None:
    """Peers come last in a round, and are not worth a rehearsal."""
    return None if case.is_peer else case.world_size
