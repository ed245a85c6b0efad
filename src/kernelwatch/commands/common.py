"""What several subcommands do alike with their arguments and output."""

import argparse
from pathlib import Path
from typing import TypeVar

from kernelwatch.errors import writing
from kernelwatch.store.files import write_atomically

_Render = TypeVar("_Render")


def write_report(path: Path, text: str) -> None:
    with writing(path):
        write_atomically(path, text.encode(errors="replace"))


def report_files(*wanted: tuple[Path | None, _Render]) -> list[tuple[Path, _Render]]:
    """Empties them now, so a wrong path costs no measurement and nothing stale survives a crash."""
    files = [(path.absolute(), render) for path, render in wanted if path is not None]
    for path, _ in files:
        write_report(path, "")
    return files


def add_project_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", type=Path, help="default: asv.conf.json")
    add("--environment", "-E", metavar="NAME", help="which one, if the matrix has several")


def add_results_argument(parser: argparse.ArgumentParser) -> None:
    about = "an asv results folder (default: results_dir of ./asv.conf.json)"
    parser.add_argument("--results", type=Path, metavar="DIR", help=about)
