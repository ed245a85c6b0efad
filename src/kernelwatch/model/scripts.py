"""The files that the "scripts" setting names: those with `triton.testing.perf_report` plots."""

import glob
import itertools
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kernelwatch.model.case import Benchmark

MARK = b"perf_report"
_WHOLE = "time_script"


@dataclass(frozen=True)
class Scripts:
    root: Path  # the folder of asv.conf.json
    patterns: tuple[str, ...] = ()

    def files(self) -> list[str]:
        """They are relative to the root."""
        return sorted({file for pattern in self.patterns for file in self.matching(pattern)})

    def matching(self, pattern: str) -> list[str]:
        """A wildcard passes over the helpers that lie among scripts."""
        if (self.root / pattern).is_file():
            return [posixpath.normpath(pattern)]
        return [
            posixpath.normpath(name)
            for name in glob.glob(pattern, root_dir=self.root, recursive=True)  # noqa: PTH207
            if name.endswith(".py") and (path := self.root / name).is_file()
            if MARK in path.read_bytes()
        ]

    def lie_in(self, folder: Path) -> list[PurePosixPath]:
        """Lists the scripts within the folder, relative to it."""
        paths, folder = ((self.root / name).resolve() for name in self.files()), folder.resolve()
        return [PurePosixPath(p.relative_to(folder)) for p in paths if p.is_relative_to(folder)]


def folder_of(pattern: str) -> str:
    """Returns the folder that holds all of its matches, and the files that they may import."""
    parents = PurePosixPath(pattern).parent.parts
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
