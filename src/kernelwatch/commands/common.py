"""What several subcommands do alike with their arguments and output."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kernelwatch.errors import writing
from kernelwatch.store.files import write_atomically

_Found = TypeVar("_Found")
_Files = list[tuple[Path, Callable[[_Found], str]]]


def report_files(*wanted: tuple[Path | None, Callable[[_Found], str]]) -> _Files[_Found]:
    """Empties them now, so a wrong path costs no measurement and nothing stale survives a crash."""
    files = [(path.absolute(), render) for path, render in wanted if path is not None]
    write_reports([(path, str) for path, _ in files], "")
    return files


def write_reports(files: _Files[_Found], found: _Found) -> None:
    for path, render in files:
        with writing(path):
            write_atomically(path, render(found).encode(errors="replace"))


def add_project_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", type=Path, help="default: asv.conf.json")
    add("--environment", "-E", metavar="NAME", help="which one, if the matrix has several")


def add_results_argument(parser: argparse.ArgumentParser) -> None:
    about = "an asv results folder (default: results_dir of ./asv.conf.json)"
    parser.add_argument("--results", type=Path, metavar="DIR", help=about)
