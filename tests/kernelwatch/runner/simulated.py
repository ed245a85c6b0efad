"""The gate's rule under the real runner, on processes whose values are drawn."""

from kernelwatch.compare.pair import compare
from kernelwatch.model.build import Build
from kernelwatch.model.case import Benchmark, Series, cases_of
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.record import Launch
from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.model.settings import Settings
from kernelwatch.model.tasks import Trace
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner
from kernelwatch.runner.sequential import Sequential
from tests.kernelwatch.fake_host import GPU, FakeHost
from tests.kernelwatch.made_up import series_of

BUILDS = Build("base"), Build("head")


def judged(series, before, after):
    return compare(series, series.point(before), series.point(after), Settings())


def simulated_gate(
    base,
    head,
    cases=20,
    name="b.time_it",
    signatures=None,
    method="graph",
    metric="value",
    benchmarks=1,
    lanes=1,
    **options,
):
    """Returns the comparisons, and the side and the cases of each process that timed any.

    `base` and `head` give a value from the case and the process's number. `signatures` has a
    letter for each side's machine code. If the values are another `metric`'s, the time is constant.
    """

    log = []

    def answer(build, task):
        side = BUILDS.index(build)
        if isinstance(task, Trace):
            return Inspection((Launch("k", code=signatures[side]),))
        if len(host.processes[-1][1]) == 1:
            log.append((build.commit, []))
        log[-1][1].append(task.case.key)
        value = (base, head)[side](task.case.key, len(log))
        values = value if isinstance(value, dict) else {"value": 1.0, metric: value}
        return Sample(values, Calibration(method), launches=(Launch("k"),))

    timed = [Benchmark(name + "_" * each, "seconds", type="time") for each in range(benchmarks)]
    series = [series_of(each, str(index)) for each in timed for index in range(cases)]
    if metric != "value":
        series += [
            Series(case, Benchmark(f"{case.benchmark.name}{metric}", metric=metric))
            for case in cases_of(series)
        ]
    runner = Runner(host := FakeHost(answer, GPU if signatures else None))
    host.lane_count = lanes
    runner.signer.expected.update(cases_of(series))
    runner.signer.sign(runner.measure(BUILDS, cases_of(series), FixedRounds(last=1)))
    rule = Sequential(series, judged, Settings().gate_rounds, lambda *_: None, **options)
    comparisons = rule.verdicts(runner.measure(BUILDS, cases_of(series), rule))
    return comparisons, log
