"""Makes a process import the repository's modules from one commit's tree, or not at all."""

import os
import sys
import traceback
from collections.abc import Iterable, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelwatch.model.build import Tree
from kernelwatch.worker.libraries import file_of, installed, is_installed

_OURS = "kernelwatch", "__main__", "__mp_main__"
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}{os.sep}"


class _PinnedFinder:
    def __init__(self, tree: Tree, suite_root: Path | None) -> None:
        self._tree, self._pins = tree, tree.pins
        self._stand_in = suite_root or tree.folder

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folder = self._pins.get(name.partition(".")[0])
        if path is None:
            return _found_in(name, [folder]) if folder else self._top_level(name)
        if name.partition(".")[0] in _OURS:
            return None
        # A package may extend its path by whatever else has its name.
        own = [self._counterpart(each) or each for each in path]
        return _found_in(name, own) if folder or own != list(path) else None

    def find_distributions(self, context: Any) -> Iterable[Any]:
        """Serves a package that asks importlib.metadata for its own version."""
        # Imported late: whoever calls this has loaded it, and others need not pay for it.
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        folders = list(dict.fromkeys(self._pins.values())) if context.path is sys.path else []
        own = DistributionFinder.Context(name=context.name, path=folders)
        return MetadataPathFinder.find_distributions(own)

    def _top_level(self, name: str) -> ModuleSpec | None:
        """An editable install, a PYTHONPATH or an installed copy may supply a sibling package."""
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, None) for each in later)), None)
        place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        roots = self._tree.roots
        if place and (counterpart := self._counterpart(place)):
            built = [str(root) for root in roots if root.name == "wheel"]
            is_named = Path(counterpart).name.partition(".")[0] == name
            return _found_in(name, [*built, str(Path(counterpart).parent)]) if is_named else spec
        if spec is None or (spec.origin and is_installed(spec.origin)):
            if spec and not self._came_with_a_package(str(spec.origin), str(place)):
                # Whatever lies at the top of a project is not meant to hide a library.
                roots = roots[:1]
            own = PathFinder.find_spec(name, list(map(str, roots)))
            return own if own and own.origin else spec
        return spec

    def _came_with_a_package(self, origin: str, place: str) -> bool:
        owners, site = installed().files, Path(place).parent
        ours = (owners.get(str(site / name / "__init__.py")) for name in self._pins)
        return owners.get(origin, "") in ours

    def _counterpart(self, place: str) -> str | None:
        if self._stand_in is None or Path(place).is_relative_to(self._stand_in):
            return None
        name = in_checkout(place, self._tree)
        return None if name is None else str(self._stand_in / name)


def _found_in(name: str, folders: Sequence[str]) -> ModuleSpec:
    if (spec := PathFinder.find_spec(name, folders)) is None:
        # Returning None would let an editable install supply the working tree's module.
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return spec


def in_checkout(place: str, tree: Tree) -> Path | None:
    """Returns the path within the checkout, if it is one that each commit has for itself."""
    if tree.checkout is None or not os.path.isabs(place) or is_installed(place):  # noqa: PTH117
        return None
    # Each worker asks about hundreds of these, and resolving a path is slow.
    if place.startswith(_STANDARD_LIBRARY):
        return None
    path = Path(place).resolve()
    elsewhere = {Path(os.__file__).resolve().parent, tree.folder and tree.folder.parent}
    if tree.checkout not in path.parents or not elsewhere.isdisjoint(path.parents):
        return None
    name = path.relative_to(tree.checkout)
    # A compiled module among the sources is an old build, although git ignores it.
    ignorable = name.parents if place.endswith(tuple(EXTENSION_SUFFIXES)) else (name, *name.parents)
    return name if tree.ignored.isdisjoint(map(str, ignorable)) else None


def pin(tree: Tree, suite_root: Path | None = None) -> None:
    tops = (name for name in list(sys.modules) if "." not in name and name not in _OURS)
    stale = {*tree.pins, *(n for n in tops if in_checkout(file_of(sys.modules[n]) or "", tree))}
    for name in list(sys.modules):
        if name.partition(".")[0] in stale:
            del sys.modules[name]
    sys.meta_path.insert(0, _PinnedFinder(tree, suite_root))
    if tree.pins:
        # For Python processes that a benchmark starts.
        folders = [*dict.fromkeys(tree.pins.values()), os.environ.get("PYTHONPATH", "")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def absent_from_commit(error: BaseException, packages: Sequence[str]) -> str | None:
    """Names what the benchmark asked of a measured package and did not find there.

    None for every other error, a broken import within the package included.
    """
    if isinstance(error, ImportError):
        module = error.name
    elif isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        module = error.obj.__name__
    else:
        return None
    if module is None or module.partition(".")[0] not in packages:
        return None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        inside = frame.f_globals.get("__name__", "").partition(".")[0] in packages
        # A module's own __getattr__ is where a lazy package says that it has no such name.
        refusal = isinstance(error, AttributeError) and frame.f_code.co_name == "__getattr__"
        if inside and not refusal:
            return None
    return "not in this commit: " + str(error).partition(" (")[0]
