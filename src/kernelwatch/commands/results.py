"""Keep results on a branch of origin. Every action merges, and none forces a push."""

import argparse
import functools
from pathlib import Path

from kernelwatch.ci.results_branch.archive import Archive, write_archive
from kernelwatch.ci.results_branch.branch import ResultsBranch
from kernelwatch.ci.results_branch.copies import Copy, missing_files, updates
from kernelwatch.ci.results_branch.folder import Folder
from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git
from kernelwatch.host.locks import results_turn
from kernelwatch.model.units import counted
from kernelwatch.project.config import load_conf
from kernelwatch.report.terminal import show, warn

# Each message once: a push that is tried again merges again.
_warn = functools.cache(warn)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    fetch = actions.add_parser("fetch", help="add the branch's results to the results folder")
    store = actions.add_parser("store", help="add the folder's or an archive's to the branch")
    pack = actions.add_parser("pack", help="archive what the branch lacks, for another job")
    fetch.set_defaults(archive=None)
    store.add_argument("archive", metavar="ARCHIVE", type=Path, nargs="?", help="made by pack")
    pack.add_argument("archive", metavar="ARCHIVE", type=Path, help="the zip file to write")
    for action in (fetch, store, pack):
        action.add_argument("--branch", default="results", help="default: results")
        action.add_argument("--config", metavar="FILE", type=Path, help="default: asv.conf.json")


def run(args: argparse.Namespace) -> int:
    _warn.cache_clear()
    archive = args.archive and args.archive.absolute()
    conf = load_conf(args.config)
    if args.branch in conf.branches:
        raise UsageError(f"the branch {args.branch} holds the project, not its results")
    root = Path(conf.results_dir)
    branch = ResultsBranch(Git(Path(Git(Path())("rev-parse", "--show-toplevel"))), args.branch)
    try:
        with results_turn(root, show):
            if args.action == "store" and archive:
                _store(branch, Archive(archive, _warn))
                return 0
            folder = Folder(root)
            if args.action == "fetch":
                _fetch(branch, folder)
            elif args.action == "pack":
                _pack(branch, folder, archive)
            elif folder.ids:
                _store(branch, folder)
            else:
                raise UsageError(f"{root} holds no results; `asv run` writes them")
            folder.remember()
    except OSError as error:
        raise UsageError(f"{error.filename or root}: {error.strerror}") from error
    return 0


def _fetch(branch: ResultsBranch, folder: Folder) -> None:
    snapshot = branch.fetch(with_files=True)
    if snapshot.commit is None:
        show(f"origin has no branch {branch.name} yet: the first store creates it")
        return
    written = []
    for path, content in updates(folder, snapshot, _warn):
        folder.write(path, content, _warn)
        written.append(path)
    show(f"Fetched {counted(len(written), 'file')} from origin/{branch.name}")


def _store(branch: ResultsBranch, source: Copy) -> None:
    stored = branch.store(source, _warn)
    show(f"Stored {counted(len(stored), 'file')} on origin/{branch.name}")


def _pack(branch: ResultsBranch, folder: Folder, archive: Path) -> None:
    files = missing_files(branch.fetch(), folder)
    write_archive(archive, files)
    show(f"Packed {counted(len(files), 'file')} into {archive}")
