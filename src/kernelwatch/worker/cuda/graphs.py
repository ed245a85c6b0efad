"""Captures calls into CUDA graphs, and holds the memory of the case that is being timed."""

import contextlib
import gc
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch

from kernelwatch.worker import turns
from kernelwatch.worker.cuda.arena import Arena
from kernelwatch.worker.cuda.rotation import memory_bytes


class CaptureFailed(Exception):
    """The code cannot run in a CUDA graph. The attempt leaves torch's CUDA state unusable."""


class Graphs:
    def __init__(self) -> None:
        self._arena = None if _segments_are_expandable() else Arena()
        self._graphs: list[torch.cuda.CUDAGraph] = []
        # A graph's temporaries must never be given to an input, so each has a pool of its own.
        self._inputs: torch.cuda.MemPool | None = None
        self._outputs: torch.cuda.MemPool | None = None

    def begin_case(self) -> None:
        """Ends the graphs of the case before, whose instances must be gone."""
        # Even if a traceback still holds one: torch aborts if a pool goes before its graphs.
        while self._graphs:
            self._graphs.pop().reset()
        self._inputs = self._outputs = None
        if self._arena is not None:
            if not self._arena.is_empty:
                gc.collect()
                torch.cuda.empty_cache()
            self._arena.rewind()
            self._inputs, self._outputs = self._arena.new_pool(), self._arena.new_pool()
        make_room()

    def placing_inputs(self) -> contextlib.AbstractContextManager[None]:
        return torch.cuda.use_mem_pool(self._inputs) if self._inputs else contextlib.nullcontext()

    def capture(self, body: Callable[[], Any]) -> torch.cuda.CUDAGraph:
        """Records what `body` launches on the current stream, which must not be the default."""
        make_room()
        earlier = self._graphs[0].pool() if self._graphs else None
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        graph.capture_begin(pool=self._outputs.id if self._outputs else earlier)  # type: ignore[arg-type]
        try:
            body()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The CUDA Graph is empty")
                graph.capture_end()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise CaptureFailed(str(error)) from error
        self._graphs.append(graph)
        return graph


def make_room() -> None:
    """Gives cached memory back once it could crowd out a large case. A pool cannot draw on it."""
    if torch.cuda.memory_reserved() > memory_bytes() / (8 if turns.is_shared() else 3):
        torch.cuda.empty_cache()


def _segments_are_expandable() -> bool:
    """torch then maps its memory by itself, and takes no segments from others."""
    settings = (os.environ.get(f"PYTORCH_{kind}ALLOC_CONF", "") for kind in ("CUDA_", ""))
    return any(re.search(r"expandable_segments\s*:\s*True", each) for each in settings)
