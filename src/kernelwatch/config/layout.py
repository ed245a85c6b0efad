"""Which of a repository's files can change a measurement."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.model.scripts import folder_of

_PROSE_OR_PICTURE = re.compile(
    r"(?i).*\.(md|markdown|rst|adoc|png|jpe?g|gif|svg|webp|ico|pdf)"
    r"|(README|NOTES|NEWS|CHANGES|CHANGELOG|LICEN[CS]E|COPYING|NOTICE|AUTHORS)(\.txt)?"
)


@dataclass(frozen=True)
class Layout:
    packages: tuple[str, ...] = ()
    suite: tuple[Path, ...] = ()  # absolute, since it may lie outside the repository

    @classmethod
    def of(cls, config: Mapping[str, Any], folder: Path, packages: list[str]) -> "Layout":
        """`folder` holds asv.conf.json."""
        scripts = config.get("kernelwatch", {}).get("scripts", [])
        # A script may read its neighbours.
        names = [config.get("benchmark_dir") or "benchmarks", *map(folder_of, scripts)]
        return cls(tuple(packages), tuple((folder / name).resolve() for name in names))


class MeasuredFiles:
    """A build or a package may read any file, so all count but for prose and pictures elsewhere."""

    def __init__(self, layout: Layout, repository: Path) -> None:
        self._packages = set(layout.packages)
        inside = (p.relative_to(repository) for p in layout.suite if p.is_relative_to(repository))
        self.suite = tuple(f"{path}/" for path in inside if path.parts)

    def __contains__(self, path: str) -> bool:
        """The path is as git lists it."""
        *folders, name = path.split("/")
        is_within = path.startswith(self.suite) or not self._packages.isdisjoint(folders)
        return is_within or not _PROSE_OR_PICTURE.fullmatch(name)


def package_paths(root: Path, packages: Iterable[str]) -> list[Path]:
    """Lists where the packages may lie, in the order in which they are looked for."""
    names = [name for package in packages for name in (package, f"{package}.py")]
    return [parent / name for parent in (root / "src", root) for name in names]
