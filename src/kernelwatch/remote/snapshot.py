"""Packs what the server lacks of a project. The user's repositories are only read."""

import json
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from kernelwatch.git.checkouts import package_links
from kernelwatch.git.command import Git
from kernelwatch.git.trees import SUBMODULE, Revision, file_changes, listing
from kernelwatch.host.caches import cache_root
from kernelwatch.model.grouping import grouped
from kernelwatch.model.hashes import short_hash
from kernelwatch.project.project import Project
from kernelwatch.remote.messages import Held, Repository, Update
from kernelwatch.store.files import read_if_present

_MOST_OLD_TIPS = 16
_REFS = "refs/heads", "refs/remotes", "refs/tags"
_COMMIT = "tree {}\nauthor k <k> 0 +0000\ncommitter k <k> 0 +0000\n\nThe working tree\n"


def snapshot(
    project: Project, commits: Sequence[str], held: Held, left_out: Collection[Path]
) -> Update:
    """`commits` are those that the command may check out."""
    conf, code, home = project.conf, project.git.folder.resolve(), Path.cwd()
    outputs = [Path(each).resolve() for each in (conf.env_dir, conf.results_dir, conf.html_dir)]
    links = package_links(project.git, project.settings.packages)
    update = Update(links={str(code / n): str(to) for n, to in links.items()}, held=dict(held))
    objects, needed = cache_root() / "sent" / short_hash(home), _suite_files(project)
    objects.mkdir(parents=True, exist_ok=True, mode=0o700)

    found = dict(_with_submodules(code, commits))
    # The doctor looks for the configured branches.
    branches = (f"{where}{name}^{{commit}}" for name in conf.branches for where in ("", "origin/"))
    found[code] += _Source(code).known(branches)
    # The benchmarks may have a repository of their own, with asv's mirror of the code in it.
    if (own := Git(home).ask("rev-parse", "--show-toplevel")) and Path(own) not in found:
        found = dict(_with_submodules(Path(own), [])) | found
        outputs += [] if (code / ".git").exists() else [code]
    for folder in sorted(found):
        source = _Source(folder, objects)
        names = source.read_working_tree(outputs, left_out)
        needed -= {folder / name for name in names}
        ignored = _within(folder, [*outputs, *needed, *map(Path, update.links)])
        update.repositories.append(source.packed(found[folder], ignored, update.held))
    update.files = {str(path): path.read_bytes() for path in needed}
    return update


def _suite_files(project: Project) -> set[Path]:
    """The command needs these, even if they are ignored or in no repository."""
    scripts = map(Path, [project.config_path.name, *project.suite.scripts.files()])
    paths = *scripts, *project.suite.folder.rglob("[!.]*.py")
    both = ((path.parent.resolve() / path.name, path.resolve()) for path in paths)
    return {path for pair in both for path in pair if path.is_file()}


def _within(folder: Path, paths: Iterable[Path]) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in paths if folder in path.parents)


def _with_submodules(folder: Path, commits: Sequence[str]) -> Iterator[tuple[Path, list[str]]]:
    """Yields each repository with the commits that are needed of it."""
    git = _Source(folder)
    yield folder, (known := git.known([*commits, git.ask("rev-parse", "--verify", "HEAD")]))
    added = (each for _, _, files in file_changes(git, known) for each in files)
    wanted = grouped((each for each in added if each.mode == SUBMODULE), lambda each: each.path)
    on_disk = listing(git, "-co", "--exclude-standard") if git.is_checkout else []
    for name in {*wanted, *(n.rstrip("/") for n in on_disk if os.path.isdir(f"{folder}/{n}"))}:  # noqa: PTH112
        is_here = (folder / name / ".git").exists() and not (folder / name).is_symlink()
        # git keeps a submodule that has been removed.
        if (inner := folder / name if is_here else folder / ".git/modules" / name).is_dir():
            yield from _with_submodules(inner, [each.blob for each in wanted.get(name, ())])


