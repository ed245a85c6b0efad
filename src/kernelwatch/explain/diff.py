"""Compares two listings without their addresses and register numbers."""

import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from kernelwatch.explain.sass import Instruction

_NUMBERED = re.compile(r"(?<![\w.$])(U?R|U?P|B|\.L_x?_?)(\d+)\b")
_HUNK = re.compile(r"^@@ -(\d+)\S* \+(\d+).*\n((?:[ +-].*\n)+)", re.MULTILINE)

Sign = Literal[" ", "-", "+"]


@dataclass(frozen=True)
class HunkLine:
    sign: Sign
    text: str
    instruction: Instruction


@dataclass(frozen=True)
class Diff:
    hunks: list[list[HunkLine]]
    has_numbers: bool = False

    @cached_property
    def only_moved(self) -> set[str]:
        """Returns the texts that are removed as often as they are added."""
        lines = [line for hunk in self.hunks for line in hunk]
        old, new = (Counter(line.text for line in lines if line.sign == sign) for sign in "-+")
        return {text for text in old if old[text] == new[text]}

    def instructions(self, sign: Sign) -> list[Instruction]:
        return [line.instruction for hunk in self.hunks for line in hunk if line.sign == sign]


def diff(before: Sequence[Instruction], after: Sequence[Instruction]) -> Diff:
    """Where the listings differ only in which register or label is which, it shows that."""
    for has_numbers in (False, True):
        old, new = (normalised(each, has_numbers) for each in (before, after))
        if old != new:
            removed = [HunkLine("-", *pair) for pair in zip(old, before, strict=True)]
            added = [HunkLine("+", *pair) for pair in zip(new, after, strict=True)]
            return Diff(list(_hunks(removed, added)), has_numbers)
    return Diff([])


def normalised(instructions: Sequence[Instruction], has_numbers: bool) -> list[str]:
    """Registers and labels lose their numbers, or are numbered in the order of their first use."""
    numbers: dict[str, dict[str, int]] = {}

    def renamed(found: re.Match[str]) -> str:
        kind = "L" if found[1].startswith(".") else found[1]
        seen = numbers.setdefault(kind, {})
        return f"{kind}{seen.setdefault(found[2], len(seen))}" if has_numbers else kind

    def text(each: Instruction) -> str:
        labels = [f"{label}: " for label in each.labels if has_numbers and label.startswith(".L")]
        return _NUMBERED.sub(renamed, "".join(labels) + each.text)

    return list(map(text, instructions))


def _hunks(old: list[HunkLine], new: list[HunkLine]) -> Iterator[list[HunkLine]]:
    for old_start, new_start, body in _HUNK.findall(_unified_diff(old, new)):
        removed, added = iter(old[int(old_start) - 1 :]), iter(new[int(new_start) - 1 :])
        hunk = []
        for row in body.splitlines():
            if row.startswith(" "):
                next(removed)
                hunk.append(replace(next(added), sign=" "))
            else:
                hunk.append(next(added if row.startswith("+") else removed))
        yield hunk


def _unified_diff(old: list[HunkLine], new: list[HunkLine]) -> str:
    """Runs git, since difflib takes minutes over thousands of lines that are nearly all alike."""
    with tempfile.TemporaryDirectory(prefix="kernelwatch-diff-") as folder:
        for name, lines in (("old", old), ("new", new)):
            Path(folder, name).write_bytes("".join(f"{each.text}\n" for each in lines).encode())
        plain = ["--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--text"]
        tight = ["--minimal", "--unified=2", "--inter-hunk-context=0"]
        command = ["git", "diff", *plain, *tight, "old", "new"]
        done = subprocess.run(command, cwd=folder, capture_output=True)
    return done.stdout.decode(errors="replace")
