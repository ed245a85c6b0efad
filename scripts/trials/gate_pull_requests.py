"""Composes random pull requests, and holds the gate's exit code against a model of its rule.

The model knows nothing of the gate's code. It describes a project as a few kernels and the
benchmarks that call them, and says for itself which cases run, at what cost. Exits 1 if any exit
code differs.

A new kind of edit needs a field of `Project` and an `@edit` that sets it. `run_case` says what the
field does to a case, `objections` what the gate must make of that, and a `@writer` adds its files.
"""

import argparse
import contextlib
import copy
import io
import json
import os
import random
import re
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


@dataclass(frozen=True)
class Name:
    """Stands for a class, or with `size` for one of its cases."""

    module: str
    bench: str
    size: int | None
    is_escaped: bool

    def __str__(self) -> str:
        text = f"{self.module}.{self.bench}" + (f".track_cost({self.size})" if self.size else "")
        return re.escape(text) if self.is_escaped else text

    def covers(self, bench: str, size: int) -> bool:
        return bench == f"{self.module}.{self.bench}" and self.size in (None, size)


@dataclass
class Project:
    kernels: dict[str, Kernel]
    benches: dict[str, Bench]  # by the kernel that they were written for
    helpers: list[str] = field(default_factory=list)
    folder: str = "benchmarks"
    renamed: dict[str, str] = field(default_factory=dict)
    quarantine: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # modules, by a regular expression
    accepted_names: list[Name] = field(default_factory=list)
    thresholds: dict[Name, float] = field(default_factory=dict)
    pin: int = 1
    broken_by_pin: list[str] = field(default_factory=list)  # kernels, at any commit


Edit = Callable[[Project, str, random.Random], None]
EDITS: dict[str, Edit] = {}
Writer = Callable[[Project], dict[str, str]]
WRITERS: list[Writer] = []
FAILURES = "raised", "mismatched", "wrong", "broken"
# Their classes have one name, so the names of the first one's cases are part of the second's.
KEYS = ["norm", "fused_norm"]
PACKAGE = """
import os
def library(kernel):
    if os.path.exists(f"{os.environ['ASV_CONF_DIR']}/installed/breaks_{kernel}"):
        raise LookupError("the library has changed")
    return 1
"""


def edit(function: Edit) -> Edit:
    EDITS[function.__name__] = function
    return function


def writer(function: Writer) -> Writer:
    WRITERS.append(function)
    return function


def name_in(project: Project, key: str, chance: random.Random) -> Name:
    bench = project.benches[key]
    return Name(key, bench.name, chance.choice([None, *bench.sizes]), chance.random() < 0.5)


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


@edit
def slower_and_a_name_accepted(project: Project, key: str, chance: random.Random) -> None:
    for each in chance.choice([[key], KEYS]):
        project.kernels[each].cost *= 2
    project.accepted_names.append(name_in(project, key, chance))


@edit
def name_accepted(project: Project, key: str, chance: random.Random) -> None:
    project.accepted_names.append(name_in(project, key, chance))


@edit
def slightly_slower_and_a_threshold_set(project: Project, key: str, chance: random.Random) -> None:
    project.kernels[chance.choice(KEYS)].cost *= 1.04
    project.thresholds[name_in(project, key, chance)] = chance.choice([0.01, 0.01, 50])


@edit
def pin_raised(project: Project, key: str, chance: random.Random) -> None:
    project.pin += 1
    if chance.random() < 0.6:
        project.broken_by_pin.append(key)


def run_case(code: Project, bench: Bench, size: int, installed: Project) -> float | str:
    """The cost, "skipped" or one of `FAILURES`, in the environment that `installed` pins."""
    kernels = {kernel.function: key for key, kernel in code.kernels.items()}
    if not {bench.function, *bench.imports} <= {*kernels, *code.helpers}:
        return "skipped"
    if bench.sabotage:
        return {"skip": "skipped", "raise": "raised"}[bench.sabotage]
    kernel = code.kernels[kernels[bench.function]]
    if kernel.arguments != bench.arguments:
        return "mismatched"
    if kernels[bench.function] in installed.broken_by_pin:
        return "broken"
    return kernel.cost * size * bench.scale if kernel.is_right else "wrong"


def threshold_of(project: Project, key: str, size: int) -> float:
    bench = project.benches[key]
    own = (
        to for name, to in project.thresholds.items() if name.covers(f"{key}.{bench.name}", size)
    )
    return next(own, bench.threshold or 0.1)