class _Source(Git):
    def __init__(self, folder: Path, objects: Path | None = None) -> None:
        """New objects go into `objects`, where the next call finds what this one has sent."""
        super().__init__(folder)
        self.is_checkout, self._tree, self._untracked = (folder / ".git").exists(), "", b""
        self._environ = {"GIT_WORK_TREE": str(folder), "GIT_NO_LAZY_FETCH": "1"}
        if objects:
            own = json.dumps(str(self._path("objects")), ensure_ascii=False)
            self._environ["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = own
            self._environ["GIT_OBJECT_DIRECTORY"] = str(objects)

    def raw(self, *arguments: str, stdin: bytes = b"", **environ: str) -> bytes:
        return super().raw(*arguments, stdin=stdin, **self._environ, **environ)

    def known(self, names: Iterable[str]) -> list[str]:
        lines = _joined(filter(None, names), "\n")
        found = self("cat-file", "--batch-check=%(objectname)", stdin=lines)
        return list(dict.fromkeys(line for line in found.splitlines() if " " not in line))

    def read_working_tree(self, outputs: list[Path], left_out: Collection[Path]) -> list[str]:
        """Makes a commit of the files that the gate would see, and returns their names."""
        if not self.is_checkout:
            return []
        entries = Revision(Git(self.folder), None, tuple(_within(self.folder, outputs))).entries
        staged = {each.partition("\t")[2]: each for each in listing(self, "--stage")}
        untracked = entries.keys() - staged.keys()
        names = sorted(entries.keys() - untracked.intersection(_within(self.folder, left_out)))
        known, edited = [], []
        for each in map(entries.__getitem__, names):
            line, is_submodule = staged.get(each.path, ""), each.mode == SUBMODULE
            if line and line.startswith(SUBMODULE) == is_submodule:
                known.append(re.sub(r" \d\t", "\t", line, count=1))
            if not is_submodule and not line.startswith(f"{each.mode} {each.blob} 0"):
                edited.append(each.path)
        with tempfile.TemporaryDirectory() as scratch:
            index = partial(self, GIT_INDEX_FILE=f"{scratch}/index")
            index("update-index", "-z", "--index-info", stdin=_joined(known))
            index("update-index", "-z", "--add", "--remove", "--stdin", stdin=_joined(edited))
            commit = _COMMIT.format(index("write-tree")).encode()
        self._tree = self("hash-object", "-w", "-t", "commit", "--stdin", stdin=commit)
        self._untracked = _joined(untracked.intersection(edited))
        return names

    def packed(self, commits: list[str], ignored: list[str], held: Held) -> Repository:
        """Of the refs, only those go along that the commits lead to. A build may ask for a tag."""
        layout = "--format=%(objecttype) %(objectname) %(refname)"
        merged = (f"--merged={each}" for each in commits)
        refs = self("for-each-ref", layout, *merged, *_REFS).splitlines() if commits else []
        tags = [each.split()[1] for each in refs if each.startswith("tag ")]
        wanted = list(filter(None, [self._tree, *commits, *tags]))
        shallow = read_if_present(self._path("shallow"))
        # Once a shallow or partial clone has fetched more, a commit leads to more than it did.
        fetches = sorted(self._path("objects").glob("pack/*.promisor"))
        had = self.known(held.get(key := short_hash(self.folder, shallow, fetches), []))
        held[key] = wanted + [each for each in had if each not in wanted][:_MOST_OLD_TIPS]
        revisions = _joined([*wanted, *(f"^{each}" for each in had)], "\n")
        options = "--revs", "--thin", "--shallow", "--missing=allow-any", "--delta-base-offset"
        branch = self.ask("symbolic-ref", "HEAD")
        patterns = (re.sub(r"[\\*?[ ]", r"\\\g<0>", f"/{name}") for name in ignored)
        git_files = {
            "shallow": shallow,
            "packed-refs": _joined((each.partition(" ")[2] for each in refs), "\n"),
            "HEAD": os.fsencode(f"ref: {branch}" if branch else self("rev-parse", "HEAD")),
            "info/exclude": _joined(patterns, "\n"),
        }
        pack = self.raw("pack-objects", "--stdout", *options, stdin=revisions)
        return Repository(str(self.folder), pack, git_files, self._tree, self._untracked)

    def _path(self, name: str) -> Path:
        plain = Git(self.folder)
        return self.folder / plain("rev-parse", "--git-path", name, GIT_WORK_TREE=str(self.folder))


def _joined(texts: Iterable[str], end: str = "\0") -> bytes:
    return os.fsencode("".join(text + end for text in texts))
