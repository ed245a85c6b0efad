"""Keeps each shape's timings as they arrive, so that an interrupted run can go on."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from llm_kernels.fp8._configs import from_data, to_data
from llm_kernels.fp8._problems import Gpu, Shape
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner.search import Result


class Journal:
    """A JSON Lines file. Lines from another GPU model, or from other code, are passed over."""

    def __init__(self, path: Path, gpu: Gpu) -> None:
        self.path = path
        package = Path(__file__).parents[1]
        sources = sorted(p for p in package.rglob("*") if p.suffix in (".py", ".cu", ".cuh"))
        setting = gpu.name, str(torch.__version__), [source.read_bytes() for source in sources]
        self._stamp = hashlib.sha256(repr(setting).encode()).hexdigest()[:16]

    def read(self) -> dict[Key, Result]:
        results = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            try:
                record = json.loads(line)
            except ValueError:
                continue  # cut short by the interruption
            if isinstance(record, dict) and record.get("stamp") == self._stamp:
                key = Key(record["backend"], record["fast_accum"], Shape.parse(record["shape"]))
                results[key] = Result(*(_unpacked(record[name], key) for name in Result._fields))
        return results

    def add(self, key: Key, result: Result) -> None:
        record = {"stamp": self._stamp, **key._asdict(), "shape": str(key.shape)}
        record |= {name: _packed(values) for name, values in result._asdict().items()}
        with self.path.open("a", encoding="utf-8") as file:
            # The newline comes first, in case the last line was cut short.
            file.write("\n" + json.dumps(record))


def _packed(values: Mapping[Any, Any]) -> list[Any]:
    return [[to_data(config), value] for config, value in values.items()]


def _unpacked(pairs: list[Any], key: Key) -> dict[Any, Any]:
    return {from_data(key.backend, data, key.fast_accum): value for data, value in pairs}
