"""The programs that the "scripts" setting names. Each hands calls to a timer."""

import glob
import itertools
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from kernelwatch.model.case import Benchmark

MARK = b"perf_report"
_WHOLE = "time_script"
_PYTEST = "-m", "pytest"

# A file or a pattern, or the interpreter's arguments.
Entry = str | Sequence[str]


@dataclass(frozen=True)
class Program:
    file: str  # relative to asv.conf.json. Of a run of pytest, it is one file of tests
    arguments: tuple[str, ...]  # the interpreter's

    @property
    def is_pytest(self) -> bool:
        return self.arguments[:2] == _PYTEST

    @property
    def options(self) -> tuple[str, ...]:
        """These are the arguments for the program itself."""
        own = self.arguments[2 if self.arguments[0] == "-m" else 1 :]
        places = _places(self.arguments) if self.is_pytest else []
        return tuple(each for each in own if each.partition("::")[0] not in places)

    @property
    def script(self) -> str:
        """This is how its benchmarks refer to it."""
        return f"{self.file} {shlex.join(self.options)}".rstrip()


@dataclass(frozen=True)
class Scripts:
    root: Path  # the folder of asv.conf.json
    patterns: tuple[Entry, ...] = ()

    @cached_property
    def programs(self) -> dict[str, Program]:
        found = (program for entry in self.patterns for program in self.programs_of(entry))
        return {each.script: each for each in sorted(found, key=lambda each: each.script)}

    def files(self) -> list[str]:
        """They are relative to the root."""
        return sorted({file for entry in self.patterns for file in self.matching(entry)})

    def matching(self, entry: Entry) -> list[str]:
        return [program.file for program in self.programs_of(entry)]

    def programs_of(self, entry: Entry) -> list[Program]:
        if isinstance(entry, str):
            return [Program(file, (file,)) for file in self._files_of(entry)]
        places = _places(entry)
        if tuple(entry[:2]) == _PYTEST:
            files = (file for place in places for file in self._tests_in(place))
        else:
            files = (posixpath.normpath(each) for each in places if (self.root / each).is_file())
        return [Program(file, tuple(entry)) for file in files]

    def lie_in(self, folder: Path) -> list[PurePosixPath]:
        """Lists the scripts within the folder, relative to it."""
        paths, folder = ((self.root / name).resolve() for name in self.files()), folder.resolve()
        return [PurePosixPath(p.relative_to(folder)) for p in paths if p.is_relative_to(folder)]

    def _files_of(self, pattern: str) -> list[str]:
        """A wildcard passes over the helpers that lie among scripts."""
        if (self.root / pattern).is_file():
            return [posixpath.normpath(pattern)]
        return [name for name in self._glob(pattern) if MARK in (self.root / name).read_bytes()]

    def _tests_in(self, place: str) -> list[str]:
        """pytest's own settings decide later which of these it collects."""
        if (self.root / place).is_file():
            return [posixpath.normpath(place)]
        names = self._glob(f"{glob.escape(place)}/**/*.py")
        return [n for n in names if posixpath.basename(n) not in ("conftest.py", "__init__.py")]

    def _glob(self, pattern: str) -> list[str]:
        names = glob.glob(pattern, root_dir=self.root, recursive=True)  # noqa: PTH207
        files = (name for name in names if name.endswith(".py") and (self.root / name).is_file())
        return sorted(map(posixpath.normpath, files))


def _places(arguments: Sequence[str]) -> list[str]:
    """Lists the files or folders that the interpreter's arguments may stand for."""
    if arguments[0] != "-m":
        return [arguments[0]]
    if arguments[1] != "pytest":
        path = arguments[1].replace(".", "/")
        return [f"{path}.py", f"{path}/__main__.py", f"src/{path}.py", f"src/{path}/__main__.py"]
    pairs = list(itertools.pairwise(each.partition("::")[0] for each in arguments[1:]))
    # What follows an option is its value, unless nothing else can be the tests.
    certain = [word for before, word in pairs if "-" not in (word[:1], before[:1])]
    words = [word for _, word in pairs if not word.startswith("-")]
    return certain or [word for word in words if "/" in word or word.endswith(".py")] or ["."]


def folder_of(entry: Entry) -> str:
    """Returns the folder that holds all of its programs, and the files that they may import."""
    places = [entry] if isinstance(entry, str) else _places(entry)
    if not isinstance(entry, str) and tuple(entry[:2]) == _PYTEST:
        folders = (posixpath.dirname(each) if each.endswith(".py") else each for each in places)
        return posixpath.commonpath(list(folders)) or "."
    parents = PurePosixPath(places[0]).parent.parts
    return str(PurePosixPath(*itertools.takewhile(lambda p: not re.search(r"[*?[]", p), parents)))


def as_name(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_")


def module_name(script: str) -> str:
    return ".".join(filter(None, map(as_name, script.removesuffix(".py").split("/"))))


def stand_in(script: str) -> Benchmark:
    """It stands for the plots that a script does not get to. Its one case tells why."""
    name = f"{module_name(script)}.{_WHOLE}"
    entry = {"name": name, "type": "time", "unit": "seconds", "version": "", "script": script}
    return Benchmark.from_entry({**entry, "params": [], "param_names": [], "code": ""})


def is_stand_in(benchmark: Benchmark) -> bool:
    return benchmark.script is not None and benchmark.name.endswith(f".{_WHOLE}")
