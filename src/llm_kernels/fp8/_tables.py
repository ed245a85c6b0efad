"""Reads and writes the tuned tables: a JSON file for each GPU model, an entry to a line."""

import functools
import json
import os
import re
import uuid
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from llm_kernels._integers import ceil_div
from llm_kernels.fp8._configs import Config, from_data, to_data
from llm_kernels.fp8._problems import Shape

FOLDER = Path(__file__).with_name("tables")
_MODES = {"fast": True, "precise": False}
_TILE_HEIGHT = 128


class Key(NamedTuple):
    backend: str
    fast_accum: bool
    shape: Shape  # a bucket

    @classmethod
    def of(cls, backend: str, fast_accum: bool, shape: Shape) -> "Key":
        """The entry that serves the shape."""
        bucket = shape.bucket()
        if backend == "cuda" and shape.m > _TILE_HEIGHT:
            # Its tiles are fitted to whole waves, which another row of tiles would upset.
            bucket = bucket._replace(m=_TILE_HEIGHT * ceil_div(shape.m, _TILE_HEIGHT))
        return cls(backend, fast_accum, bucket)

    @property
    def section(self) -> str:
        return f"{self.backend} {'fast' if self.fast_accum else 'precise'}"

    def __str__(self) -> str:
        return f"{self.shape} under '{self.section}'"


Table = Mapping[Key, Config]


def path_for(gpu_name: str) -> Path:
    return FOLDER / f"{'-'.join(re.findall('[a-z0-9]+', gpu_name.lower()))}.json"


@functools.cache
def committed(gpu_name: str) -> Table:
    return read(path_for(gpu_name))


def read(path: Path) -> Table:
    """A missing file is an empty table. A wrong entry is an error, never a silent fallback."""
    if not path.exists():
        return {}
    table, place = {}, ""
    try:
        for section, entries in json.loads(path.read_text(encoding="utf-8")).items():
            place = f" at '{section}'"
            backend, _, mode = section.partition(" ")
            if mode not in _MODES:
                raise ValueError("a section is a backend, then 'fast' or 'precise'")
            for text, data in entries.items():
                place = f" at '{section}', {text}"
                key = Key.of(backend, _MODES[mode], shape := Shape.parse(text))
                if shape != key.shape:
                    raise ValueError(f"no call would find it; its bucket is {key.shape}")
                table[key] = from_data(backend, data, key.fast_accum)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"the table {path} is wrong{place}: {error}") from error
    return table


def write(path: Path, table: Table) -> None:
    """Readers see the old file or the new one, whenever this is interrupted."""
    keys = sorted(table, key=lambda key: (key.section, key.shape.n, key.shape.k, key.shape.m))
    sections = []
    for section, members in groupby(keys, lambda key: key.section):
        lines = [f'    "{key.shape}": {json.dumps(to_data(table[key]))}' for key in members]
        sections.append(f'  "{section}": {{\n' + ",\n".join(lines) + "\n  }")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write("{\n" + ",\n".join(sections) + "\n}\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
