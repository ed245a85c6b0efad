"""Compares the outputs of each release of Liger with the last one's: liger_releases.py WHEEL...

The wheels come from `pip download --no-deps liger-kernel==VERSION`, oldest first. The benchmark is
as careless as most: it has no check and no seed, and it discards its results. Each release
runs once, and the gate then judges each two whose outputs are not alike.
"""

import argparse
import contextlib
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from kernelwatch.compare.outputs import conduct_differences, value_differences
from kernelwatch.model.case import Case, all_series, cases_of
from kernelwatch.model.sample import NoAnswer
from kernelwatch.model.tasks import Answer, Time
from kernelwatch.project.discovery import discover
from kernelwatch.project.environments import Environments
from kernelwatch.project.project import open_project

CONFIG = {
    "version": 1,
    "project": "liger_kernel",
    "repo": ".",
    "plugins": [".kernelwatch.plugin"],
    "environment_type": "kernelwatch",
    "env_dir": ".git/asv",
    "default_benchmark_timeout": 300,
    "kernelwatch": {"gate_rounds": 3, "thresholds": {".*": 50}},
}
SUITE = """
import torch
from liger_kernel.transformers import functional as liger

ROWS, WIDTH, WORDS = 1024, 2048, 32000

def operands(name, dtype):
    def random(*shape, scale=1.0):
        return (scale * torch.randn(*shape, device="cuda")).to(dtype).requires_grad_()

    def log_probabilities():
        return random(ROWS, WIDTH).detach().log_softmax(-1)

    labels, angles = torch.randint(WORDS, (ROWS,), device="cuda"), random(1, 256, 64).detach()
    waves = angles.cos().repeat(1, 1, 2), angles.sin().repeat(1, 1, 2)
    weight = random(WORDS, 512, scale=0.05)
    return {
        "rms_norm": lambda: (random(ROWS, WIDTH), random(WIDTH), 1e-6),
        "layer_norm": lambda: (random(ROWS, WIDTH), random(WIDTH), random(WIDTH), 1e-6),
        "swiglu": lambda: (random(ROWS, WIDTH), random(ROWS, WIDTH)),
        "geglu": lambda: (random(ROWS, WIDTH), random(ROWS, WIDTH)),
        "rope": lambda: (random(2, 8, 256, 128), random(2, 4, 256, 128), *waves),
        "softmax": lambda: (random(ROWS, WIDTH),),
        "cross_entropy": lambda: (random(ROWS, WORDS), labels),
        "fused_linear_cross_entropy": lambda: (random(ROWS, 512), weight, labels),
        "kl_div": lambda: (log_probabilities().requires_grad_(), log_probabilities().exp()),
        "jsd": lambda: (log_probabilities().requires_grad_(), log_probabilities()),
    }[name]()

class Operator:
    params = [NAMES, [torch.float32, torch.bfloat16]]

    def setup(self, name, dtype):
        self.operands = operands(name, dtype)
        self.upstream = torch.randn(2**22, device="cuda").to(dtype)

    def time_full(self, name, dtype):
        result = getattr(liger, f"liger_{name}")(*self.operands)
        parts = result if isinstance(result, tuple) else [result]
        upstream = [self.upstream[: p.numel()].view(p.shape).to(p.dtype, copy=True) for p in parts]
        torch.autograd.backward(parts, upstream)
"""
NAMES = (
    *("rms_norm", "layer_norm", "swiglu", "geglu", "rope", "softmax", "cross_entropy"),
    *("fused_linear_cross_entropy", "kl_div", "jsd"),
)


def make_repository(folder: Path, wheels: list[Path]) -> list[str]:
    def git(*arguments: str) -> None:
        identity = "-c", "user.name=Trial", "-c", "user.email=trial@example.com"
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True)

    git("init", "--quiet", "--initial-branch=main")
    (folder / "asv.conf.json").write_text(json.dumps(CONFIG))
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks/__init__.py").touch()
    (folder / "benchmarks/operators.py").write_text(SUITE.replace("NAMES", repr(NAMES)))
    versions = [wheel.name.split("-")[1] for wheel in wheels]
    for wheel, version in zip(wheels, versions, strict=True):
        shutil.rmtree(folder / "src", ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            own = [name for name in archive.namelist() if name.startswith("liger_kernel/")]
            archive.extractall(folder / "src", own)
        git("add", "--all")
        git("commit", "--quiet", "--message", version)
        git("tag", version)
    return versions


def gate(folder: Path, before: str, after: str) -> None:
    command = [sys.executable, "-m", "kernelwatch", "gate", before, after]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    print(f"{before} -> {after}: exit {done.returncode}\n{done.stdout}", flush=True)


def suspects(versions: list[str]) -> list[tuple[str, str]]:
    answers: dict[tuple[int, Case], Answer] = {}
    with open_project(None, None, print) as project:
        environment, commits = Environments(project, "trial").get(), map(project.commit, versions)
        builds = [project.build(commit, environment) for commit in commits]
        cases = cases_of(all_series(discover(project, [environment], [builds[-1].commit])))
        tasks, lanes = (
            [Time(case, wants_outputs=True) for case in cases],
            project.host.lanes(environment),
        )
        for first in range(0, len(builds), lanes):
            jobs = [(build, tasks) for build in builds[first : first + lanes]]
            unanswered = [iter(cases) for _ in jobs]
            for index, result in project.host.run_together(jobs):
                at, case = first + index, next(unanswered[index])
                answers[at, case] = result.answer
                if isinstance(result.answer, NoAnswer) or not index:
                    why = getattr(result.answer, "summary", "")
                    print(f"{versions[at]} {case.name}: {result.seconds:.1f} s {why}", flush=True)
    found = []
    for at, names in enumerate(itertools.pairwise(versions)):
        remarks = []
        for case in cases:
            old, new = (getattr(answers[each, case], "outputs", None) for each in (at, at + 1))
            differences = ["not compared"]
            if old and new and old.arrays and old.inputs == new.inputs:
                differences = value_differences(old, new) + conduct_differences(old, new)
            remarks += [f"  {case.name}: {each}" for each in differences[:1]]
        title = f"{' -> '.join(names)}: {len(cases) - len(remarks)} of {len(cases)} alike"
        print(title, *remarks, sep="\n", flush=True)
        found += [names] if remarks else []
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        versions = make_repository(Path(scratch), args.wheels)
        with contextlib.chdir(scratch):
            pairs = suspects(versions)
        for pair in pairs:
            gate(Path(scratch), *pair)


if __name__ == "__main__":
    main()
