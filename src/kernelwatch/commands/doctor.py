"""Say whether this machine can measure. Exit 0: it can, perhaps with warnings. 1: it cannot."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.config.file import configs_in
from kernelwatch.config.settings import load_settings
from kernelwatch.doctor import checkout, gpu, peers, timing
from kernelwatch.doctor.check import Check, conclusion
from kernelwatch.errors import UsageError
from kernelwatch.measure.locks import gpu_turn
from kernelwatch.model.messages import Failure
from kernelwatch.plugin.config import load_conf
from kernelwatch.plugin.doctor import Probes
from kernelwatch.plugin.project.project import Project
from kernelwatch.store.evidence import System

_NOISE_PROCESSES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--strict", action="store_true", help="a missing GPU or peer is a problem, not a warning")
    add("--config", metavar="FILE", type=Path, help="default: asv.conf.json")
    add("--environment", "-E", metavar="NAME", help="which one, if the matrix has several")


def run(args: argparse.Namespace) -> int:
    checks = []
    for check in _checks(args):
        print(check, flush=True)
        checks.append(check)
    print(f"\n{conclusion(checks)}")
    return int(any(check.level == "problem" for check in checks))


def _checks(args: argparse.Namespace) -> Iterator[Check]:
    with Probes() as probes:
        try:
            system = probes.system()
        except UsageError as error:
            reason = str(error).partition("\n")[0]
            yield Check("torch", "problem", f"does not start: {reason}", "Install it again.")
            return
        with gpu_turn(system.gpu_uuid, print):
            yield from _machine(probes, system, args.strict)
            yield from _project(args)


def _machine(probes: Probes, system: System, strict: bool) -> Iterator[Check]:
    yield Check("libraries", "ok", ", ".join(map(" ".join, system.libraries.items())))
    driver = gpu.installed_driver()
    torch_cuda = int(sum(probes.measure(system, "track_torch_cuda").values.get("value", [])))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    yield gpu.check_gpu(system, driver, torch_cuda, visible, strict)
    if system.gpu:
        yield gpu.check_driver(driver, torch_cuda)
    yield gpu.check_nvrtc(probes.measure(system, "track_nvrtc"), system)
    addition = probes.measure(system, "Add.time_add", _NOISE_PROCESSES)
    if addition.gpu_states:
        yield timing.check_other_processes(addition)
        yield timing.check_throttling(addition)
    yield timing.check_noise(addition)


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
            packages = load_settings(getattr(conf, "kernelwatch", {}), conf.project).packages
            branches = [branch for branch in conf.branches if branch]
            found = list(checkout.check_git(Path(conf.repo), branches, packages))
            yield from found
            if found[0].level == "problem":
                return
        yield from _suite(Project(config, args.environment, "doctor"), args.strict)
    except UsageError as error:
        yield Check("project", "problem", str(error), "Correct that, then run the doctor again.")


def _suite(project: Project, strict: bool) -> Iterator[Check]:
    head = project.commit("HEAD")
    suite, cases = project.discover([head])
    scheduler = project.scheduler(head)
    if isinstance(scheduler, Failure):
        raise UsageError(scheduler.reason)
    if not cases:
        raise UsageError(f"there is no benchmark in {project.benchmark_dir}")
    yield Check("project", "ok", f"{len(cases)} case{'s' * (len(cases) != 1)} in the suite")
    yield from peers.check_peers(peers.try_peers(suite, cases, scheduler), strict)
