"""Makes a process import the measured packages from one commit's folder, or not at all."""

import os
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class _PinnedFinder:
    def __init__(self, pins: Mapping[str, str]) -> None:
        self._pins = pins

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folder = self._pins.get(name.partition(".")[0])
        if folder is None:
            return None
        spec = PathFinder.find_spec(name, [folder] if path is None else path)
        if spec is None:
            # Returning None would let an editable install supply the working tree's module.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec

    def find_distributions(self, context: Any) -> Iterable[Any]:
        """Serves a package that asks importlib.metadata for its own version."""
        # Imported late: whoever calls this has loaded it, and others need not pay for it.
        from importlib.metadata import DistributionFinder, MetadataPathFinder

        folders = list(dict.fromkeys(self._pins.values())) if context.path is sys.path else []
        own = DistributionFinder.Context(name=context.name, path=folders)
        return MetadataPathFinder.find_distributions(own)


def pin(pins: Mapping[str, str]) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] in pins:
            del sys.modules[name]
    sys.meta_path.insert(0, _PinnedFinder(pins))
    if pins:
        # For Python processes that a benchmark starts.
        folders = [*dict.fromkeys(pins.values()), os.environ.get("PYTHONPATH", "")]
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
