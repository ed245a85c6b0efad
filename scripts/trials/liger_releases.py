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
from collections import defaultdict
from pathlib import Path

from kernelwatch.compare.outputs import conduct_differences, value_differences
from kernelwatch.model.case import Case, all_series, cases_of
from kernelwatch.model.sample import Calibration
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


def task_for(case: Case) -> Time:
    """The losses wait for the GPU. Finding that out would cost each a process."""
    is_loss = any(word in case.name for word in ("entropy", "kl_div", "jsd"))
    return Time(case, Calibration("cupti" if is_loss else None), wants_outputs=True)


def difference(before: Answer, after: Answer) -> str | None:
    old, new = (getattr(each, "outputs", None) for each in (before, after))
    if not (old and new and old.arrays and old.inputs == new.inputs):
        return f"not compared ({[getattr(each, 'summary', '') for each in (before, after)]})"
    return next(iter(value_differences(old, new) + conduct_differences(old, new)), None)


def suspects(versions: list[str]) -> list[tuple[str, str]]:
    found: dict[tuple[str, str], None] = {}
    answers = defaultdict[Case, dict[str, Answer]](dict)

    def report(case: Case) -> None:
        pairs = itertools.pairwise(versions)
        texts = {pair: difference(*map(answers[case].get, pair)) for pair in pairs}
        remarks = {pair: f"  {' -> '.join(pair)}: {text}" for pair, text in texts.items() if text}
        title = f"{case.name}: {len(texts) - len(remarks)} of {len(texts)} steps alike"
        print(title, *remarks.values(), sep="\n", flush=True)
        found.update(dict.fromkeys(remarks))

    with open_project(None, None, print) as project:
        environment, host = Environments(project, "trial").get(), project.host
        builds = {name: project.build(project.commit(name), environment) for name in versions}
        cases = cases_of(all_series(discover(project, [environment], [project.commit("HEAD")])))
        for first in range(0, len(versions), lanes := host.lanes(environment)):
            names = versions[first : first + lanes]
            jobs = [(builds[name], list(map(task_for, cases))) for name in names]
            unanswered = [iter(cases) for _ in jobs]
            for index, result in host.run_together(jobs):
                answers[case := next(unanswered[index])][names[index]] = result.answer
                if len(answers[case]) == len(versions):
                    report(case)
    return list(found)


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
