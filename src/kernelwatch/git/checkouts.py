"""Writes a revision into a folder of its own, whole: with its history, submodules and links."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from kernelwatch.git.command import Git, GitError
from kernelwatch.git.trees import LINK, SUBMODULE, Revision, listing
from kernelwatch.model.limits import LARGE_FILE_BYTES
from kernelwatch.model.mirrored import mirrored


def check_out(revision: Revision, folder: Path, others: Sequence[Path] = ()) -> None:
    """`others` are earlier checkouts, whose submodules save fetching them again."""
    source, clone = revision.git.folder.resolve(), Git(folder)
    # A build may ask git for its version.
    revision.git("clone", "--shared", "--no-checkout", "--template=", str(source), str(folder))
    if revision.commit is None:
        clone("reset", "--quiet", revision.git("rev-parse", "HEAD"))
        _copy(revision, folder)
    else:
        # A shallow repository shares no objects, and hands over only its own branches.
        if revision.git.is_shallow():
            clone("fetch", "--update-shallow", "--no-tags", str(source), revision.commit)
        clone("checkout", "--force", "--detach", revision.commit)
    _add_submodules(revision, folder, [source, *others])
    for name in (name for name, each in revision.entries.items() if each.mode == LINK):
        if (link := folder / name).is_symlink():
            target = _led_inside(source / name, source, link.readlink())
            link.unlink()
            link.symlink_to(target)


def ignored_paths(git: Git) -> list[str]:
    """A folder stands for all that it holds. A repository without a checkout has none."""
    if not (git.folder / ".git").exists():
        return []
    return [each.rstrip("/") for each in listing(git, "-oi", "--exclude-standard", "--directory")]


def package_links(git: Git, packages: Collection[str]) -> dict[str, Path]:
    """Finds the ignored links by which an editable install puts, say, `csrc` into its package."""
    checkout, found = git.folder.resolve(), {}
    for name in ignored_paths(git):
        if set(name.split("/")[:-1]).isdisjoint(packages):
            continue
        path = checkout / name
        for link in [path] if path.is_symlink() else sorted(path.glob("*")):
            if link.is_symlink() and not (target := _led_inside(link, checkout)).is_absolute():
                found[link.relative_to(checkout).as_posix()] = target
    return found


def add_links(folder: Path, links: Mapping[str, Path]) -> None:
    for name, target in links.items():
        link = folder / name
        if Path(os.path.normpath(link.parent / target)).exists() and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)


def _led_inside(link: Path, checkout: Path, target: Path | None = None) -> Path:
    """Returns a target that is relative if it lies in the checkout, and absolute if not."""
    place = Path(os.path.normpath(link.parent / (target or link.readlink())))
    if (moved := Path(mirrored(str(place)))).is_relative_to(checkout):
        place = moved
    return Path(os.path.relpath(place, link.parent)) if place.is_relative_to(checkout) else place


def _copy(revision: Revision, folder: Path) -> None:
    tracked = set(listing(revision.git))
    for name, entry in revision.entries.items():
        source, target = revision.git.folder.resolve() / name, folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry.mode == SUBMODULE:
            target.mkdir()
            if (source / ".git").exists():
                _copy(Revision(Git(source), None), target)
        elif name not in tracked and source.lstat().st_size > LARGE_FILE_BYTES:
            target.symlink_to(source)
        else:
            shutil.copy(source, target, follow_symlinks=False)


def _add_submodules(revision: Revision, folder: Path, sources: Sequence[Path]) -> None:
    """Takes each from a repository of `sources` that has its commit, or else from its address."""
    clone = Git(folder)
    wanted = [each for each in revision.entries.values() if each.mode == SUBMODULE]
    names = _submodule_names(clone) if wanted else {}
    for entry in (each for each in wanted if each.path in names):
        if any((inner := folder / entry.path).iterdir()):
            continue
        name = names[entry.path]
        stores = [store for source in sources for store in _stores(source, entry.path, name)]
        local = next((str(each) for each in stores if _has_commit(each, entry.blob)), None)
        settings = {
            "protocol.file.allow": "always",
            # A relative address starts from this one.
            "remote.origin.url": _setting(sources, "remote.origin.url"),
        }
        if url := local or _setting(sources, f"submodule.{name}.url"):
            clone("config", f"submodule.{name}.url", url)
        options = [word for k, v in settings.items() if v for word in ("-c", f"{k}={v}")]
        try:
            clone("update-index", "--add", "--cacheinfo", f"{SUBMODULE},{entry.blob},{entry.path}")
            clone(*options, "submodule", "update", "--init", "--", entry.path)
        except GitError as error:
            cause = str(error).partition("fatal: ")[2].partition("\n")[0] or error
            remedy = "run `git submodule update --init --recursive` at that commit"
            raise GitError(
                f"its submodule {entry.path} cannot be fetched ({cause}); {remedy}"
            ) from error
        # With `update = none`, it is meant to stay empty.
        if (inner / ".git").exists():
            _add_submodules(Revision(Git(inner), entry.blob), inner, stores or [inner])


def _setting(sources: Sequence[Path], name: str) -> str:
    """Reads it from the user's own repository, which comes first."""
    own = next((each for each in sources if each.is_dir()), None)
    return Git(own).ask("config", name) if own else ""


def _submodule_names(clone: Git) -> dict[str, str]:
    """Maps each path to its name."""
    found = clone.ask(
        "config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"
    )
    pairs = (entry.split("\n", 1) for entry in found.split("\0") if entry)
    return {path: key.removeprefix("submodule.").removesuffix(".path") for key, path in pairs}


def _stores(source: Path, path: str, name: str) -> list[Path]:
    """Lists the places where a repository, or its checkout, keeps a submodule."""
    places = source / path / ".git", source / ".git" / "modules" / name, source / "modules" / name
    return [each for each in places if each.exists()]


def _has_commit(store: Path, commit: str) -> bool:
    place = f"--git-dir={store}", "--work-tree=."
    return Git(store.parent).succeeds(*place, "cat-file", "-e", f"{commit}^{{commit}}")
