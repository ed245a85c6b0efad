"""What many evidence lines have in common: small files that are named after their content."""

import functools
import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernelwatch.store.files import (
    Warn,
    bare,
    lines_of,
    parse_object,
    read_if_present,
    write_atomically,
)

FOLDER = "shared"
_NAME = "[0-9a-f]{16}"
NAME_PATTERN = rf"^{_NAME}\Z"
_PATH = re.compile(rf"(^|/){FOLDER}/{_NAME}\.jsonl\Z")
_KEPT_PARSED = 8192

T = TypeVar("T")


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def part_path(name: str) -> str:
    """The path starts at the folder of the evidence. asv passes over a *.jsonl."""
    return f"{FOLDER}/{name}.jsonl"


def is_part(path: str) -> bool:
    return _PATH.search(path) is not None


def intact_line(name: str, content: bytes | None) -> bytes | None:
    """Finds the line that matches the name, whatever damage lies around it."""
    return next((line for line in map(bare, lines_of(content)) if name_of(line) == name), None)


def intact_copy(path: str, old: bytes | None, new: bytes) -> bytes:
    return old if old and intact_line(Path(path).stem, old) else new


def write_parts(folder: Path, parts: Mapping[str, bytes]) -> None:
    for name, content in parts.items():
        path = folder / part_path(name)
        if not intact_line(name, read_if_present(path)):
            write_atomically(path, content + b"\n")


class SharedParts:
    """One folder's parts. Each is checked and parsed once, so that records share their objects."""

    def __init__(
        self, folder: Path, warn: Warn, read: Callable[[Path], bytes | None] = read_if_present
    ) -> None:
        self._folder, self._warn, self._read = folder, warn, read
        self._parsed = functools.lru_cache(_KEPT_PARSED)(self._parse)

    def get(self, name: str, parse: Callable[[dict[str, Any]], T]) -> T | None:
        """Warns and returns None if the part is missing or damaged."""
        part: T | None = self._parsed(name, parse)
        return part

    def _parse(self, name: str, parse: Callable[[dict[str, Any]], Any]) -> Any:
        path = self._folder / part_path(name)
        try:
            content = self._read(path)
            if line := intact_line(name, content):
                return parse(parse_object(line))
            fault = "missing" if content is None else "damaged"
        except (OSError, ValueError, msgspec.ValidationError) as error:
            fault = getattr(error, "strerror", None) or f"damaged ({error})"
        self._warn(f"{path}: {fault}; the evidence that needs it is passed over")
        return None
