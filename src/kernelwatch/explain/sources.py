"""Finds the source lines that a compiler named, in the files of one side."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from kernelwatch.explain.sass import Instruction, Place


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Sources:
    """The compiler's own path may be gone, or lead to the commit that filled its cache."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._by_name: defaultdict[str, dict[PurePath, Path]] = defaultdict(dict)
        for root in roots:
            for path in root.rglob("*"):
                self._by_name[path.name].setdefault(path.relative_to(root), path)
        self._lines: dict[str, tuple[bool, list[str]]] = {}

    def line_of(self, instruction: Instruction) -> SourceLine | None:
        """Returns the innermost line in the project's own files, or else the outermost line."""
        if not instruction.places:
            return None
        own = (place for place in instruction.places if self._read(place)[0])
        place = next(own, instruction.places[-1])
        text = "".join(self._read(place)[1][place.line - 1 : place.line]).strip()
        return SourceLine(PurePath(place.file).name, place.line, text)

    def _read(self, place: Place) -> tuple[bool, list[str]]:
        """Returns whether the file is the project's, and its lines."""
        if place.file not in self._lines:
            named = Path(place.file)
            own = self._own_copy(named)
            try:
                content = (own or named).read_bytes() if (own or named).is_file() else b""
            except OSError:
                content = b""
            lines = [line.decode("utf-8-sig", "replace") for line in content.splitlines()]
            self._lines[place.file] = own is not None, lines
        return self._lines[place.file]

    def _own_copy(self, named: Path) -> Path | None:
        namesakes = self._by_name[named.name]
        for relative in sorted(namesakes, key=lambda each: -len(each.parts)):
            if named.parts[-len(relative.parts) :] == relative.parts:
                return namesakes[relative]
        # NVRTC is given only a file's name.
        is_clear = len(namesakes) == 1 and not named.exists()
        return next(iter(namesakes.values())) if is_clear else None