def objections(base: Project, head: Project) -> Iterator[tuple[int, str]]:
    """Yields exit codes with their reasons.

    Every case that ran before is compared, or is let go by name. A new one must not fail. Under
    other pins than its own, a case that fails at BASE may have run before.
    """
    for key, new in head.benches.items():
        if rf"^{key}\." in base.quarantine:
            continue
        old = base.benches.get(key)
        old_name, name = f"{key}.{old and old.name}", f"{key}.{new.name}"
        while old_name in head.renamed:
            old_name = head.renamed[old_name]
        listed = dict.fromkeys(old.sizes, old) if old else {}
        followed = listed if old_name == name else {}

        def is_accepted(name: str, size: int, key: str = key) -> bool:
            return key in head.accepted or any(n.covers(name, size) for n in head.accepted_names)

        for size, bench in listed.items():
            if (size in followed and size in new.sizes) or is_accepted(old_name, size):
                continue
            if not isinstance(before := run_case(base, bench, size, head), str):
                yield 1, f"{key} {size} removed"
            elif before in FAILURES and base.pin != head.pin:
                yield 2, f"{key} {size} removed, and {before} under the new pin"
        for size in new.sizes:
            shared, after = (run_case(side, new, size, head) for side in (base, head))
            before, is_let_go = shared, is_accepted(name, size)
            if isinstance(shared, str):
                before = run_case(base, listed[size], size, head) if size in followed else "skipped"
            if isinstance(before, str):
                if before == "skipped" and after in FAILURES:
                    yield 1, f"{key} {size} newly fails"
                elif before in FAILURES and base.pin != head.pin and not is_let_go:
                    yield 2, f"{key} {size} {before} under the new pin"
            elif isinstance(after, str):
                is_removal = after == "skipped" or (after == shared != "wrong")
                if not (is_removal and is_let_go):
                    yield 1, f"{key} {size} {after}"
            else:
                sides = [head, base] if size in followed else [head]
                threshold = min(threshold_of(side, key, size) for side in sides)
                if after / before > 1 + threshold and not is_let_go:
                    yield 1, f"{key} {size} slower"


@writer
def package(project: Project) -> dict[str, str]:
    lines = [PACKAGE, *(f"{name} = None" for name in project.helpers)]
    for key, kernel in project.kernels.items():
        arguments = ", ".join(f"a{index}" for index in range(kernel.arguments))
        result = f"library({key!r}) * {kernel.cost} * a0, {kernel.is_right}"
        lines.append(f"def {kernel.function}({arguments}): return {result}")
    return {"toy.py": "\n".join(lines)}


@writer
def environment(project: Project) -> dict[str, str]:
    """git ignores the folder, so both sides see what the last one left there."""
    installed = {f"installed/breaks_{key}": "" for key in project.broken_by_pin}
    return {"requirements.txt": f"library=={project.pin}", **installed}


@writer
def configuration(project: Project) -> dict[str, str]:
    settings = {"preload": [], "renamed": project.renamed, "quarantine": project.quarantine}
    settings["thresholds"] = {str(name): to for name, to in project.thresholds.items()}
    conf = {"version": 1, "project": "toy", "repo": ".", "benchmark_dir": project.folder}
    conf |= {"plugins": [".kernelwatch.plugin"], "environment_type": "kernelwatch"}
    return {
        "asv.conf.json": json.dumps({**conf, "branches": ["main"], "kernelwatch": settings}),
        ".gitignore": "/env\n/installed\n__pycache__\n",
    }


@writer
def benchmarks(project: Project) -> dict[str, str]:
    files = {f"{project.folder}/__init__.py": ""}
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
    chance = random.Random(seed)
    # One benchmark is never edited, so that there is always something to measure.
    start = Project(
        {key: Kernel(f"{key}_kernel", 16) for key in (*KEYS, "copy")},
        {key: Bench("Op", f"{key}_kernel") for key in (*KEYS, "copy")},
    )

    def drawn(count: int) -> list[tuple[str, str, float]]:
        return [
            (chance.choice(list(EDITS)), chance.choice(KEYS), chance.random()) for _ in range(count)
        ]

    def edited(project: Project, edits: list[tuple[str, str, float]]) -> Project:
        project = copy.deepcopy(project)
        project.accepted, project.accepted_names = [], []
        for name, key, own_seed in edits:
            EDITS[name](project, key, random.Random(own_seed))
        return project

    on_main, ours = drawn(chance.choice([0, 0, 1, 2])), drawn(chance.randint(1, 4))
    main = edited(start, on_main)
    merge = edited(main, ours)
    way = chance.choice(["merge", "merge", "working tree"])
    if way == "working tree":
        merge.accepted, merge.accepted_names = [], []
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
            for name, text in (item for each in WRITERS for item in each(project).items()):
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(text)

        def commit(project: Project, *parents: str) -> str:
            write(project)
            git("add", "--all")
            texts = *(rf"^{key}\." for key in project.accepted), *project.accepted_names
            trailers = "".join(f"\nKernelwatch-Accept: {text}" for text in texts)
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
    found = list(objections(main, merge))
    account = f"Seed {seed}, {way}: {'; '.join(names)}\nThe model: {found}\n{output.getvalue()}"
    return min((code for code, _ in found), default=0), exit_code, account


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
