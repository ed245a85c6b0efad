"""Composes random pull requests, and holds the gate's exit code against a model of its rule.

The model knows nothing of the gate's code. It describes a project as a few kernels and the
benchmarks that call them, and says for itself which cases run, at what cost. Exits 1 if any exit
code differs.
"""

import argparse
import contextlib
import copy
import io
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.cli import main as kernelwatch


@dataclass
class Kernel:
    function: str
    cost: float
    arguments: int = 1
    is_right: bool = True


@dataclass
class Bench:
    """A class with one `track_` method, in a module of its own."""

    name: str
    function: str
    arguments: int = 1
    sizes: list[int] = field(default_factory=lambda: [1, 2])
    imports: list[str] = field(default_factory=list)
    scale: int = 1
    sabotage: str | None = None  # "skip" or "raise"
    threshold: float | None = None


@dataclass
class Project:
    kernels: dict[str, Kernel]
    benches: dict[str, Bench]  # by the kernel that they were written for
    helpers: list[str] = field(default_factory=list)
    folder: str = "benchmarks"
    renamed: dict[str, str] = field(default_factory=dict)
    quarantine: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)


Edit = Callable[[Project, str, random.Random], None]
EDITS: dict[str, Edit] = {}


def edit(function: Edit) -> Edit:
    EDITS[function.__name__] = function
    return function


@edit
def kernel_slower(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].cost *= 2


@edit
def kernel_faster(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].cost /= 2


@edit
def kernel_wrong(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].is_right = False


@edit
def kernel_renamed(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].function += "_renamed"
    if chance.random() < 0.8:
        project.benches[key].function = project.kernels[key].function


