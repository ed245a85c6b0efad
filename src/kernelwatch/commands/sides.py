"""The two sides that `gate` and `explain` compare, from arguments to builds."""

import argparse
import contextlib
import shlex
import shutil
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.project.commit_range import CommitRange
from kernelwatch.project.pair import Pair
from kernelwatch.project.project import Project, open_project
from kernelwatch.report.progress import Progress


def add_side_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="the commit to compare against")
    add("head", metavar="HEAD", nargs="?", help="the commit to judge (default: the working tree)")
    add("--python-before", metavar="PATH", help="the interpreter that runs BASE")
    add("--python-after", metavar="PATH", help="the interpreter that runs HEAD")


@contextlib.contextmanager
def open_sides(
    args: argparse.Namespace,
    progress: Progress,
    note: Callable[[str], None],
    prepare: Callable[[Project], None] | None = None,
) -> Iterator[tuple[Project, Pair]]:
    pythons = _interpreter(args.python_before, "before"), _interpreter(args.python_after, "after")
    with open_project(args.config, args.environment, progress.say) as project:
        if prepare:
            prepare(project)
        ends = project.commit(args.base), args.head and project.commit(args.head)
        if ends[1] is None and not (project.git.folder / ".git").exists():
            raise UsageError('"repo" in asv.conf.json is no local checkout, so name HEAD too')
        with CommitRange(project, ends, note, pythons) as commits, commits.pair(*ends) as pair:
            yield project, pair


def options_for_explain(args: argparse.Namespace) -> str:
    """Returns the options that a hint at `explain` must repeat, each after a space."""
    return "".join(
        f" --{option.replace('_', '-')} {shlex.quote(str(value))}"
        for option in ("python_before", "python_after", "config", "environment", "via")
        if (value := getattr(args, option, None))
    )


@contextlib.contextmanager
def ended_like_an_interrupt() -> Iterator[None]:
    """Takes SIGTERM for Ctrl-C, since that is how `timeout` and most CI systems end a job."""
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
