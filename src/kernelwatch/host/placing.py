"""Lays a copy of the checkout's benchmarks over a commit's tree.

A benchmark may compile, import or read a file that it finds from its own path. There it must find
the commit's file, and not the checkout's. The copy also outlasts an edit during the command.
"""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from kernelwatch.config.layout import package_paths
from kernelwatch.git.command import Git
from kernelwatch.git.trees import blob_id
from kernelwatch.model.build import Build
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.limits import LARGE_FILE_BYTES
from kernelwatch.model.scripts import folder_of

# Other ignored files are data. These come from a build of whichever commit was checked out then.
_BUILT = re.compile(r"__pycache__|_?build([-_.].*)?|cmake-build.*|.*\.(so[.\d]*|o|a|cubin|ptx|pyc)")


class Snapshot:
    """The files of a build's suite, as they are when this is made."""

    def __init__(self, build: Build) -> None:
        self._folders = _own_folders(build)
        self._contents: dict[Path, bytes] = {}
        self._large: dict[Path, object] = {}
        for path in _files(build, self._folders):
            if (facts := path.stat()).st_size > LARGE_FILE_BYTES:
                self._large[path] = facts.st_size, facts.st_mtime_ns
            else:
                self._contents[path] = path.read_bytes()
        hashes = {path: blob_id(content) for path, content in self._contents.items()}
        self._id = short_hash(hashes, self._large)
        self._programs = {path for path in self._contents if os.access(path, os.X_OK)}

    def placed(self, build: Build, cache: Path, with_own_scripts: bool = False) -> Build:
        """Where a script holds the kernel, the checkout's copy would tell nothing of the commit."""
        suite, tree = replace(build.suite, identity=self._id), build.tree
        if suite.root is not None or not self._contents:
            return replace(build, suite=suite)
        if (
            tree.folder
            and tree.checkout
            and all(tree.checkout in p.parents for p in self._contents)
        ):
            origin, root = tree.checkout, tree.folder
            data = (n for n in tree.ignored if not _BUILT.fullmatch(Path(n).name))
            links = {origin / n: origin / n for n in data if not os.path.lexists(root / n)}
        else:
            # The suite is the same for every commit, and so is what lies around it.
            home = suite.scripts.root.resolve()
            places = Git(home).ask("rev-parse", "--show-toplevel") or home, suite.folder.parent
            origin = root = Path(os.path.commonpath([*places, *self._contents]))
            links = {}
        if not (with_own_scripts and root != origin):
            root = self._view(cache / "suites", origin, root, links)

        def moved(path: Path) -> Path:
            path = path.resolve()
            return root / path.relative_to(origin) if path.is_relative_to(origin) else path

        scripts = replace(suite.scripts, root=moved(suite.scripts.root))
        suite = replace(
            suite, folder=moved(suite.folder), scripts=scripts, root=root, origin=origin
        )
        tree = replace(tree, environ={**tree.environ, "ASV_CONF_DIR": str(scripts.root)})
        return replace(build, suite=suite, tree=tree)

    def _view(self, views: Path, origin: Path, tree: Path, links: dict[Path, Path]) -> Path:
        """Copies the suite's files, since a benchmark resolves its path, and links the others."""
        links |= {path: path for path in self._large}
        parents = {folder for path in (*self._contents, *links) for folder in path.parents}
        folders = sorted(each for each in parents if each.is_relative_to(origin))
        for folder in folders:
            if tree == origin or not any(map(folder.is_relative_to, self._folders)):
                around = (tree / folder.relative_to(origin)).glob("*")
                links |= {folder / each.name: each for each in around if each.name != "__pycache__"}
        links = {k: links[k] for k in sorted(links.keys() - parents - self._contents.keys())}
        if not (view := views / short_hash(self._id, origin, links)).is_dir():
            views.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=views) as scratch:
                self._write(made := Path(scratch, "view"), origin, folders, links)
                # Another command may have been quicker.
                with contextlib.suppress(OSError):
                    made.rename(view)
        return view

    def _write(
        self, view: Path, origin: Path, folders: list[Path], links: Mapping[Path, Path]
    ) -> None:
        for folder in folders:
            (view / folder.relative_to(origin)).mkdir()
        for path, content in self._contents.items():
            (copy := view / path.relative_to(origin)).write_bytes(content)
            copy.chmod(0o755 if path in self._programs else 0o644)
        for path, target in links.items():
            (view / path.relative_to(origin)).symlink_to(target)


def _own_folders(build: Build) -> list[Path]:
    """A script's neighbours are the suite's too, unless they are the project itself."""
    suite, scripts = build.suite, build.suite.scripts

    def is_the_project(folder: Path) -> bool:
        places = package_paths(folder, build.settings.packages)
        return any(map(Path.exists, places)) or (folder / ".git").is_dir()

    beside = ((scripts.root / folder_of(each)).resolve() for each in scripts.patterns)
    classes = [suite.folder.resolve()] if suite.has_classes else []
    return list(dict.fromkeys([*classes, *itertools.filterfalse(is_the_project, beside)]))


def _files(build: Build, own_folders: list[Path]) -> Iterator[Path]:
    tree, scripts = build.tree, build.suite.scripts
    left_out = {tree.checkout / name for name in tree.ignored} if tree.checkout else set()
    for folder in own_folders:
        for parent, folders, names in os.walk(folder, followlinks=True):
            here = Path(parent)
            folders[:] = sorted(
                name
                for name in folders
                if name != "__pycache__" and name[0] != "." and here / name not in left_out
                # A link may lead back up.
                if not here.resolve().is_relative_to((here / name).resolve())
            )
            paths = (here / name for name in sorted(names))
            yield from (path for path in paths if path not in left_out and path.is_file())
    for path in (scripts.root / name for name in scripts.files()):
        yield path.parent.resolve() / path.name
