"""Carries the working tree's edits over to the folder of its last build, to build on from there.

Build tools go by file times, miss headers and leave the outputs of deleted files. So the contents
decide here what is out of date, and an edited header touches all that include it. A clean build
follows an added or deleted source, an edit to anything but sources, Python and prose, and a command
that rewrote no library or failed with anything but a compiler's error in the edited source.
"""

import functools
import itertools
import json
import re
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from asv.util import ProcessError
from filelock import FileLock, Timeout

from kernelwatch.git.command import Git
from kernelwatch.git.trees import Revision, listing
from kernelwatch.store.files import read_if_present

_UNITS = ".c", ".cc", ".cpp", ".cxx", ".cu", ".hip"
_CODE = *_UNITS, ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl"
_RECIPE = re.compile(r"(setup|.*build.*)\.py|CMakeLists\.txt|.*\.(cmake|mk|sh|build|toml)|Makefile")
_BESIDE_THE_CODE = re.compile(r"(bench|test|doc|example).*/.*\.py|.*\.(md|rst)")
_REPORTS = ".json", ".log", ".csv"
_lock = functools.cache(lambda path: FileLock(path, thread_local=False))


def claimed(folder: Path) -> Path:
    """Returns the first of its numbered copies that no other process uses. It stays claimed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            _lock(f"{folder}-{number}.lock").acquire(blocking=False)
        except Timeout:
            continue
        break
    return Path(f"{folder}-{number}")


class Rebuild:
    def __init__(self, revision: Revision, tree: Path, packages: Iterable[str]) -> None:
        self._revision, self._tree, self._packages = revision, tree, set(packages)
        self._record = tree.with_name("sources.json")
        self._built = json.loads(read_if_present(self._record) or "{}")
        self._now = {name: [each.mode, each.blob] for name, each in revision.entries.items()}

    @property
    def is_needed(self) -> bool:
        return bool(self._built != self._now)

    def note_built(self, but_for: Iterable[str] = ()) -> None:
        self._record.write_text(json.dumps(self._now | {name: [] for name in but_for}))

    def attempt(self, build: Callable[[], None]) -> bool:
        """Returns False if only a clean build will do."""
        if not self._built:
            return False
        # Some tools compare whole seconds.
        time.sleep(min(1, max(0, self._record.stat().st_mtime + 1 - time.time())))
        # A build that is killed leaves nothing to build on.
        self._record.unlink()
        edited = self._edited()
        code = [name for name in edited if name.endswith(_CODE)]
        if not all(map(self._is_plain, edited)):
            return False
        self._copy(edited)
        if not self._touch_includers(code):
            return False
        outputs = self._outputs()
        try:
            build()
        except ProcessError as error:
            printed = f"{error.stdout}\n{error.stderr}"
            if any(re.search(rf"{re.escape(Path(n).name)}[:(]\d.*error", printed) for n in code):
                self.note_built(but_for=edited)
                raise
            # The command may only work once in a folder.
            return False
        # A command may also pass over whatever exists.
        return not code or self._outputs() != outputs

    def _edited(self) -> list[str]:
        def was_rewritten(name: str) -> bool:
            copy, source = self._tree / name, self._revision.git.folder / name
            is_copied = source.is_file() and not copy.is_symlink()
            return is_copied and read_if_present(copy) != source.read_bytes()

        names = sorted(self._built.keys() | self._now.keys())
        return [n for n in names if self._built.get(n) != self._now.get(n) or was_rewritten(n)]

    def _is_plain(self, name: str) -> bool:
        is_in_package = not self._packages.isdisjoint(name.removesuffix(".py").split("/"))
        is_report = name.endswith(_REPORTS) and name not in self._tracked
        if (self._revision.git.folder / name).is_symlink() or (self._tree / name).is_symlink():
            return False
        if name.endswith(_CODE):
            return name in self._built and name in self._now
        if _RECIPE.fullmatch(last := Path(name).name) or last in self._recipes:
            return False
        if is_in_package:
            # A recipe that imports the package may take its flags from there.
            modules = "|".join(map(re.escape, [*self._packages, Path(name).stem]))
            is_imported = re.search(rf"(import|from|-m) \.*({modules})\b", self._recipes)
            return name.endswith(".py") and name in self._now and not is_imported
        return is_report or bool(_BESIDE_THE_CODE.fullmatch(name))

    @functools.cached_property
    def _tracked(self) -> set[str]:
        return set(listing(self._revision.git))

    @functools.cached_property
    def _recipes(self) -> str:
        """Joins the build's own files and the Python programs that they name."""

        def text_of(names: Iterable[str]) -> str:
            wanted = (n for n in names if n[0] != "." and not _BESIDE_THE_CODE.fullmatch(n))
            return b"\n".join(self._revision.read(n) or b"" for n in wanted).decode(
                errors="replace"
            )

        text = text_of(name for name in self._now if _RECIPE.fullmatch(Path(name).name))
        programs = set(re.findall(r"\b[a-zA-Z][\w-]*\.py\b", text))
        return text + text_of(name for name in self._now if Path(name).name in programs)

    def _copy(self, names: Iterable[str]) -> None:
        Git(self._tree)("reset", "--quiet", self._revision.git("rev-parse", "HEAD"))
        for name in names:
            (copy := self._tree / name).unlink(missing_ok=True)
            if name in self._now:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self._revision.git.folder / name, copy)

    def _touch_includers(self, code: Iterable[str]) -> bool:
        """Returns False for a header that no source includes, or that a flag brings in."""
        queue = [self._tree / name for name in code]
        paths = (p for p in self._tree.rglob("*") if p.suffix in _CODE and not p.is_symlink())
        texts = {path: path.read_bytes() for path in paths if queue and path.is_file()}
        by_macro = [path for path, text in texts.items() if re.search(rb"# *include +\w", text)]
        for path in queue:
            users = [each for each in texts if each != path and path.name.encode() in texts[each]]
            users += [] if path.suffix in _UNITS else by_macro
            is_forced = re.search(rf"-include\W.*{re.escape(path.name)}", self._recipes)
            if is_forced or not (users or path.suffix in _UNITS):
                return False
            queue += (each for each in users if each not in queue)
            path.touch()
        return True

    def _outputs(self) -> dict[Path, int]:
        files = (p for p in self._tree.rglob("*") if re.search(r"\.(so[.\d]*|cubin|ptx)$", p.name))
        return {path: path.lstat().st_mtime_ns for path in files}
