"""The two sides that `gate` and `explain` compare, from the command line to their subjects."""

import argparse
import contextlib
import shutil
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.gate.procedure import Request
from kernelwatch.gate.setups import read_setups
from kernelwatch.git.trees import Revision
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.subject import Subject
from kernelwatch.plugin.project.project import Project, Variation, open_project
from kernelwatch.report.progress import Progress


def add_side_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="the commit to compare against")
    add("head", metavar="HEAD", nargs="?", help="the commit to judge (default: the working tree)")
    add("--python-before", metavar="PATH", help="the interpreter that runs BASE")
    add("--python-after", metavar="PATH", help="the interpreter that runs HEAD")


@contextlib.contextmanager
def open_sides(
    args: argparse.Namespace, progress: Progress, note: Callable[[str], None]
) -> Iterator[tuple[Project, Request]]:
    bench = CasePatterns(args.bench, "--bench")
    pythons = [_interpreter(args.python_before, "before"), _interpreter(args.python_after, "after")]
    with open_project(args.config, progress.say) as project:
        git = project.git
        base, head = project.commit(args.base), args.head and project.commit(args.head)
        if head is None and not (git.folder / ".git").exists():
            raise UsageError('"repo" in asv.conf.json is no local checkout, so name HEAD too')
        setups = read_setups(project.config_path, Revision(git, base), Revision(git, head), note)
        variations = [
            Variation(python, setups.build_recipe(side), setups.packages)
            for python, side in zip(pythons, (setups.base, setups.head), strict=True)
        ]
        first, second = project.environments(args.environment, "gate", variations)
        subjects = Subject(base, first, project.suite), Subject(head, second, project.suite)
        yield project, Request(*subjects, setups, bench, interpreters=pythons)


@contextlib.contextmanager
def ended_like_an_interrupt() -> Iterator[None]:
    """By SIGTERM, which is how `timeout` and most CI systems end a job."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _interpreter(path: str | None, side: str) -> str | None:
    if path is None:
        return None
    if (found := shutil.which(Path(path).expanduser())) is None:
        hint = f"; did you mean {Path(path, 'bin/python')}?" if Path(path).is_dir() else ""
        raise UsageError(f"--python-{side}: there is no program {path}{hint}")
    # Not resolved: a virtual environment's interpreter is a link that leads out of it.
    return str(Path(found).absolute())
