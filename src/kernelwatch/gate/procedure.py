"""From two builds to an outcome. Every case that ran at BASE is compared, or let go by name."""

import contextlib
import importlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from kernelwatch.compare.pair import Comparison
from kernelwatch.errors import UsageError
from kernelwatch.gate.classify_status import classify_status
from kernelwatch.gate.edited import edited_series, with_hidden
from kernelwatch.gate.gains import gains, speeds
from kernelwatch.gate.notes import how_to_declare, suite_notes
from kernelwatch.gate.outcome import Outcome
from kernelwatch.gate.outputs import Oracle
from kernelwatch.gate.pairing import BASE, Pairing
from kernelwatch.gate.requirements import (
    doubt_of_environment,
    environment_differences,
    untried_requirements,
)
from kernelwatch.gate.rules import Rules
from kernelwatch.gate.workloads import workloads
from kernelwatch.host.host import Host
from kernelwatch.model.case import Case, Series, by_world_size, cases_of
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.model.scripts import DOES_NOT_FAIL
from kernelwatch.model.units import counted, listed
from kernelwatch.project.pair import Pair
from kernelwatch.project.project import Project
from kernelwatch.report.doubts import beyond_the_limit
from kernelwatch.report.findings import assumed_directions, missing_signatures
from kernelwatch.report.progress import Progress
from kernelwatch.runner.rules import StoppingRule
from kernelwatch.runner.samples import Samples
from kernelwatch.runner.sequential import Sequential

# BASE gets this many times `gate_rounds` to show a failure that comes and goes at HEAD.
_FLAKY_ROUNDS = 3
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


@dataclass(frozen=True)
class Options:
    bench: CasePatterns
    accepted: Sequence[CasePatterns] = ()
    always: bool = False  # measure even two identical sides
    only: frozenset[CaseKey] = frozenset()  # these very series, in place of `bench`
    has_quarantine: bool = True
    expects_gain: bool = False


def gate(project: Project, pair: Pair, options: Options, progress: Progress) -> Outcome:
    project.wanted = (*(name for name, _ in options.only), *options.bench.texts)
    with ThreadPoolExecutor() as pool:
        # The verdict would wait for it, and now the host only waits for a fork server.
        pool.submit(importlib.import_module, "scipy.special")
        project.host.system(pair.head.environment)
    if not options.always and pair.is_identical:
        return _Gate(project.host, pair.described(project), options, progress).without_measuring()
    with on_the_gpu(project, pair, progress) as described:
        outcome = _Gate(project.host, described, options, progress).run()
        if options.only or not (edited := edited_series(outcome, described)):
            return outcome
        progress.say("Measuring the edited benchmarks as BASE has them")
        checkout = replace(described.checkout, suite=described.base.suite)
        unedited = replace(described, checkout=checkout)
        again = replace(options, only=edited, expects_gain=False)
        return with_hidden(outcome, _Gate(project.host, unedited, again, progress).run())


@contextlib.contextmanager
def on_the_gpu(project: Project, pair: Pair, progress: Progress) -> Iterator[Pair]:
    """Holds the GPU, which both sides must see and nobody else may use, and imports the suites."""
    host = project.host
    before, after = (host.system(each.environment) for each in (pair.base, pair.head))
    if before.gpu_uuid != after.gpu_uuid:
        seen = f"{before.gpu or 'none'} before, {after.gpu or 'none'} after"
        raise UsageError(f"the two interpreters do not see the same GPU: {seen}")
    with host.turn(pair.head.environment):
        host.require_idle_gpu(pair.head.environment)
        progress.say(f"Measuring on {after.gpu or after.cpu}")
        yield pair.described(project)


class _UntilBaseFailsToo(StoppingRule):
    """Gives BASE the chance to show a failure that so far comes and goes at HEAD alone."""

    def __init__(self, pairing: Pairing, rounds: int, progress: Progress) -> None:
        self._pairing, self._rounds_left, self._progress = pairing, rounds, progress

    def pending(self, samples: Samples) -> list[Case]:
        flaky = filter(self._pairing.is_newly_flaky, by_world_size(samples.cases))
        cases = [case for case in flaky if self._pairing.tally(BASE, case).is_ok]
        if not (cases and self._rounds_left):
            return []
        self._rounds_left -= 1
        self._progress.expect(len(cases), f"Trying {counted(len(cases), 'flaky case')} at BASE")
        return cases


