"""What an unfinished bisection has found out, so that the same command can go on from there."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernelwatch.model.hashes import short_hash
from kernelwatch.store.files import append_line, lines_of, read_if_present

_SECONDS_KEPT = 30 * 86400
_Answer = TypeVar("_Answer")


class Journal:
    def __init__(self, folder: Path, conditions: object) -> None:
        """Answers that were found under other conditions are not used."""
        self._path = folder / f".bisect-{short_hash(conditions)}.jsonl"
        self._answers: dict[str, Any] = {}
        for line in lines_of(read_if_present(self._path)):
            with contextlib.suppress(msgspec.DecodeError):
                question, answer = msgspec.json.decode(line, type=tuple[str, Any])
                self._answers[question] = answer

    def __bool__(self) -> bool:
        return bool(self._answers)

    def get(self, question: object, kind: type[_Answer]) -> _Answer | None:
        try:
            return msgspec.convert(self._answers[repr(question)], kind)
        except (KeyError, msgspec.ValidationError):
            return None

    def put(self, question: object, answer: object) -> None:
        self._answers[repr(question)] = msgspec.to_builtins(answer)
        append_line(self._path, msgspec.json.encode([repr(question), answer]).decode())

    def ask(self, question: object, kind: type[_Answer], find: Callable[[], _Answer]) -> _Answer:
        if (answer := self.get(question, kind)) is None:
            self.put(question, answer := find())
        return answer

    def discard(self) -> None:
        """Also deletes the journals of bisections that nobody came back to."""
        self._path.unlink(missing_ok=True)
        for other in self._path.parent.glob(".bisect-*.jsonl"):
            with contextlib.suppress(FileNotFoundError):
                if other.stat().st_mtime < time.time() - _SECONDS_KEPT:
                    other.unlink()
