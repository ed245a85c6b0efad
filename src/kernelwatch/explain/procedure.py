"""From two subjects and a case to an explanation. Each side runs the case as in the gate."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.compare.causes import system_differences
from kernelwatch.errors import UsageError
from kernelwatch.explain.counters import NoCounters, read_counters
from kernelwatch.explain.kernels import Explanation, Kernel, Side
from kernelwatch.explain.sources import SourceFiles
from kernelwatch.gate.attempts import Attempts
from kernelwatch.gate.procedure import Request, on_the_gpu
from kernelwatch.gate.sides import MeasuredSide, Sides
from kernelwatch.host.scheduler import Scheduler
from kernelwatch.model.case import Case, Series, cases_of
from kernelwatch.model.messages import Detail, Failure, Inspect
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.units import listed
from kernelwatch.report.progress import Progress


@contextlib.contextmanager
def explained(
    scheduler: Scheduler, request: Request, with_counters: bool, progress: Progress
) -> Iterator[Explanation]:
    with on_the_gpu(scheduler, request, progress) as suites:
        case = chosen_case(suites.series, request.bench)
        if (gpu := scheduler.system(request.head.environment).gpu) is None:
            raise UsageError(f"{case.name} has no machine code to show, since torch finds no GPU")
        sides = Sides(scheduler, suites, request.setups.checkout.settings.gate_rounds, progress)
        sides.assign([case])
        before, after = (
            _look(label, side, case, progress)
            for label, side in (("BASE", sides.base), ("HEAD", sides.head))
        )
        if not (before.inspection.launches or after.inspection.launches):
            raise UsageError(f"{case.name} launches nothing on the GPU")
        found = Explanation(case, str(request.base.commit), request.head.commit, gpu, before, after)
        if differences := system_differences(before.record.system, after.record.system):
            found.notes.append(f"The two sides also differ in {', '.join(differences)}.")
        progress.say("Disassembling")
        pairs = found.kernels
        if with_counters and pairs:
            progress.say("Reading the counters")
            try:
                _count([p.before for p in pairs if p.before], sides.base.attempts(case), case)
                _count([p.after for p in pairs if p.after], sides.head.attempts(case), case)
            except NoCounters as error:
                found.notes.append(f"There are no counters: {error}.")
        yield found


def chosen_case(series: Sequence[Series], bench: CasePatterns) -> Case:
    """An exact name wins over what else it matches, and a timed case over its `track_` siblings."""
    matching = cases_of(filter(bench.matches, series))
    named = [case for case in matching if case.name in bench.texts]
    cases = named or [case for case in matching if case.benchmark.is_timed] or matching
    if not cases:
        raise UsageError("no case matches --bench")
    if len(cases) > 1:
        names = listed(case.name for case in cases)
        raise UsageError(f"--bench must select one case, but matches {len(cases)}: {names}")
    return cases[0]


def _look(label: str, side: MeasuredSide, case: Case, progress: Progress) -> Side:
    progress.say(f"Running {case.name} at {label}")
    side.measure([case])
    record, attempts = side.records[case.key], side.attempts(case)
    if record.status != "ok" and not record.is_wrong:
        what = "is skipped" if record.status == "skipped" else "fails"
        raise UsageError(f"{case.name} {what} at {label}: {record.reason}")
    # A wrong kernel gets no time, but its code may show what went wrong.
    wanted: list[Detail] = ["machine_code"] if record.is_wrong else ["machine_code", "times"]
    own_case = attempts.suite.own_case(case)
    if not (found := dict(attempts.run.inspect([own_case], *wanted))):
        raise UsageError(f"{case.name} is neither a `time_` nor a `track_` benchmark")
    if not (inspection := found[own_case]).launches and inspection.unknown:
        raise UsageError(f"cannot read the machine code at {label}: {inspection.unknown}")
    subject = attempts.suite.subject
    target = subject.environment.install(subject.commit)
    pins = {} if isinstance(target, Failure) else target.pins
    sources = SourceFiles([*map(Path, dict.fromkeys(pins.values())), subject.suite])
    return Side(attempts.run.records[own_case.key], inspection, sources)


def _count(kernels: list[Kernel], attempts: Attempts, case: Case) -> None:
    if not (symbols := [kernel.symbol for kernel in kernels if kernel.symbol]):
        return
    if kernels[0].side.record.is_wrong:
        raise NoCounters("the output is wrong")
    job = attempts.run.job(Inspect(attempts.suite.own_case(case), wanted=frozenset({"counters"})))
    if isinstance(job, Failure):
        raise NoCounters(job.summary)
    figures = read_counters(attempts.suite.subject.environment, job, symbols)
    for kernel in kernels:
        kernel.counters = figures.get(str(kernel.symbol), {})
