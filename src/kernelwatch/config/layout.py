"""Which of a repository's files can change a measurement."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwatch.config.file import CONFIG_NAMES
from kernelwatch.model.scripts import folder_of

_DOCUMENT = re.compile(
    r"(docs?|\.github)/.*|.*\.(md|rst)"
    r"|(README|NOTES|NEWS|CHANGES|CHANGELOG|LICENSE|AUTHORS)(\.txt)?|\.gitignore"
)
_REQUIREMENTS = re.compile(r"(.*/)?(requirements|constraints)([^/]*|/.*)\.txt")


@dataclass(frozen=True)
class Layout:
    """Without `packages`, a build may read any file, so all but the documents count."""

    packages: tuple[Path, ...] = ()  # where they may lie, relative to the repository
    suite: tuple[Path, ...] = ()  # absolute, since it may lie outside the repository

    @classmethod
    def of(cls, config: Mapping[str, Any], folder: Path, packages: list[str]) -> "Layout":
        """`folder` holds asv.conf.json."""
        scripts = config.get("kernelwatch", {}).get("scripts", [])
        # A script may import its neighbours.
        beside_scripts = map(folder_of, scripts)
        names = [config.get("benchmark_dir") or "benchmarks", *CONFIG_NAMES, *beside_scripts]
        suite = tuple((folder / name).resolve() for name in names)
        if config.get("environment_type") != "kernelwatch" or config.get("build_command"):
            return cls(suite=suite)
        return cls(tuple(package_paths(Path(config.get("repo_subdir") or ""), packages)), suite)


class MeasuredFiles:
    """A layout within one repository. Paths are as git lists them."""

    def __init__(self, layout: Layout, repository: Path) -> None:
        self._packages = tuple(f"{path}/" for path in layout.packages)
        inside = (p.relative_to(repository) for p in layout.suite if p.is_relative_to(repository))
        self._suite = tuple(f"{path}/" for path in inside if path.parts)
        self._is_everything = repository in layout.suite

    @property
    def is_copied(self) -> bool:
        return bool(self._packages)

    def in_package(self, path: str) -> bool:
        return f"{path}/".startswith(self._packages)

    def without_a_build(self, path: str) -> bool:
        if f"{path}/".startswith((*self._packages, *self._suite)) or path.endswith(".so"):
            return True
        is_document = _DOCUMENT.fullmatch(path)
        return bool(_REQUIREMENTS.fullmatch(path) or (self._is_everything and not is_document))

    def with_a_build(self, path: str) -> bool:
        return self.without_a_build(path) or not _DOCUMENT.fullmatch(path)


def package_paths(root: Path, packages: Iterable[str]) -> list[Path]:
    """Lists where the packages may lie, in the order in which they are looked for."""
    names = [name for package in packages for name in (package, f"{package}.py")]
    return [parent / name for parent in (root / "src", root) for name in names]
