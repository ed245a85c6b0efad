"""The choices that were made on this machine, and those that the current case has met."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from kernelwatch.model.case import Case
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.limits import MOST_NAME_CHARACTERS
from kernelwatch.model.record import Choice

# It gets the incumbent, and returns the winner with the candidates' times.
Search = Callable[[str | None], tuple[str, dict[str, float]]]


class Choices:
    """A process has one."""

    def __init__(self, root: Path, hardware: str) -> None:
        self._root, self._hardware = root / "choices", hardware
        self._may_search = True
        self.case: Case | None = None
        self.is_listing = False  # the process only lists cases, for which any candidate will do
        self.met: list[Choice] = []
        self.undo = contextlib.ExitStack()

    def begin_case(self, case: Case, has_the_gpu: bool) -> None:
        """Tuners forget the case before, whose shapes would otherwise choose for this one."""
        self.undo.close()
        self.case, self.met, self._may_search = case, [], has_the_gpu

    def choose(self, kernel: str, code: str, use: object, variant: object, search: Search) -> str:
        """Returns the stored choice, or makes one.

        `use` tells the kernel's calls apart. `variant` is what else may move the best candidate.
        """
        folder = self._root / short_hash(self._hardware, use)
        path = folder / f"{short_hash(code, variant)}.json"
        if (choice := _read(path)) is None:
            if not self._may_search:
                raise RuntimeError(f"{kernel} cannot be tuned while the GPU is shared")
            earlier = sorted(folder.glob("*.json"), key=lambda each: -each.stat().st_mtime_ns)
            incumbent = next((each.config for each in map(_read, earlier) if each), None)
            choice = Choice("", code, *search(incumbent))
            choice = _first_to_store(path, choice)
        # The choice that was used last is the next one's incumbent.
        with contextlib.suppress(OSError):
            os.utime(path)
        choice = Choice(kernel[:MOST_NAME_CHARACTERS], code, choice.config, choice.times)
        if choice not in self.met:
            self.met.append(choice)
        return choice.config


def _read(path: Path) -> Choice | None:
    try:
        return Choice(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _first_to_store(path: Path, choice: Choice) -> Choice:
    """Ranks tune at the same time, and a lock would stop a kernel that waits for the others."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (ours := Path(scratch, "choice")).write_text(json.dumps(asdict(choice)))
        try:
            path.hardlink_to(ours)
        except OSError:
            if theirs := _read(path):
                return theirs
            ours.replace(path)
    return choice
