"""A hash of the files from which a worker would import the measured packages."""

import hashlib
import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

# They tell where and how an installation was made, which says nothing about what it does.
_INCIDENTAL = {"RECORD", "direct_url.json"}


def installed_hash(packages: Sequence[str], pins: Mapping[str, str]) -> str | None:
    files: dict[str, Path] = {}
    for folder in pins.values():
        files.update(_within(Path(folder), ""))
    for package in set(packages) - pins.keys():
        files.update(_of_unpinned(package))
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        is_incidental = path.name in _INCIDENTAL and path.parent.suffix == ".dist-info"
        if path.is_file() and not is_incidental and path.parent.name != "__pycache__":
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            digest.update(repr((name, content, os.access(path, os.X_OK))).encode())
    return digest.hexdigest() if files else None


def _of_unpinned(package: str) -> Iterator[tuple[str, Path]]:
    """In an environment of asv's, all that the project's distribution installed counts."""
    if (spec := importlib.util.find_spec(package)) is None:
        return
    for folder in spec.submodule_search_locations or ():
        yield from _within(Path(folder), f"{package}/")
    yield package, Path(spec.origin or "")
    for distribution in metadata.packages_distributions().get(package, ()):
        for file in metadata.files(distribution) or ():
            # Outside lie scripts, which name their environment's interpreter.
            if file.parts[0] != "..":
                yield str(file), Path(str(file.locate()))


def _within(folder: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for parent, _, names in os.walk(folder, followlinks=True):
        paths = (Path(parent, name) for name in names)
        yield from ((f"{prefix}{path.relative_to(folder)}", path) for path in paths)
