"""Reads a cubin, the ELF file in which a module's machine code reaches the driver."""

import hashlib
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from kernelwatch.model.inspection import HASH_CHARACTERS, MachineCode

_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_SYMBOLS, _NO_BITS = 2, 8
_RELOCATION_OF_KIND = {4: struct.Struct("<QIIq"), 9: struct.Struct("<QII")}
_IN_FIRST_SECTION = 0xFFFF
# Bank 0 holds the arguments. A bank without a kernel's name serves the whole module.
_CONSTANTS = re.compile(r"\.nv\.constant[1-9]\d*(?:\.(.+))?")
_HAS_LENGTH, _STACK_SIZE, _REGISTERS = 4, 0x12, 0x2F


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    name: int
    info: int
    other: int
    section: int
    value: int
    size: int


class Cubin:
    def __init__(self, image: bytes) -> None:
        if not image.startswith(b"\x7fELF\x02"):
            raise ValueError("a module's machine code is not a 64-bit ELF file")
        self._image = image
        self._hashes: dict[str, str] = {}
        start, count, names = struct.unpack_from("<Q12xHH", image, 0x28)
        first = _Section(*_SECTION.unpack_from(image, start))
        table = image[start : start + (count or first.size) * _SECTION.size]
        self._sections = list(map(_Section._make, _SECTION.iter_unpack(table)))
        names = first.link if names == _IN_FIRST_SECTION else names
        self._named = {self._text(names, s.name): at for at, s in enumerate(self._sections)}

    def holds(self, kernel: str) -> bool:
        return f".text.{kernel}" in self._named

    def code_hash(self, kernel: str) -> str:
        """Hashes the instructions, the constants, and the functions and data they refer to.

        The bytes are hashed as they are, so no change can hide. Debug information is left out.
        """
        if kernel not in self._hashes:
            own = self._digest([self._named[f".text.{kernel}"], *self._constants[kernel]])
            self._hashes[kernel] = hashlib.sha256(own + self._shared_digest).hexdigest()
        return self._hashes[kernel][:HASH_CHARACTERS]

    def machine_code(self, kernel: str) -> MachineCode:
        return MachineCode(kernel, self._symbol_indices[kernel], self._image)

    def stack_bytes(self, kernel: str) -> int:
        """This is each thread's local memory, which is where spilled registers go."""
        # Recursion leaves the size unknown, as -1.
        return max(self._resources.get((_STACK_SIZE, self._symbol_indices[kernel]), 0), 0)

    def registers(self, kernel: str) -> int | None:
        return self._resources.get((_REGISTERS, self._symbol_indices[kernel]))

    @cached_property
    def _shared_digest(self) -> bytes:
        """Which kernel reads which of the module's constants is not recorded, so all count."""
        return self._digest(self._constants[None])

    def _digest(self, roots: Iterable[int]) -> bytes:
        digest, reached = hashlib.sha256(), list(roots)
        for index in reached:
            content = self._content(index)
            digest.update(struct.pack("<Q", len(content)) + content)
            for offset, kind, symbol, addend in sorted(self._relocations(index)):
                # By place and not by name, since a local name holds a hash of its file's path.
                target: int | str = self._text(self._symbol_table.link, symbol.name)
                if 0 < symbol.section < len(self._sections):
                    if symbol.section not in reached:
                        reached.append(symbol.section)
                    target = reached.index(symbol.section)
                digest.update(repr((offset, kind, target, symbol.value, addend)).encode())
        return digest.digest()

    def _relocations(self, index: int) -> Iterator[tuple[int, int, _Symbol, int]]:
        for table in self._relocation_tables[index]:
            layout = _RELOCATION_OF_KIND[self._sections[table].kind]
            for offset, kind, symbol, *addend in layout.iter_unpack(self._content(table)):
                yield offset, kind, self._symbols[symbol], sum(addend)

    @cached_property
    def _relocation_tables(self) -> defaultdict[int, list[int]]:
        tables = defaultdict(list)
        for index, section in enumerate(self._sections):
            if section.kind in _RELOCATION_OF_KIND:
                tables[section.info].append(index)
        return tables

    @cached_property
    def _constants(self) -> defaultdict[str | None, list[int]]:
        banks = defaultdict(list)
        for name, index in sorted(self._named.items()):
            if found := _CONSTANTS.fullmatch(name):
                banks[found[1]].append(index)
        return banks

    @cached_property
    def _symbol_table(self) -> _Section:
        return next(section for section in self._sections if section.kind == _SYMBOLS)

    @cached_property
    def _symbols(self) -> list[_Symbol]:
        table = self._content(self._sections.index(self._symbol_table))
        return list(map(_Symbol._make, _SYMBOL.iter_unpack(table)))

    @cached_property
    def _symbol_indices(self) -> dict[str, int]:
        strings = self._symbol_table.link
        return {self._text(strings, each.name): at for at, each in enumerate(self._symbols)}

    @cached_property
    def _resources(self) -> dict[tuple[int, int], int]:
        """They are keyed by attribute and symbol."""
        sizes, at = {}, 0
        attributes = self._content(self._named[".nv.info"]) if ".nv.info" in self._named else b""
        while at < len(attributes):
            form, attribute, length = struct.unpack_from("<BBH", attributes, at)
            if form == _HAS_LENGTH and attribute in (_STACK_SIZE, _REGISTERS):
                symbol, size = struct.unpack_from("<Ii", attributes, at + 4)
                sizes[attribute, symbol] = size
            at += 4 + length * (form == _HAS_LENGTH)
        return sizes

    def _content(self, index: int) -> bytes:
        section = self._sections[index]
        size = 0 if section.kind == _NO_BITS else section.size
        return self._image[section.offset : section.offset + size]

    def _text(self, strings: int, offset: int) -> str:
        start = self._sections[strings].offset + offset
        return self._image[start : self._image.index(0, start)].decode(errors="replace")
