"""From two builds and a case to an explanation. Each side runs the case as in the gate."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.compare.causes import system_differences
from kernelwatch.compare.digests import output_differences
from kernelwatch.errors import UsageError
from kernelwatch.explain.counters import NoCounters, read_counters
from kernelwatch.explain.kernels import Explanation, Kernel, Observation
from kernelwatch.explain.sources import SourceFiles
from kernelwatch.gate.pairing import BASE, HEAD, LABELS, Pairing
from kernelwatch.gate.procedure import on_the_gpu
from kernelwatch.host.host import Host
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case, Series, cases_of
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.tasks import Detail
from kernelwatch.model.units import listed
from kernelwatch.project.pair import Pair
from kernelwatch.project.project import Project
from kernelwatch.report.progress import Progress


@contextlib.contextmanager
def explained(
    project: Project, pair: Pair, bench: CasePatterns, with_counters: bool, progress: Progress
) -> Iterator[Explanation]:
    host, project.wanted = project.host, tuple(bench.texts)
    with on_the_gpu(project, pair, progress) as pair:
        case = chosen_case(pair.series, bench)
        if (gpu := host.system(pair.head.environment).gpu) is None:
            raise UsageError(f"{case.name} has no machine code to show, since torch finds no GPU")
        progress.say(f"Running {case.name} on both sides")
        chosen, calls = case, case.benchmark.parts or {case.key: 1}
        cases = [each for each in cases_of(pair.series) if each.key in calls]
        (pairing := Pairing(host, pair, progress)).first_round(cases)
        case = max(cases, key=lambda each: calls[each.key] * _move(pairing, each))
        before, after = (_observe(pairing, side, case) for side in (BASE, HEAD))
        if not (before.inspection.launches or after.inspection.launches):
            raise UsageError(f"{case.name} launches nothing on the GPU")
        found = Explanation(case, str(pair.base.commit), pair.head.commit, gpu, before, after)
        if case != chosen:
            found.notes.append(f"Of the cases in {chosen.name}, this one moves the sum most.")
        if differences := system_differences(before.record.system, after.record.system):
            found.notes.append(f"The two sides also differ in {', '.join(differences)}.")
        if outputs := output_differences(before.record, after.record):
            found.notes.append(f"The outputs differ: {'; '.join(outputs)}.")
        progress.say("Disassembling")
        kernels = found.kernels
        if with_counters and kernels:
            progress.say("Reading the counters")
            base, head = pairing.builds_of(case)
            try:
                _count([each.before for each in kernels if each.before], host, base, case)
                _count([each.after for each in kernels if each.after], host, head, case)
            except NoCounters as error:
                found.notes.append(f"There are no counters: {error}.")
        yield found


def chosen_case(series: Sequence[Series], bench: CasePatterns) -> Case:
    """An exact name wins over what else it matches, and a timed case over its `track_` siblings."""
    matching = cases_of(s for s in series if bench.matches(s))
    named = [case for case in matching if case.name in bench.texts]
    cases = named or [case for case in matching if case.benchmark.is_timed] or matching
    if not cases:
        raise UsageError("no case matches --bench")
    if len(cases) > 1:
        names = listed(case.name for case in cases)
        raise UsageError(f"--bench must select one case, but matches {len(cases)}: {names}")
    return cases[0]


def _move(pairing: Pairing, case: Case) -> float:
    own = Series(case, case.benchmark)
    old, new = (own.point(pairing.tally(side, case).record).value for side in (BASE, HEAD))
    return abs(new - old) if old and new and math.isfinite(new - old) else 0.0


def _observe(pairing: Pairing, side: int, case: Case) -> Observation:
    label, build, tally = LABELS[side], pairing.builds_of(case)[side], pairing.tally(side, case)
    if tally.last and not tally.last.is_wrong:
        what = "is skipped" if tally.is_skipped else "fails"
        raise UsageError(f"{case.name} {what} at {label}: {tally.last.reason}")
    # A wrong kernel gets no time, but its code may show what went wrong.
    wanted: list[Detail] = ["machine_code", "times"] if tally.is_ok else ["machine_code"]
    inspection = pairing.runner.signer.inspect(build, [case], frozenset(wanted)).get(case)
    if inspection is None or tally.record is None:
        raise UsageError(f"{case.name} is neither a `time_` nor a `track_` benchmark")
    if not inspection.launches and inspection.unknown:
        raise UsageError(f"cannot read the machine code at {label}: {inspection.unknown}")
    folders = [*map(Path, dict.fromkeys(build.tree.pins.values())), build.suite.folder]
    folders += filter(None, [build.tree.folder])
    return Observation(tally.record, inspection, SourceFiles(folders))


def _count(kernels: list[Kernel], host: Host, build: Build, case: Case) -> None:
    if not (symbols := [kernel.symbol for kernel in kernels if kernel.symbol]):
        return
    if kernels[0].side.record.is_wrong:
        raise NoCounters("the output is wrong")
    figures = read_counters(host, build, build.suite.own_case(case), symbols)
    for kernel in kernels:
        kernel.counters = figures.get(str(kernel.symbol), {})
