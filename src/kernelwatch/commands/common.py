"""What several subcommands do alike with their arguments and output."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.store.files import write_atomically


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def write_report(path: Path, text: str) -> None:
    with writing(path):
        write_atomically(path, text.encode(errors="replace"))


def add_project_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", type=Path, help="default: asv.conf.json")
    add("--environment", "-E", metavar="NAME", help="which one, if the matrix has several")


def add_results_argument(parser: argparse.ArgumentParser) -> None:
    about = "an asv results folder (default: results_dir of ./asv.conf.json)"
    parser.add_argument("--results", type=Path, metavar="DIR", help=about)