@edit
def signature_changed(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[key].arguments += 1
    if chance.random() < 0.8:
        project.benches[key].arguments = project.kernels[key].arguments


@edit
def import_added(project: Project, key: str, chance: random.Random) -> None:
    project.helpers.append(f"helper_{chance.randrange(10**9)}")
    project.benches[key].imports.append(project.helpers[-1])


@edit
def benchmark_edited(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].scale *= 4


@edit
def benchmark_sabotaged(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].sabotage = chance.choice(["skip", "raise"])


@edit
def benchmark_renamed(project: Project, key: str, chance: random.Random) -> None:
    old, new = project.benches[key].name, f"{project.benches[key].name}New"
    project.benches[key].name = new
    if chance.random() < 0.6:
        project.renamed[f"{key}.{old}"] = f"{key}.{new}"


@edit
def benchmark_added(project: Project, key: str, chance: random.Random) -> None:
    new = f"{key}_{chance.randrange(10**9)}"
    project.kernels[new] = Kernel(f"{new}_kernel", 8, is_right=chance.random() < 0.7)
    project.benches[new] = Bench(new.title(), f"{new}_kernel")


@edit
def folder_moved(project: Project, key: str, chance: random.Random) -> None:
    project.folder = f"perf/{project.folder}"


@edit
def size_added(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].sizes.insert(0, max(project.benches[key].sizes) + 1)


@edit
def size_dropped(project: Project, key: str, chance: random.Random) -> None:
    if len(sizes := project.benches[key].sizes) > 1:
        sizes.pop(chance.randrange(len(sizes)))


@edit
def sizes_reordered(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].sizes.reverse()


@edit
def threshold_raised(project: Project, key: str, chance: random.Random) -> None:
    project.benches[key].threshold = 50


@edit
def quarantined(project: Project, key: str, chance: random.Random) -> None:
    project.quarantine.append(rf"^{key}\.")


@edit
def accepted(project: Project, key: str, chance: random.Random) -> None:
    project.accepted.append(key)


def run_case(code: Project, bench: Bench, size: int) -> float | str:
    """The cost, or "skipped", "raised", "mismatched" or "wrong"."""
    kernels = {kernel.function: kernel for kernel in code.kernels.values()}
    if not {bench.function, *bench.imports} <= {*kernels, *code.helpers}:
        return "skipped"
    if bench.sabotage:
        return {"skip": "skipped", "raise": "raised"}[bench.sabotage]
    kernel = kernels[bench.function]
    if kernel.arguments != bench.arguments:
        return "mismatched"
    return kernel.cost * size * bench.scale if kernel.is_right else "wrong"


def regressions(base: Project, head: Project) -> Iterator[str]:
    """Every case that ran before is compared, or is let go by name. A new one must not fail."""
    for key, new in head.benches.items():
        if rf"^{key}\." in base.quarantine:
            continue
        old = base.benches.get(key)
        name = old and f"{key}.{old.name}"
        while name in head.renamed:
            name = head.renamed[name]
        listed = dict.fromkeys(old.sizes, old) if old else {}
        followed = listed if name == f"{key}.{new.name}" else {}
        is_accepted = key in head.accepted
        for size, bench in listed.items():
            is_gone = size not in followed or size not in new.sizes
            if is_gone and not isinstance(run_case(base, bench, size), str) and not is_accepted:
                yield f"{key} {size} removed"
        for size in new.sizes:
            shared, after = run_case(base, new, size), run_case(head, new, size)
            before = shared
            if isinstance(shared, str):
                before = run_case(base, followed[size], size) if size in followed else "skipped"
            if isinstance(before, str):
                if before == "skipped" and after in ("raised", "mismatched", "wrong"):
                    yield f"{key} {size} newly fails"
            elif isinstance(after, str):
                is_removal = after == "skipped" or (after == shared != "wrong")
                if not (is_removal and is_accepted):
                    yield f"{key} {size} {after}"
            else:
                thresholds = [
                    new.threshold,
                    *([followed[size].threshold] if size in followed else []),
                ]
                if after / before > 1 + min(t or 0.1 for t in thresholds) and not is_accepted:
                    yield f"{key} {size} slower"


def files_of(project: Project) -> dict[str, str]:
    package = [f"{name} = None" for name in project.helpers]
    for kernel in project.kernels.values():
        arguments = ", ".join(f"a{index}" for index in range(kernel.arguments))
        result = f"{kernel.cost} * a0, {kernel.is_right}"
        package.append(f"def {kernel.function}({arguments}): return {result}")
    settings = {"preload": [], "renamed": project.renamed, "quarantine": project.quarantine}
    conf = {"version": 1, "project": "toy", "repo": ".", "benchmark_dir": project.folder}
    conf |= {"plugins": [".kernelwatch.plugin"], "environment_type": "kernelwatch"}
    files = {
        "asv.conf.json": json.dumps({**conf, "branches": ["main"], "kernelwatch": settings}),
        ".gitignore": "/env\n__pycache__\n",
        "toy.py": "\n".join(package),
        f"{project.folder}/__init__.py": "",
    }
    for key, bench in project.benches.items():
        stop = {"skip": "raise NotImplementedError", "raise": "raise OSError('no data')"}
        files[f"{project.folder}/{key}.py"] = f"""
import toy
{f"from toy import {', '.join(bench.imports)}" if bench.imports else ""}
class {bench.name}:
    params, threshold = {bench.sizes}, {bench.threshold}
    def setup(self, size):
        self.kernel = toy.{bench.function}
        {stop.get(bench.sabotage or "", "")}
    def track_cost(self, size):
        cost, self.is_right = self.kernel(*[size] * {bench.arguments})
        return cost * {bench.scale}
    def check(self):
        assert self.is_right
"""
    return files


def compose(seed: int) -> tuple[list[Project], list[str], str]:
    """The branch point, main, the branch and their merge; the edits; and how the gate is called."""
    chance, keys = random.Random(seed), ["norm", "gemm"]
    # One benchmark is never edited, so that there is always something to measure.
    start = Project(
        {key: Kernel(f"{key}_kernel", 16) for key in (*keys, "copy")},
        {key: Bench(key.title(), f"{key}_kernel") for key in (*keys, "copy")},
    )

    def drawn(count: int) -> list[tuple[str, str, float]]:
        return [
            (chance.choice(list(EDITS)), chance.choice(keys), chance.random()) for _ in range(count)
        ]

    def edited(project: Project, edits: list[tuple[str, str, float]]) -> Project:
        project = copy.deepcopy(project)
        project.accepted = []
        for name, key, own_seed in edits:
            EDITS[name](project, key, random.Random(own_seed))
        return project

    on_main, ours = drawn(chance.choice([0, 0, 1, 2])), drawn(chance.randint(1, 4))
    main = edited(start, on_main)
    merge = edited(main, ours)
    way = chance.choice(["merge", "merge", "working tree"])
    if way == "working tree":
        merge.accepted = []
    names = [f"main: {name} {key}" for name, key, _ in on_main] + [f"{n} {k}" for n, k, _ in ours]
    return [start, main, edited(start, ours), merge], names, way


def judge(seed: int) -> tuple[int, int, str]:
    """The model's exit code, the gate's, and an account of the pull request."""
    (start, main, branch, merge), names, way = compose(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):

        def git(*arguments: str) -> str:
            identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
            return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

        def write(project: Project) -> None:
            for name in git("ls-files").splitlines():
                Path(name).unlink()
            for name, text in files_of(project).items():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(text)

        def commit(project: Project, *parents: str) -> str:
            write(project)
            git("add", "--all")
            trailers = "".join(f"\nKernelwatch-Accept: ^{key}\\." for key in project.accepted)
            options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
            made = git("commit-tree", git("write-tree"), *options, "-m", f"Change\n{trailers}")
            git("update-ref", "refs/heads/main", made)
            return made

        git("init", "--quiet", "--initial-branch=main")
        root = commit(start)
        tip = commit(branch, root)
        base = commit(main, root)
        if way == "merge":
            commit(merge, base, tip)
        else:
            write(merge)
        with (
            contextlib.redirect_stdout(io.StringIO()) as output,
            contextlib.redirect_stderr(output),
        ):
            exit_code = kernelwatch(["gate", base, *["HEAD"] * (way == "merge")])
    found = list(regressions(main, merge))
    account = f"Seed {seed}, {way}: {'; '.join(names)}\nThe model: {found}\n{output.getvalue()}"
    return int(bool(found)), exit_code, account


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    tally: Counter[tuple[int, int]] = Counter()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        # The workers would import torch only to look for a GPU.
        Path(folder, "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, *sys.path[1:]])
        seeds = range(args.first_seed, args.first_seed + args.count)
        for expected, actual, account in pool.map(judge, seeds):
            tally[expected, actual] += 1
            if expected != actual:
                print(f"Exit {actual} instead of {expected}. {account}", flush=True)
    for (expected, actual), count in sorted(tally.items()):
        print(f"The model says {expected} and the gate {actual}: {count} pull requests")
    return int(any(expected != actual for expected, actual in tally))


if __name__ == "__main__":
    sys.exit(main())
