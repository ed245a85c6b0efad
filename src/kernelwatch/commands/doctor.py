"""Say whether this machine can measure, and how to fix what is wrong.

It checks the GPU, its driver, NVRTC, CUPTI, other processes, throttling, the noise, the disk and
git. It also runs one case of each peer, which is missing if its skip says "not installed".

Exit 0: it can, perhaps with warnings. 1: it cannot.
"""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.commands.common import add_project_arguments
from kernelwatch.config.file import configs_in
from kernelwatch.doctor import checkout, gpu, peers, timing
from kernelwatch.doctor.check import Check, conclusion
from kernelwatch.errors import UsageError
from kernelwatch.host.host import Host
from kernelwatch.host.local import LocalHost
from kernelwatch.model.build import Build, Environment, Suite
from kernelwatch.model.case import Benchmark, Case, all_series, cases_of
from kernelwatch.model.record import Record, System
from kernelwatch.model.settings import Settings
from kernelwatch.model.units import counted
from kernelwatch.project.config import load_conf, settings_of
from kernelwatch.project.discovery import discover
from kernelwatch.project.environments import Environments
from kernelwatch.project.project import Project, open_project
from kernelwatch.report.terminal import show
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner

_NOISE_PROCESSES, _PROBE_TIMEOUT = 5, 120
_LIBRARIES_SHOWN = re.compile(
    r"python|torch|triton|numpy|jax|cupy.*|warp-lang|numba|cuda-bindings|vllm|liger-kernel"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--strict", action="store_true", help="a missing GPU or peer is a problem, not a warning")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    checks = []
    for check in _checks(args):
        show(str(check))
        checks.append(check)
    show(f"\n{conclusion(checks)}")
    return int(any(check.level == "problem" for check in checks))


def _checks(args: argparse.Namespace) -> Iterator[Check]:
    with LocalHost(Settings(), show) as host:
        try:
            system = host.system(Environment())
        except UsageError as error:
            reason = str(error).partition("\n")[0]
            yield Check("torch", "problem", f"does not start: {reason}", "Install it again.")
            return
        with host.turn(Environment()):
            yield from _machine(host, system, args.strict)
            yield from _project(args)


def _machine(host: Host, system: System, strict: bool) -> Iterator[Check]:
    versions = system.libraries.items()
    yield Check(
        "libraries",
        "ok",
        ", ".join(f"{name} {v}" for name, v in versions if _LIBRARIES_SHOWN.fullmatch(name)),
    )
    driver = gpu.installed_driver()
    build = probe(host, "track_torch_cuda")
    torch_cuda = None if build.status == "skipped" else int(sum(build.values.get("value", [])))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    yield gpu.check_gpu(system, driver, torch_cuda, visible, strict)
    if system.gpu and torch_cuda:
        yield gpu.check_driver(driver, torch_cuda)
    if system.gpu and torch_cuda and "torch" in system.libraries:
        yield from gpu.check_torch(system.libraries["torch"])
    if torch_cuda or (torch_cuda == 0 and not system.gpu):
        yield gpu.check_nvrtc(probe(host, "track_nvrtc"), system)
    addition = probe(host, "Add.time_add", _NOISE_PROCESSES)
    if system.gpu and addition.status == "ok":
        yield gpu.check_tracing(system, addition, has_cuda_torch=bool(torch_cuda))
    if addition.gpu_states:
        yield timing.check_other_processes(addition)
        yield timing.check_throttling(addition)
    yield timing.check_noise(addition)


def probe(host: Host, name: str, processes: int = 1) -> Record:
    kind = name.rpartition(".")[2].partition("_")[0]
    case = Case(Benchmark(name, type=kind, rounds=processes, timeout=_PROBE_TIMEOUT))
    build = Build(suite=Suite(Path(gpu.__file__).with_name("probes")))
    runner = Runner(host)
    samples = runner.measure([build], [case], FixedRounds())
    if case.benchmark.is_timed:
        runner.signer.sign(samples)
    record = samples.record(build, case)
    assert record is not None
    return record


def _project(args: argparse.Namespace) -> Iterator[Check]:
    found_here = [args.config] if args.config else configs_in(Path())
    if not found_here:
        finding = "there is no asv.conf.json here, so git and the peers were not checked"
        remedy = "Run this in the project's folder, or pass --config."
        yield Check("project", "problem" if args.strict else "warning", finding, remedy)
        return
    config = found_here[0].absolute()
    try:
        conf = load_conf(config)
        yield checkout.check_disk(Path(conf.results_dir))
        # "repo" may also be an address, of which asv keeps a mirror.
        if Path(conf.repo).is_dir():
            packages = settings_of(conf).packages
            branches = [branch for branch in conf.branches if branch]
            found = list(checkout.check_git(Path(conf.repo), branches, packages))
            yield from found
            if found[0].level == "problem":
                return
        with open_project(config, args.environment, show) as project:
            yield from _suite(project, args.strict)
    except UsageError as error:
        yield Check("project", "problem", str(error), "Correct that, then run the doctor again.")


def _suite(project: Project, strict: bool) -> Iterator[Check]:
    with Environments(project, "doctor") as environments:
        commit, environment = project.commit("HEAD"), environments.get()
        cases = cases_of(all_series(discover(project, [environment], [commit])))
        if (head := project.build(commit, environment)).tree.failure:
            raise UsageError(head.tree.failure.reason)
        if not cases:
            raise UsageError(f"there is no benchmark in {project.conf.benchmark_dir}")
        yield Check("project", "ok", f"{counted(len(cases), 'case')} in the suite")
        yield from peers.check_peers(peers.try_peers(project.host, head, cases), strict)
