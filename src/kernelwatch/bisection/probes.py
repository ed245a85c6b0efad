"""The measurements of a bisection. All of them share one host, whose fork servers stay warm.

A commit with the files of a judged one gets its answer. One that has a judged commit's signature
and time, or its digest, in one process is presumed to be like it. Any other goes through the gate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from kernelwatch.bisection.journal import Journal
from kernelwatch.bisection.readings import Reading, Standing, trouble_of
from kernelwatch.compare.agreement import ran_the_same_code
from kernelwatch.compare.digests import output_differences
from kernelwatch.compare.pair import Comparison, compare
from kernelwatch.errors import MachineFault, UsageError, require_sound_machine
from kernelwatch.gate.procedure import Options, gate
from kernelwatch.host.host import GpuBusy
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case, Series
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.project.commit_range import CommitRange
from kernelwatch.project.project import Project
from kernelwatch.report.progress import Progress
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner


@dataclass
class Measurements:
    _project: Project
    _commits: CommitRange
    _bench: CasePatterns
    _journal: Journal
    _progress: Progress
    _series: dict[CaseKey, Series] = field(default_factory=dict)
    _records: dict[tuple[str, Case], Record] = field(default_factory=dict)  # the gate's, by commit

    def ends(self, good: str, bad: str) -> list[Reading]:
        readings = self._journal.ask("ends", list[Reading], lambda: self._gate(good, bad))
        if not self._journal.get((good, bad, readings[-1].key), Reading):
            for each in readings:
                self._journal.put((good, bad, each.key), each)
        return readings

    def gate(self, before: str, after: str, series: Sequence[CaseKey]) -> dict[CaseKey, Reading]:
        kept = {key: self._journal.get((before, after, key), Reading) for key in series}
        if due := [key for key in series if kept[key] is None]:
            why = "the case is not in its benchmarks"
            try:
                kept |= {each.key: each for each in self._gate(before, after, due)}
            except (GpuBusy, MachineFault):
                raise
            except UsageError as error:
                # Such as settings or benchmarks that cannot be read at one of the two commits.
                why = str(error)
            for key in due:
                facts = before, after, "broken", "broken"
                kept[key] = kept[key] or Reading(*key, *facts, troubles=(None, why), causes=(why,))
                self._journal.put((before, after, key), kept[key])
        return {key: reading for key in series if (reading := kept[key])}

    def identity(self, commit: str) -> str | None:
        return self._journal.ask(commit, str, lambda: self._identity(commit)) or None

    def presume(self, commit: str, known: Mapping[str, Standing], target: Reading) -> Standing:
        question = commit, target.before, target.after, target.key
        found = self._journal.ask(question, str, lambda: self._presume(commit, known, target))
        return cast(Standing, found)

    def looks_worse(self, commit: str, parts: Sequence[Reading]) -> list[bool]:
        question = "worse", commit, [(each.before, each.key) for each in parts]
        return self._journal.ask(question, list[bool], lambda: self._looks_worse(commit, parts))

    def _gate(self, before: str, after: str, only: Sequence[CaseKey] = ()) -> list[Reading]:
        self._progress.say(f"Comparing {after[:8]} with {before[:8]}")
        options = Options(self._bench, always=True, only=frozenset(only), has_quarantine=False)
        with self._commits.pair(before, after) as pair:
            outcome = gate(self._project, pair, options, self._progress)
        if outcome.interrupted:
            raise KeyboardInterrupt
        for record in (p.record for c in outcome.comparisons for p in (c.before, c.after)):
            if record and record.status == "failed":
                require_sound_machine(str(record.reason))
        own = [each for each in outcome.comparisons if not each.series.case.is_peer]
        # A rate is judged by its time, which is then all that there is to show for its name.
        named = [each for each in own if only or self._bench.matches(each.series)]
        named = named or [each for each in own if each.series.metric == "value"]
        for each in named:
            self._series[each.series.key] = each.series
            for commit, point in ((before, each.before), (after, each.after)):
                if point.record:
                    self._records[commit, each.series.case] = point.record
        telling = [each for each in named if only or _is_telling(each, self._bench)]
        return [Reading.of(each, before, after) for each in telling or named]

    def _identity(self, commit: str) -> str:
        try:
            build = self._commits.build(commit)
        except UsageError:
            return commit
        return "" if build.tree.failure else short_hash(self._commits.identity(build) or commit)

    def _presume(self, commit: str, known: Mapping[str, Standing], target: Reading) -> Standing:
        """The same machine code is not enough, since arguments and data can change a time too."""
        # This runs the checkout's benchmarks, so it cannot see a kernel that lies in a script.
        if (series := self._series.get(target.key)) is None or series.case.benchmark.holds_kernel:
            return "unknown"
        judged = {each: r for each in known if (r := self._records.get((each, series.case)))}
        if target.cost and not any(record.signature for record in judged.values()):
            return "unknown"
        try:
            build = self._commits.build(commit)
        except UsageError:
            return "unknown"
        (record,) = self._sample(build, [series.case], target.before, bool(target.cost)).values()
        if target.cost is None and not target.differs:
            return target.standing_of(replace(target, troubles=(None, trouble_of(record))))

        def is_like(other: Record) -> bool:
            if target.differs:
                return output_differences(other, record) == []
            found = compare(series, series.point(other), series.point(record), build.settings)
            return ran_the_same_code(other, record) and found.status == "same"

        alike = {known[each] for each, other in judged.items() if is_like(other)}
        return alike.pop() if len(alike) == 1 else "unknown"

    def _looks_worse(self, commit: str, parts: Sequence[Reading]) -> list[bool]:
        known = (self._series[each.key].case for each in parts if each.key in self._series)
        cases = [case for case in dict.fromkeys(known) if not case.benchmark.holds_kernel]
        records = self._sample(self._commits.build(commit), cases, parts[0].before, signed=False)

        def is_still_there(part: Reading) -> bool:
            if (series := self._series.get(part.key)) is None or series.case not in records:
                return False
            record, first = records[series.case], self._records.get((part.before, series.case))
            if part.differs:
                return bool(output_differences(first, record))
            if part.ratio is None:
                return trouble_of(record) == part.troubles[1] is not None
            old, new = (series.point(each).value or 0 for each in (first, record))
            # Nearer to the new level than to the old, or beyond it.
            return bool(old and new) and (new / old - (1 + part.ratio) / 2) * (part.ratio - 1) > 0

        return list(map(is_still_there, parts))

    def _sample(
        self, build: Build, cases: Sequence[Case], like: str, signed: bool
    ) -> dict[Case, Record | None]:
        """Takes one process, with as many calls as the commit `like` had."""
        runner = Runner(host := self._project.host)
        for case in (each for each in cases if (like, each) in self._records):
            runner.samples.calibrate_like(case, self._records[like, case])
        with host.turn(build.environment):
            host.require_idle_gpu(build.environment)
            samples = runner.measure([build], cases, FixedRounds(last=1))
            if signed:
                runner.signer.sign(samples)
        return {case: samples.record(build, case) for case in cases}


def _is_telling(comparison: Comparison, bench: CasePatterns) -> bool:
    """A derived series is telling if it may have got worse, or was asked for by its own name."""
    series = comparison.series
    if series.metric == "value" or comparison.status == "slower" or comparison.blocks:
        return True
    alone = Series(Case(series.benchmark, series.case.params), series.benchmark)
    return comparison.verdict is not None and bench.matches(alone)
