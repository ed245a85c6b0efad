"""A kernel's instructions, as nvdisasm lists them."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kernelwatch.explain.tools import copies_of
from kernelwatch.model.inspection import MachineCode

_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@(!?\w+)\s+)?(\S+?)(?:\s+(.*?))?\s*;")
# Some releases follow the operands with how the instruction is scheduled, as in &wr=0x3 ?trans1.
_SCHEDULING = re.compile(r"\s[&?]\w[^\s;]*")
_LABEL = re.compile(r"(\S+):$")
_LOCATION = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_BITS = re.compile(r"\.[US]?(8|16|64|128|256)\b")


class NotDisassembled(Exception):
    """The message says why."""


class SourceLocation(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True)
class Instruction:
    guard: str | None  # the predicate that it runs under
    opcode: str  # with its modifiers, such as LDG.E.128
    operands: tuple[str, ...]
    labels: tuple[str, ...] = ()  # that lead here
    locations: tuple[SourceLocation, ...] = ()  # an inlined function's comes before its caller's

    @cached_property
    def operation(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def modifiers(self) -> list[str]:
        return self.opcode.split(".")[1:]

    @property
    def bits(self) -> int:
        """Returns the width that one thread moves, if this is a load or a store."""
        return int(found[1]) if (found := _BITS.search(self.opcode)) else 32

    @property
    def text(self) -> str:
        guard = f"@{self.guard}" if self.guard else ""
        return f"{guard} {self.opcode} {', '.join(self.operands)}".strip()


def disassemble(code: MachineCode) -> list[Instruction]:
    complaint = "nvdisasm was not found"
    with tempfile.TemporaryDirectory(prefix="kernelwatch-cubin-") as folder:
        (cubin := Path(folder, "module.cubin")).write_bytes(code.cubin)
        options = ["--print-code", "--print-line-info-inline", "-fun", str(code.symbol_index)]
        for program in copies_of("nvdisasm"):
            done = subprocess.run([program, *options, cubin], capture_output=True)
            listing = done.stdout.decode(errors="replace")
            if done.returncode == 0 and (instructions := parse(listing)):
                return instructions
            complaint = done.stderr.decode(errors="replace").strip() or "nvdisasm listed nothing"
    raise NotDisassembled(f"{complaint.splitlines()[-1]}; install the latest nvidia-cuda-nvdisasm")


def parse(listing: str) -> list[Instruction]:
    instructions = list(_instructions(listing))
    # Padding, and the endless loop that guards the end of the code.
    while instructions and instructions[-1].operation == "NOP":
        instructions.pop()
    last = instructions[-1] if instructions else None
    if last and any(f"({label})" in last.text for label in last.labels):
        instructions.pop()
    return instructions


def _instructions(listing: str) -> Iterator[Instruction]:
    labels, locations, pending = list[str](), list[SourceLocation](), list[SourceLocation]()
    for line in listing.splitlines():
        if found := _LOCATION.match(line):
            pending.append(SourceLocation(found[1], int(found[2])))
        elif found := _INSTRUCTION.match(_SCHEDULING.sub("", line)):
            # Whether an operand stays in the reuse cache follows from the registers' numbers.
            operands = (found[3] or "").replace(".reuse", "").split(",")
            locations, pending = pending or locations, []
            words = tuple(filter(None, map(str.strip, operands)))
            yield Instruction(found[1], found[2], words, tuple(labels), tuple(locations))
            labels = []
        elif found := _LABEL.match(line):
            labels.append(found[1])
