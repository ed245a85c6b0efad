"""Composes random pull requests, and holds the gate's answer against a model of its rule.

Exits 1 if any answer differs. The edits and the model are in the folder pull_requests.
"""

import argparse
import contextlib
import copy
import io
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from kernelwatch.cli import main as kernelwatch

sys.path.append(str(Path(__file__).resolve().parents[2]))
from scripts.trials.pull_requests.edits import EDITS
from scripts.trials.pull_requests.files import files_of
from scripts.trials.pull_requests.model import is_identical, objections
from scripts.trials.pull_requests.project import KEYS, LAST, Bench, Kernel, Project


def compose(seed: int, has_workers: bool) -> tuple[list[Project], list[str], str]:
    """The branch point, main, the branch and their merge; the edits; and how the gate is called."""
    chance = random.Random(seed)
    kinds = [name for name, edit in EDITS.items() if has_workers or not edit.needs_workers]
    start = Project(
        {key: Kernel(f"{key}_kernel", 16.0) for key in (*KEYS, LAST)},
        {key: Bench("Op", f"{key}_kernel") for key in (*KEYS, LAST)},
    )

    def drawn(count: int) -> list[tuple[str, str, float]]:
        return [(chance.choice(kinds), chance.choice(KEYS), chance.random()) for _ in range(count)]

    def edited(project: Project, edits: list[tuple[str, str, float]]) -> Project:
        project = copy.deepcopy(project)
        project.accepted, project.accepted_names, project.has_debug_build = [], [], False
        for name, key, own_seed in edits:
            EDITS[name].apply(project, key, random.Random(own_seed))
        return project

    # A regression hides what the other edits do, so many pull requests have only one.
    on_main, ours = drawn(chance.choice([0, 0, 1, 2])), drawn(chance.choice([1, 1, 2, 3, 4]))
    for name, key, _ in on_main + ours:
        if prepare := EDITS[name].prepare:
            prepare(start, key, chance)
    main = edited(start, on_main)
    merge = edited(main, ours)
    way = chance.choice(["merge", "merge", "working tree"])
    if way == "working tree":
        merge.accepted, merge.accepted_names = [], []
    names = [f"main: {name} {key}" for name, key, _ in on_main] + [f"{n} {k}" for n, k, _ in ours]
    return [start, main, edited(start, ours), merge], names, way


def git(*arguments: str) -> str:
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    # With one date, a submodule's commit depends on its files alone.
    dates = dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2020-01-01T00:00:00Z")
    command = ["git", *identity, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | dates).strip()


def write(project: Project) -> None:
    for path in map(Path, git("ls-files").splitlines()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, text in files_of(project).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    if Path("vendor").is_dir():
        (store := Path(".git/modules/vendor").resolve()).parent.mkdir(exist_ok=True)
        if store.exists():
            Path("vendor/.git").write_text(f"gitdir: {store}")
        else:
            git("init", "--quiet", "--initial-branch=main", f"--separate-git-dir={store}", "vendor")
        with contextlib.chdir("vendor"):
            git("add", "--all")
            made = git("commit-tree", git("write-tree"), "-m", "Change")
            for name in "HEAD", f"refs/tags/at-{made}":
                git("update-ref", name, made)


def commit(project: Project, *parents: str) -> str:
    write(project)
    git("add", "--all", "--no-warn-embedded-repo")
    texts = *(rf"^{key}\." for key in project.accepted), *project.accepted_names
    trailers = "".join(f"\nKernelwatch-Accept: {text}" for text in texts)
    options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
    made = git("commit-tree", git("write-tree"), *options, "-m", f"Change\n{trailers}")
    git("update-ref", "refs/heads/main", made)
    return made


def gate(*commits: str, **environ: str) -> tuple[str, str]:
    """Returns the answer and the report."""
    with (
        mock.patch.dict(os.environ, environ),
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.redirect_stderr(output),
    ):
        exit_code = kernelwatch(["gate", *commits])
    report = output.getvalue()
    return "identical" if not exit_code and "identical" in report else f"exit {exit_code}", report


def judge(seed: int, has_workers: bool = True) -> tuple[str, str, str]:
    """The model's answer, the gate's, and an account of the pull request."""
    (start, main, branch, merge), names, way = compose(seed, has_workers)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        git("init", "--quiet", "--initial-branch=main")
        root = commit(start)
        tip = commit(branch, root)
        base = commit(main, root)
        cache = {"XDG_CACHE_HOME": f"{folder}/.git/cache"}
        if merge.has_debug_build:
            gate(base, base, DEBUG="1", **cache)
        if way == "merge":
            commit(merge, base, tip)
        else:
            write(merge)
        actual, report = gate(base, *["HEAD"] * (way == "merge"), **cache)
    found = list(objections(main, merge))
    expected = f"exit {min((code for code, _ in found), default=0)}"
    account = f"Seed {seed}, {way}: {'; '.join(names)}\nThe model: {found}\n{report}"
    return "identical" if is_identical(main, merge) else expected, actual, account


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    tally: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        # The workers would import torch only to look for a GPU.
        Path(folder, "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, *sys.path[1:]])
        seeds = range(args.first_seed, args.first_seed + args.count)
        for expected, actual, account in pool.map(judge, seeds):
            tally[expected, actual] += 1
            if expected != actual:
                print(f"The gate says {actual} instead of {expected}. {account}", flush=True)
    for (expected, actual), count in sorted(tally.items()):
        print(f"The model says {expected} and the gate {actual}: {count} pull requests")
    return int(any(expected != actual for expected, actual in tally))


if __name__ == "__main__":
    sys.exit(main())