class _Gate:
    def __init__(self, host: Host, pair: Pair, options: Options, progress: Progress) -> None:
        self._host, self._pair, self._options, self._progress = host, pair, options, progress
        self._rules = Rules(pair, options.has_quarantine)
        self._pairing = Pairing(host, pair, progress)
        self._oracle = Oracle(self._pairing, progress)
        self._sums = [each for each in pair.checkout.suite.series if each.benchmark.parts]
        self._series = self._selected()
        self._cases = [case for case in cases_of(self._series) if not case.is_peer]

    def run(self) -> Outcome:
        pair, pairing, most_rounds = self._pair, self._pairing, self._pair.head.settings.gate_rounds
        # Identical sides are measured only to see the noise.
        same_program = pair.same_program and not pair.is_identical

        def announce(measurements: int, stage: str) -> None:
            if rule.rounds > 2:
                self._estimate(rule, rule.rounds - 1)
            self._progress.expect(measurements, stage)

        can_gain = self._options.expects_gain and not pair.is_identical
        compare, hoped_for = self._rules.compare, speeds(self._series) if can_gain else set()
        rule = Sequential(
            self._series, compare, most_rounds, announce, same_program, self._is_named, hoped_for
        )
        self._require_libraries()
        try:
            comparisons, interrupted = self._measure(rule), False
            flaky_rule = _UntilBaseFailsToo(pairing, _FLAKY_ROUNDS * most_rounds, self._progress)
            pairing.measure(self._cases, flaky_rule, BASE)
        except KeyboardInterrupt:
            comparisons, interrupted = rule.so_far(pairing.samples(self._cases)), True
        classified = (classify_status(each, pairing) for each in comparisons)
        comparisons = [self._accepted(self._oracle.applied(each)) for each in classified]
        sums = [] if interrupted or self._options.only else self._sums
        summed = list(workloads(sums, comparisons, pairing, self._rules, self._progress))
        records = [p.record for c in comparisons for p in (c.before, c.after) if p.record]
        system = self._host.system(pair.head.environment)
        loaded = {name for record in records for name in record.system.libraries}
        broken = pair.head.suite.failure
        return Outcome(
            str(pair.base.commit),
            pair.head.commit,
            comparisons,
            replace(system, libraries={k: v for k, v in system.libraries.items() if k in loaded}),
            rule.rounds,
            notes=list(self._notes(comparisons, records)),
            unmeasured=len(set(self._cases) - {each.series.case for each in comparisons}),
            interrupted=interrupted,
            broken_suite=broken.summary if broken and not pair.base.suite.failure else None,
            doubt=self._doubt(comparisons),
            uncompared=self._oracle.uncompared,
            workloads=summed,
            gains=gains(comparisons, hoped_for) if self._options.expects_gain else None,
        )

    def without_measuring(self) -> Outcome:
        base, head = self._pair.base, self._pair.head
        system = replace(self._host.system(head.environment), libraries={})
        notes = list(self._notes([], []))
        outcome = Outcome(str(base.commit), head.commit, system=system, notes=notes)
        return replace(outcome, is_identical=True, gains=[] if self._options.expects_gain else None)

    def _estimate(self, rule: Sequential, rounds: int) -> None:
        samples, applied = self._pairing.samples(self._cases), self._oracle.applied
        self._progress.estimate(rounds, lambda: list(map(applied, rule.so_far(samples))))

    def _measure(self, rule: Sequential) -> list[Comparison]:
        pairing, cases = self._pairing, self._cases
        self._progress.expect(2 * len(cases), f"Round 1: {counted(len(cases), 'case')}")
        pairing.runner.signer.expected.update(cases)
        pairing.first_round(cases)
        self._require_libraries()
        pairing.try_heads_own_suite(cases)
        self._oracle.judge(cases)
        self._estimate(rule, 1)
        judged = map(self._oracle.applied, rule.so_far(pairing.samples(cases)))
        rule.note_wrong(each for each in judged if each.differences)
        self._sign(cases, with_times=False)
        self._oracle.time_what_is_slow_outside_a_graph(cases)
        return self._with_launch_times(rule.verdicts(pairing.measure(cases, rule)))

    def _sign(self, cases: Sequence[Case], with_times: bool) -> None:
        signer, samples = self._pairing.runner.signer, self._pairing.samples(cases)
        if count := len(signer.signable(samples)):
            what = "Timing the launches of" if with_times else "Reading the machine code of"
            self._progress.expect(0, f"{what} {counted(count, 'case')}")
            signer.sign(samples, with_times)

    def _with_launch_times(self, comparisons: list[Comparison]) -> list[Comparison]:
        """Adds them where they can show which of a case's launches made it slower or faster."""
        moved = [
            c for c in comparisons if c.status in ("slower", "faster") and c.series.can_regress
        ]
        cases = cases_of(
            each.series
            for each in moved
            if each.series.metric == "value" and each.series.case.benchmark.is_timed
            if any(p.record and len(p.record.launches or ()) > 1 for p in (each.before, each.after))
        )
        self._sign(cases, with_times=True)

        def with_new_records(comparison: Comparison) -> Comparison:
            old, new = self._pairing.samples(cases).records(comparison.series.case)
            before = replace(comparison.before, record=old)
            after = replace(comparison.after, record=new)
            return replace(comparison, before=before, after=after)

        return [with_new_records(c) if c.series.case in cases else c for c in comparisons]

    def _selected(self) -> list[Series]:
        """Returns the series of the chosen cases, and of the peers that could be their controls."""
        bench, checkout = self._options.bench, self._pair.checkout.suite
        series = [self._rules.strict(each) for each in self._pair.series]
        if only := self._options.only:
            series = [each for each in series if each.key in only or each.case.is_peer]
        summed = {key for each in self._sums if bench.matches(each) for key in each.benchmark.parts}
        own = (each for each in series if not (each.case.is_peer or each.benchmark.parts))
        chosen = {s.case for s in own if only or not bench or bench.matches(s) or s.key in summed}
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
        pair, packages = self._pair, self._pair.checkout.settings.packages
        for side, python in enumerate(pair.pythons):
            suite = self._pairing.own[side].suite
            failure, own = suite.failure, (case for case in self._cases if not suite.lacks(case))
            records = (self._pairing.tally(side, case).last for case in own)
            reasons = [failure.summary if failure else "", *(str(r.reason) for r in records if r)]
            for found in filter(None, map(_MISSING_MODULE.search, reasons)):
                if python and found[1].partition(".")[0] not in packages:
                    raise UsageError(f"{python} lacks {found[1]}, which the benchmarks import")

    def _accepted(self, comparison: Comparison) -> Comparison:
        """A failure cannot be accepted, unless it is only by a check that the change replaces."""
        is_acceptable = comparison.status in ("slower", "missing") or comparison.blocks
        is_acceptable |= bool(comparison.differences)
        return replace(comparison, accepted=is_acceptable and self._is_named(comparison.series))

    def _is_named(self, series: Series) -> bool:
        return any(patterns.matches(series) for patterns in self._options.accepted)

    def _doubt(self, comparisons: Sequence[Comparison]) -> str | None:
        """Says why even no regression would earn no pass."""
        own = (each.series for each in comparisons if not each.series.case.is_peer)
        if (failure := self._pair.base.tree.failure) and not all(map(self._is_named, own)):
            return f"nothing was compared, since at BASE {failure.summary}"
        is_compared = any(each.verdict for each in comparisons if each.series.can_regress)
        if any(self._pair.pythons) and not is_compared:
            reasons = (r.reason for c in comparisons if (r := c.before.record) and r.reason)
            return f"no case ran in both environments ({listed(dict.fromkeys(reasons))})"
        unnamed = [c for c in comparisons if c.series.can_regress and not self._is_named(c.series)]
        for each in (c for c in unnamed if c.series in self._pair.head.suite.series):
            if (record := each.after.record) and str(record.reason).endswith(DOES_NOT_FAIL):
                whole = self._pair.head.suite.own_case(each.series.case).benchmark
                why = whole.doc or "it crashed or timed out"
                return f"{whole.script} failed only while its cases were being listed ({why})"
        return doubt_of_environment(self._pair, unnamed)

    def _notes(self, comparisons: Sequence[Comparison], records: list[Record]) -> Iterator[str]:
        pair = self._pair
        yield from self._rules.edits()
        yield from self._oracle.notes()
        yield from suite_notes(comparisons, pair)
        yield from how_to_declare(comparisons, pair)
        yield from assumed_directions(comparisons)
        yield from beyond_the_limit(records)
        yield from missing_signatures(records)
        settings = pair.checkout.settings
        named = settings.quarantined, settings.with_threshold, settings.named_peers
        # Programs that were not chosen have not listed their cases.
        is_whole = not (settings.scripts and (self._options.bench or self._options.only))
        for patterns in (*self._options.accepted, *(named if is_whole else ())):
            yield from (
                f"{patterns.place} {text} matches no case."
                for text in patterns.unmatched(pair.series)
            )
        if pair.is_one_environment:
            yield from untried_requirements(pair)
        else:
            before, after = (self._host.system(each.environment) for each in (pair.base, pair.head))
            yield from environment_differences(before, after, records)
