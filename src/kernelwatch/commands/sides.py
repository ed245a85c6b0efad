"""The two sides that `gate`, `explain` and `bisect` compare, from arguments to subjects."""

import argparse
import contextlib
import functools
import shlex
import shutil
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.gate.procedure import Request
from kernelwatch.gate.setups import Setups, read_setups
from kernelwatch.git.trees import Revision
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.subject import Environment, Subject
from kernelwatch.project.project import Project, Variation, open_project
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


class Pairs:
    """Any two commits of a range as the gate's sides, in environments that are made once."""

    def __init__(
        self,
        project: Project,
        environment: str | None,
        bench: CasePatterns,
        first: str,
        last: str,
        note: Callable[[str], None],
    ) -> None:
        self._project, self._environment, self._bench = project, environment, bench
        self._note = functools.cache(note)
        self._ends = self._setups(first, last)
        self._made: dict[str, list[Environment]] = {}

    def request(self, base: str, head: str) -> Request:
        """To measure even identical sides, and to try even a quarantined case in full."""
        project, ends, setups = self._project, self._ends, self._setups(base, head)
        # What the range edits in the way to build, each commit does in its own way.
        sides = setups.base, setups.head
        variations = [Variation(None, ends.build_recipe(side), ends.packages) for side in sides]
        if (key := repr(variations)) not in self._made:
            # asv's own environments are locked by this name for as long as the command runs.
            name = f"bisect-{len(self._made)}" if self._made else "gate"
            self._made[key] = project.environments(self._environment, name, variations)
        first, second = self._made[key]
        subjects = Subject(base, first, project.suite), Subject(head, second, project.suite)
        return Request(*subjects, setups.without_quarantine(), self._bench, always=True)

    def _setups(self, base: str, head: str) -> Setups:
        git, path = self._project.git, self._project.config_path
        return read_setups(path, Revision(git, base), Revision(git, head), self._note)


def options_for_explain(args: argparse.Namespace) -> str:
    """Those of this command that a hint at `explain` must repeat, each after a space."""
    return "".join(
        f" --{option.replace('_', '-')} {shlex.quote(str(value))}"
        for option in ("python_before", "python_after", "config", "environment")
        if (value := getattr(args, option, None))
    )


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
