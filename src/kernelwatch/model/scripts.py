"""The programs that the "scripts" setting names. Each hands calls to a timer."""

import glob
import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from kernelwatch.model.case import Benchmark
from kernelwatch.model.known_timers import KNOWN_TIMERS
from kernelwatch.model.settings import Settings

_IMPORT = re.compile(r"^\s*(?:from\s+\.*([\w.]*)\s+)?import\s+\(?\s*([\w., ]+)", re.MULTILINE)
# The other timers go by a word that says little, so a file is known by how it gets at them.
_SIGNS_OF_A_TIMER = (
    *(name.rpartition(".")[2] for name in KNOWN_TIMERS if re.search(r"\.(do_bench|bench_)", name)),
    *("perf_report", "torch.utils.benchmark", "torch.utils import benchmark", "cupyx.profiler"),
    "benchmarker.",
)
_WHOLE = "time_script"
DOES_NOT_FAIL = "does not fail at this commit"
_PYTEST = "-m", "pytest"
_TAKES_A_VALUE = re.compile(r"-(?![qsvx]+$)[^=]*")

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
    def tests(self) -> list[str]:
        """These are the files, folders or ids that pytest is given for this file."""
        places = _places(self.arguments)
        given = [each for each in self.arguments[2:] if each.partition("::")[0] in places]
        return [e for e in given or places if Path(self.file).is_relative_to(e.partition("::")[0])]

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
    timers: tuple[str, ...] = ()  # the project's own

    @classmethod
    def of(cls, root: Path, settings: Settings) -> "Scripts":
        return cls(root, tuple(settings.scripts), tuple(settings.timers))

    @cached_property
    def programs(self) -> dict[str, Program]:
        found = (program for entry in self.patterns for program in self.programs_of(entry))
        return {each.script: each for each in sorted(found, key=lambda each: each.script)}

    def program(self, script: str) -> Program:
        """The file need not exist, as at an old commit."""
        lists = (each for each in self.patterns if not isinstance(each, str))
        found = (each for entry in lists for each in self.programs_of(entry))
        return next((each for each in found if each.script == script), Program(script, (script,)))

    def files(self) -> list[str]:
        """They are relative to the root."""
        return sorted({each.file for each in self.programs.values()})

    def that_may_match(self, patterns: Sequence[str]) -> list[str]:
        """A pattern that starts with part of a program's name is for those that mention that."""
        names = {script: module_name(script) for script in self.programs}
        choices = (c for each in patterns for c in re.sub(r"\(.*?\)", "(", each).split("|"))
        found: set[str] = set()
        words_in = cache(lambda file: as_name(self._text(file)))
        mentions = cache(lambda file, word: word in words_in(file))
        for choice in choices if patterns else [""]:
            start = re.match(r"(?:[\^.]|\\[b.]|\w(?![*?{]))*", choice)
            words = re.findall(r"\w+", start[0].replace("\\b", ".") if start else "")
            if ends := [a for a, b in itertools.pairwise(words) if re.match("(time|track)_", b)]:
                # A benchmark's own name follows that of its program.
                ending = re.compile(rf"{ends[0]}($|\.time_|\.track_)")
                found |= {script for script, name in names.items() if ending.search(name)}
                continue
            words = [word for word in words if any(word in name for name in names.values())]
            for script, name in names.items():
                file, lacking = self.programs[script].file, (w for w in words if w not in name)
                if all(any(mentions(f, word) for f in self._behind(file)) for word in lacking):
                    found.add(script)
        return [script for script in names if script in found]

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
        signs = *_SIGNS_OF_A_TIMER, *(name.rpartition(".")[2] for name in self.timers)
        texts = {name: self._text(name) for name in self._glob(pattern)}
        has_a_sign = cache(lambda file: any(map(self._text(file).__contains__, signs)))
        imported = {each for name in texts for each in self._imports_of(name)}

        def is_a_program(name: str) -> bool:
            if name in imported and "__main__" not in texts[name]:
                return "perf_report" in texts[name]
            return any(map(has_a_sign, self._behind(name)))

        return list(filter(is_a_program, texts))

    def _behind(self, name: str) -> Iterator[str]:
        """Yields the file, and the project's modules that it leads to, with the nearest first."""
        names, seen = [name], {name}
        for each in names:
            yield each
            names += (new := set(self._imports_of(each)) - seen)
            seen |= new

    @cached_property
    def _imports(self) -> dict[str, list[str]]:
        return {}

    def _imports_of(self, name: str) -> list[str]:
        if name not in self._imports:
            found = _IMPORT.findall(self._text(name))
            pairs = [(package, n) for package, last in found for n in re.findall(r"[\w.]+", last)]
            modules = {m.strip(".").replace(".", "/") for p, n in pairs for m in (p, f"{p}.{n}")}
            folders = dict.fromkeys([posixpath.dirname(name), ""])
            files = [f"{m}{end}" for m in modules if m for end in (".py", "/__init__.py")]
            paths = (posixpath.join(folder, file) for folder in folders for file in files)
            self._imports[name] = [each for each in paths if (self.root / each).is_file()]
        return self._imports[name]

    def _text(self, name: str) -> str:
        return (self.root / name).read_text(errors="replace")

    def _tests_in(self, place: str) -> list[str]:
        """pytest's own settings decide later which of these it collects."""
        if (self.root / place).is_file():
            return [posixpath.normpath(place)]
        names = self._glob("**/*test*.py" if place == "." else f"{glob.escape(place)}/**/*.py")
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
    certain = [w for before, w in pairs if w[:1] != "-" and not _TAKES_A_VALUE.fullmatch(before)]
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
    """Its options are part of the last word."""
    file, _, options = script.partition(".py ")
    name = ".".join(filter(None, map(as_name, file.removesuffix(".py").split("/"))))
    return f"{name}_{as_name(options)}" if options else name


def stand_in(script: str, error: str = "") -> Benchmark:
    """It stands for the cases that a script does not get to. Its one case tells why."""
    name = f"{module_name(script)}.{_WHOLE}"
    entry = {"name": name, "type": "time", "unit": "seconds", "version": "", "script": script}
    return Benchmark.from_entry(
        {**entry, "params": [], "param_names": [], "code": "", "doc": error}
    )


def is_stand_in(benchmark: Benchmark) -> bool:
    return benchmark.script is not None and benchmark.name.endswith(f".{_WHOLE}")
