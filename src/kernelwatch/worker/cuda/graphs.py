"""Captures calls into CUDA graphs."""

import warnings
from collections.abc import Callable
from typing import Any

import torch


class CaptureFailed(Exception):
    """The code cannot run in a CUDA graph. The attempt leaves torch's CUDA state unusable."""


class GraphPool:
    """One memory pool for all of a process's graphs: cudaMalloc would outlast the timing."""

    def __init__(self) -> None:
        self._keeper: torch.cuda.CUDAGraph | None = None

    def capture(self, body: Callable[[], Any]) -> torch.cuda.CUDAGraph:
        """Records what `body` launches on the current stream, which must not be the default."""
        if self._keeper is None:
            # torch frees a pool with its last graph.
            self._keeper = _capture(lambda: None, None)
        return _capture(body, self._keeper.pool())

    def trim(self) -> None:
        """Gives cached memory back once it could crowd out a large case."""
        total = torch.cuda.get_device_properties().total_memory
        if torch.cuda.memory_reserved() > total / 3:
            self._keeper = None
            torch.cuda.empty_cache()


def _capture(body: Callable[[], Any], pool: Any) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    graph.capture_begin(pool=pool)
    try:
        body()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_end()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise CaptureFailed(str(error)) from error
    return graph
