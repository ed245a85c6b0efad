"""Finds the source lines that a compiler named, in the files of one side."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from kernelwatch.explain.sass import Instruction, SourceLocation


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class SourceFiles:
    """Files are found by name: the compiler's path may be gone, or lead to another commit."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._by_name: defaultdict[str, dict[PurePath, Path]] = defaultdict(dict)
        for root in roots:
            for path in root.rglob("*"):
                self._by_name[path.name].setdefault(path.relative_to(root), path)
        self._lines: dict[str, tuple[bool, list[str]]] = {}

    def line_of(self, instruction: Instruction) -> SourceLine | None:
        """Returns the innermost line in the project's own files, or else the outermost line."""
        if not instruction.locations:
            return None
        own = (location for location in instruction.locations if self._read(location)[0])
        location = next(own, instruction.locations[-1])
        text = "".join(self._read(location)[1][location.line - 1 : location.line]).strip()
        return SourceLine(PurePath(location.file).name, location.line, text)

    def _read(self, location: SourceLocation) -> tuple[bool, list[str]]:
        """Returns whether the file is the project's, and its lines."""
        if location.file not in self._lines:
            named = Path(location.file)
            own = self._own_copy(named)
            try:
                content = (own or named).read_bytes() if (own or named).is_file() else b""
            except OSError:
                content = b""
            lines = [line.decode("utf-8-sig", "replace") for line in content.splitlines()]
            self._lines[location.file] = own is not None, lines
        return self._lines[location.file]

    def _own_copy(self, named: Path) -> Path | None:
        namesakes = self._by_name[named.name]
        for relative in sorted(namesakes, key=lambda each: -len(each.parts)):
            if named.parts[-len(relative.parts) :] == relative.parts:
                return namesakes[relative]
        # NVRTC is given only a file's name. A package is both in the tree and installed.
        contents = {path.read_bytes() for path in namesakes.values() if path.is_file()}
        is_clear = len(contents) == 1 and not named.exists()
        return next(iter(namesakes.values())) if is_clear else None
