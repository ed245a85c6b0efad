"""Turns a project into the files of a repository."""

import json
from collections.abc import Callable

from .project import Kernel, Project

Writer = Callable[[Project], dict[str, str]]
WRITERS: list[Writer] = []
PACKAGE = """
import os, pathlib
import toy_extras

def library(kernel):
    if os.path.exists(f"{os.environ['ASV_CONF_DIR']}/installed/breaks_{kernel}"):
        raise LookupError("the library has changed")
    return 1

def factor(kernel, mode):
    root, product = pathlib.Path(__file__).resolve().parent, toy_extras.FACTORS.get(kernel, 1)
    for file in (root / "csrc" / f"{kernel}.cu", root / "vendor" / kernel, root / "built"):
        product *= float(file.read_text()) if file.exists() else 1
    if mode:
        os.environ["TOY_MODE"] = str(mode)
    return product * (1 if mode else float(os.environ.get("TOY_MODE", 1)))
"""
# Triton's own tuner runs, on a kernel that only pretends. Each comment turns the tuner's luck.
TUNED = """
import triton
import triton.language as tl
{comments}
@triton.jit
def {key}_jit(n, BLOCK: tl.constexpr):
    {comments}
    tl.static_print(n + {cost})

def {key}_tuner():
    costs, ran = {candidates}, []
    {key}_jit.run = lambda n, BLOCK, **_: ran.append(costs[BLOCK])

    def do_bench(launch, quantiles):
        launch()
        luck = 0.998 if (ran[-1] == 1) == {is_lucky} else 1
        return [max(ran[-1], 1.15) * luck] * 3

    configs = [triton.Config(dict(BLOCK=block)) for block in costs]
    tuned = triton.autotune(configs, ["n"], do_bench=do_bench)({key}_jit)
    return lambda n: (tuned[(1,)](n), ran[-1])[1]

{key}_tuned = {key}_tuner()
"""
OUTPUTS = {
    "exact": "x.cumsum(1)",
    "rounded": "x.astype('float64').cumsum(1).astype('float32')",
    "coarse": "x.cumsum(1) * 1.002",
    "zeros": "0 * x",
}
VALUES = """
import numpy as np
class Values:
    repeat, number, warmup_time, threshold = 2, 1, 0, 50
    def setup(self):
        self.x = np.random.default_rng().standard_normal((16, 32), np.float32)
    def time_values(self):
        self.y = toy.{key}_values(self.x)
"""
CHECK = """
    def check(self):
        return np.allclose(self.y, self.x.cumsum(1), atol=0.1)
"""
BUILD = """
import os, pathlib
pathlib.Path("built").write_text("4" if os.environ.get("DEBUG") else "1")
"""


def files_of(project: Project) -> dict[str, str]:
    return {name: text for each in WRITERS for name, text in each(project).items()}


def writer(function: Writer) -> Writer:
    WRITERS.append(function)
    return function


@writer
def package(project: Project) -> dict[str, str]:
    lines = [PACKAGE, *(f"{name} = None" for name in project.helpers)]
    for key, kernel in project.kernels.items():
        lines += _definitions(key, kernel)
    return {"toy.py": "\n".join(lines)}


def _definitions(key: str, kernel: Kernel) -> list[str]:
    lines, cost = [], f"library({key!r}) * factor({key!r}, {kernel.mode}) * {kernel.cost} * a0"
    if kernel.candidates:
        facts = vars(kernel) | {"comments": "# A comment. " * kernel.comments}
        lines.append(TUNED.format(key=key, is_lucky=kernel.comments % 2 == 0, **facts))
        cost += f" * {key}_tuned(a0)"
    if kernel.output:
        lines.append(f"def {key}_values(x): return {OUTPUTS[kernel.output]}")
    arguments = ", ".join(f"a{index}" for index in range(kernel.arguments))
    return [*lines, f"def {kernel.function}({arguments}): return {cost}, {kernel.is_right}"]


@writer
def rest_of_the_tree(project: Project) -> dict[str, str]:
    def kept_in(place: str) -> dict[str, float]:
        return {k: v.factors[place] for k, v in project.kernels.items() if place in v.factors}

    files = {name: f"Edition {edition}" for name, edition in project.prose.items()}
    files["toy_extras/__init__.py"] = f"FACTORS = {kept_in('sibling')}"
    for place, ending in ("csrc", ".cu"), ("data", ".txt"), ("vendor", ""):
        files |= {f"{place}/{key}{ending}": str(factor) for key, factor in kept_in(place).items()}
    if kept_in("vendor"):
        files[".gitmodules"] = '[submodule "vendor"]\npath = vendor\nurl = ../gone\n'
    return files | ({"build.py": BUILD} if project.is_built else {})


@writer
def environment(project: Project) -> dict[str, str]:
    """git ignores the folder, so both sides see what the last one left there."""
    installed = {f"installed/breaks_{key}": "" for key in project.broken_by_pin}
    return {"requirements.txt": f"library=={project.pin}", **installed}


@writer
def configuration(project: Project) -> dict[str, str]:
    settings = {"preload": [], "renamed": project.renamed, "quarantine": project.quarantine}
    if any(kernel.candidates for kernel in project.kernels.values()):
        settings["preload"] = ["triton.compiler.compiler"]
    settings["thresholds"] = {str(name): to for name, to in project.thresholds.items()}
    conf = {"version": 1, "project": "toy", "repo": ".", "benchmark_dir": project.folder}
    conf |= {"plugins": [".kernelwatch.plugin"], "environment_type": "kernelwatch"}
    conf |= {"build_command": ["python build.py"]} if project.is_built else {}
    return {
        "asv.conf.json": json.dumps({**conf, "branches": ["main"], "kernelwatch": settings}),
        ".gitignore": "/env\n/installed\n__pycache__\n",
    }


@writer
def benchmarks(project: Project) -> dict[str, str]:
    files, depth = {f"{project.folder}/__init__.py": ""}, project.folder.count("/") + 1
    for key, bench in project.benches.items():
        stop = {"skip": "raise NotImplementedError", "raise": "raise OSError('no data')"}
        files[f"{project.folder}/{key}.py"] = f"""
import pathlib
import toy
{f"from toy import {', '.join(bench.imports)}" if bench.imports else ""}
class {bench.name}:
    params, threshold = {bench.sizes}, {bench.threshold}
    def setup(self, size):
        self.kernel = toy.{bench.function}
        {stop.get(bench.sabotage or "", "")}
    def track_cost(self, size):
        cost, self.is_right = self.kernel(*[size] * {bench.arguments})
        data = pathlib.Path(__file__).resolve().parents[{depth}] / "data/{key}.txt"
        return cost * {bench.scale} * (float(data.read_text()) if data.exists() else 1)
    def check(self):
        assert self.is_right
"""
        if project.kernels[key].output:
            files[f"{project.folder}/{key}.py"] += (
                VALUES.format(key=key) + CHECK * bench.checks_values
            )
    return files
