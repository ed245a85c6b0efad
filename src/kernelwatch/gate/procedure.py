"""From two subjects to an outcome. Every case that ran at BASE is compared, or let go by name."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernelwatch.compare.pair import Comparison
from kernelwatch.errors import UsageError
from kernelwatch.gate.classify_status import with_circumstances
from kernelwatch.gate.identity import are_identical
from kernelwatch.gate.notes import how_to_declare, suite_notes
from kernelwatch.gate.outcome import Outcome
from kernelwatch.gate.requirements import environment_differences, untried_requirements
from kernelwatch.gate.rounds import Rounds
from kernelwatch.gate.rules import Rules
from kernelwatch.gate.setups import Setups
from kernelwatch.gate.sides import Sides
from kernelwatch.gate.suites import Suites, open_suites
from kernelwatch.host.scheduler import Scheduler
from kernelwatch.model.case import Series, cases_of
from kernelwatch.model.messages import Failure
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.model.subject import Subject
from kernelwatch.model.units import counted, listed
from kernelwatch.report.doubts import doubtful_times
from kernelwatch.report.findings import assumed_directions, missing_signatures
from kernelwatch.report.progress import Progress

# BASE gets this many times `gate_rounds` to show a failure that comes and goes at HEAD.
_FLAKY_ROUNDS = 3
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


@dataclass(frozen=True)
class Request:
    base: Subject
    head: Subject
    setups: Setups
    bench: CasePatterns
    accepted: Sequence[CasePatterns] = ()
    interpreters: Sequence[str | None] = (None, None)  # as the user chose them for each side
    always: bool = False  # measure even two identical sides
    only: frozenset[CaseKey] = frozenset()  # these very series, in place of `bench`


def gate(scheduler: Scheduler, request: Request, progress: Progress) -> Outcome:
    setups, base, head = request.setups, request.base, request.head
    is_one_environment = not any(request.interpreters) or (
        base.environment.python == head.environment.python
    )
    if is_one_environment and not request.always and are_identical(scheduler, setups, base, head):
        scheduler.only_look()
        with open_suites(scheduler, setups, base, head) as suites:
            return _Gate(scheduler, request, suites, progress).without_measuring()
    with on_the_gpu(scheduler, request, progress) as suites:
        return _Gate(scheduler, request, suites, progress).run()


@contextlib.contextmanager
def on_the_gpu(scheduler: Scheduler, request: Request, progress: Progress) -> Iterator[Suites]:
    """Holds the GPU, which both sides must see and nobody else may use."""
    before, after = (scheduler.system(each.environment) for each in (request.base, request.head))
    if before.gpu_uuid != after.gpu_uuid:
        seen = f"{before.gpu or 'none'} before, {after.gpu or 'none'} after"
        raise UsageError(f"the two interpreters do not see the same GPU: {seen}")
    with scheduler.turn(request.head.environment):
        scheduler.require_idle_gpu(request.head.environment)
        progress.say(f"Measuring on {after.gpu or after.cpu}")
        with open_suites(scheduler, request.setups, request.base, request.head) as suites:
            yield suites


class _Gate:
    def __init__(
        self, scheduler: Scheduler, request: Request, suites: Suites, progress: Progress
    ) -> None:
        self._scheduler, self._request, self._suites = scheduler, request, suites
        self._progress = progress
        self._most_rounds = request.setups.checkout.settings.gate_rounds
        self._rules = Rules(request.setups, suites)
        self._sides = Sides(scheduler, suites, self._most_rounds, progress)
        series = self._selected()
        self._cases = [case for case in cases_of(series) if not case.is_peer]
        sides = self._sides.base, self._sides.head
        self._rounds = Rounds(
            *sides, series, self._rules.compare, self._most_rounds, progress, self._sides.rehearsed
        )

    def run(self) -> Outcome:
        self._require_libraries()
        self._sides.assign(self._cases)
        try:
            self._rounds.first()
            self._require_libraries()
            self._sides.try_heads_own_suite(self._cases)
            self._sides.sign(self._cases)
            comparisons, interrupted = self._with_launch_times(self._rounds.finish()), False
            self._look_for_flakiness_at_base()
        except KeyboardInterrupt:
            comparisons, interrupted = self._rounds.so_far(), True
        comparisons = [
            self._accepted(with_circumstances(each, self._sides)) for each in comparisons
        ]
        records = [p.record for c in comparisons for p in (c.before, c.after) if p.record]
        system = self._scheduler.system(self._request.head.environment)
        loaded = {name for record in records for name in record.system.libraries}
        broken = self._suites.head.failure
        return Outcome(
            str(self._request.base.commit),
            self._request.head.commit,
            comparisons,
            replace(system, libraries={k: v for k, v in system.libraries.items() if k in loaded}),
            self._rounds.count,
            notes=list(self._notes(comparisons, records)),
            unmeasured=len(self._cases)
            - len({c.series.case for c in comparisons} & set(self._cases)),
            interrupted=interrupted,
            broken_suite=broken.summary if broken and not self._suites.base.failure else None,
            doubt=self._doubt(comparisons),
        )

    def without_measuring(self) -> Outcome:
        request = self._request
        system = replace(self._scheduler.system(request.head.environment), libraries={})
        return Outcome(
            str(request.base.commit),
            request.head.commit,
            system=system,
            notes=list(self._notes([], [])),
            is_identical=True,
        )

    def _with_launch_times(self, comparisons: list[Comparison]) -> list[Comparison]:
        """Where they can show which of a case's launches made it slower or faster."""
        moved = [
            c for c in comparisons if c.status in ("slower", "faster") and c.series.can_regress
        ]
        cases = cases_of(
            each.series
            for each in moved
            if each.series.metric == "value" and each.series.case.benchmark.is_timed
            if any(p.record and len(p.record.launches or ()) > 1 for p in (each.before, each.after))
        )
        self._sides.sign(cases, with_times=True)
        old, new = self._sides.base.records, self._sides.head.records
        return [
            replace(c, before=c.series.point(old[key]), after=c.series.point(new[key]))
            if c.series.case in cases and (key := c.series.case.key)
            else c
            for c in comparisons
        ]

    def _selected(self) -> list[Series]:
        """The series of the chosen cases, and of the peers that could be their controls."""
        bench, checkout = self._request.bench, self._suites.checkout
        series = [self._rules.strict(each) for each in self._suites.series]
        if only := self._request.only:
            series = [each for each in series if each.key in only or each.case.is_peer]
        own = (each for each in series if not each.case.is_peer)
        chosen = {each.case for each in own if only or not bench or bench.matches(each)}
        if not chosen:
            what = "no benchmark of ours matches --bench" if bench else "the suite has no benchmark"
            raise UsageError(f"nothing was measured: {what}")
        return [
            each
            for each in series
            if not each.benchmark.restates_time
            if each.case in chosen
            or (each.case.is_peer and each.case.benchmark.is_timed and each in checkout.series)
        ]

    def _require_libraries(self) -> None:
        """A library that a chosen interpreter lacks is no fault of the commit."""
        sides = zip(self._request.interpreters, (self._sides.base, self._sides.head), strict=True)
        for python, side in sides:
            failure = side.own.suite.failure
            reasons = [failure.summary if failure else ""]
            reasons += [str(r.reason) for c in self._cases if (r := side.records.get(c.key))]
            for found in filter(None, map(_MISSING_MODULE.search, reasons)):
                if python and found[1].partition(".")[0] not in self._request.setups.packages:
                    raise UsageError(f"{python} lacks {found[1]}, which the benchmarks import")

    def _look_for_flakiness_at_base(self) -> None:
        base = self._sides.base
        for _ in range(_FLAKY_ROUNDS * self._most_rounds):
            cases = [c for c in self._cases if self._sides.is_newly_flaky(c)]
            if not (cases := [c for c in cases if base.records[c.key].status == "ok"]):
                return
            self._progress.expect(len(cases), f"Trying {counted(len(cases), 'flaky case')} at BASE")
            base.measure(cases)

    def _accepted(self, comparison: Comparison) -> Comparison:
        """An intended slowdown or removal. A failure cannot be accepted."""
        is_acceptable = comparison.status in ("slower", "missing") or comparison.blocks
        return replace(comparison, accepted=is_acceptable and self._is_named(comparison.series))

    def _is_named(self, series: Series) -> bool:
        return any(patterns.matches(series) for patterns in self._request.accepted)

    def _doubt(self, comparisons: Sequence[Comparison]) -> str | None:
        """Why even no regression would earn no pass."""
        base, request = self._request.base, self._request
        unnamed = [
            c for c in comparisons if not (c.series.case.is_peer or self._is_named(c.series))
        ]
        if unnamed and isinstance(failure := base.environment.install(base.commit), Failure):
            return f"nothing was compared, since at BASE {failure.summary}"
        if any(request.interpreters) and not any(
            c.verdict for c in comparisons if c.series.can_regress
        ):
            reasons = (r.reason for c in comparisons if (r := c.before.record) and r.reason)
            return f"no case ran in both environments ({listed(dict.fromkeys(reasons))})"
        return None

    def _notes(self, comparisons: Sequence[Comparison], records: list[Record]) -> Iterator[str]:
        request, suites = self._request, self._suites
        yield from self._rules.edits()
        yield from suite_notes(comparisons, suites)
        yield from how_to_declare(comparisons, suites)
        yield from assumed_directions(comparisons)
        yield from doubtful_times(records)
        yield from missing_signatures(records)
        for patterns in (*request.accepted, request.setups.checkout.settings.quarantined):
            yield from (
                f"{patterns.place} {text} matches no case."
                for text in patterns.unmatched(suites.series)
            )
        old, new = request.base.environment, request.head.environment
        if any(request.interpreters) and old.python != new.python:
            system_of = self._scheduler.system
            yield from environment_differences(system_of(old), system_of(new), records)
        else:
            yield from untried_requirements(request.setups)
