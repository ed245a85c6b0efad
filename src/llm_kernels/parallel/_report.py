"""Rank 0's table and JSON file."""

import json
import math
import sys
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from llm_kernels.parallel._steps import PERCENTILES
from llm_kernels.parallel._world import World

_SHOWN = ("workload", "world_size", "nodes", "backend", "device", "torch")
_TIMES = {"step_times": "mean ms", **{f"step_times_{p}": f"p{p}" for p in PERCENTILES}}


class Report:
    def __init__(self, workload: str, world: World, path: Path | None) -> None:
        if path is not None and (path.is_dir() or not path.parent.is_dir()):
            raise ValueError(f"--json needs a file in a folder that exists, got {path}")
        self._path = path
        self._results: list[dict[str, Any]] = []
        self._header = {
            "format": 1,
            "workload": workload,
            "world_size": world.size,
            "nodes": world.nodes,
            "backend": world.backend,
            "device": torch.cuda.get_device_name() if world.device.type == "cuda" else "cpu",
            "shared_gpu": world.shared_gpu,
            "torch": torch.__version__,
            "step_times_unit": "ms",
        }

    def add(self, result: dict[str, Any]) -> None:
        """Shows progress, and saves at once, so that a later failure loses nothing."""
        self._results.append(result)
        described = takewhile(lambda cell: cell[0] not in _TIMES.values(), _row(result).items())
        print(", ".join(f"{title}: {value}" for title, value in described), file=sys.stderr)
        if self._path is not None:
            results = [{name: _finite(v) for name, v in each.items()} for each in self._results]
            draft = self._path.with_name(f".{self._path.name}.draft")
            draft.write_text(json.dumps({**self._header, "results": results}, indent=1) + "\n")
            draft.replace(self._path)

    def show(self) -> None:
        if not self._results:
            return
        print(", ".join(f"{name}: {self._header[name]}" for name in _SHOWN))
        if meaning := self._results[0].get("n_ctx_means"):
            print(f"N_CTX is {meaning}.")
        if self._header["shared_gpu"]:
            print("The ranks share a GPU, so results are checked but not timed.")
        print(tabulate(list(map(_row, self._results)), "keys", floatfmt=".3f"), flush=True)


def _row(result: dict[str, Any]) -> dict[str, Any]:
    def joined(separator: str, *names: str) -> str:
        return separator.join(str(result[name]) for name in names if name in result)

    if "form" in result:
        row = {
            "layer": joined(" ", "computation", "collective", "activation") or result["form"],
            "size": joined("x", "batch", "input", "hidden", "layers"),
            "mode": result["mode"],
        }
    else:
        switches = ("tensor_parallel", "fused_norm", "flash_attention")
        row = {"model": result["model"], "batch": result["batch"], "N_CTX": result["n_ctx"]}
        row["on"] = ", ".join(name for name in switches if result[name]) or "nothing (original)"
    row |= {"dtype": result["dtype"], "check": "ok" if result["correct"] else "WRONG"}
    row |= {title: result[name] for name, title in _TIMES.items() if name in result}
    if "speed_up" in result:
        row["tokens/s"] = round(result["tokens_per_second"])
        row["peak MB per rank"] = round(result["peak_memory_per_rank"] / 1e6)
        row["speed-up"] = result["speed_up"]
    return row


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
