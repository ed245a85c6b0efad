"""Device time with a cold cache: the replay of a CUDA graph of calls on distinct inputs."""

from collections.abc import Callable

import torch

_REPLAYS = 2
# Calls that touch this many times the cache evict their own start.
_SELF_EVICTING = 8


class Stopwatch:
    """From its creation on, the process works on a stream that can be captured."""

    def __init__(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())
        self.cache_bytes = int(torch.cuda.get_device_properties().L2_cache_size)
        # Evicts by reading: writing would leave dirty lines for the timed code to write back.
        self._flush = torch.ones(self.cache_bytes, dtype=torch.float32, device="cuda").max
        self._flush()
        # torch frees a pool with its last graph, and allocating again would outlast the timing.
        self._pool = torch.cuda.graph_pool_handle()
        self._keeper = self._capture(self._flush)

    def seconds(self, calls: Callable[[], object], touched_bytes: int) -> float:
        """Flushes only if it must: that leaves a cleaner cache than a model would."""
        graph = self._capture(calls)
        spans = []
        for _ in range(1 + _REPLAYS):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            if touched_bytes < _SELF_EVICTING * self.cache_bytes:
                self._flush()
            start.record()
            graph.replay()
            end.record()
            spans.append((start, end))
        torch.cuda.synchronize()
        # The first replay also uploads the graph.
        return float(min(start.elapsed_time(end) for start, end in spans[1:])) / 1e3

    def _capture(self, calls: Callable[[], object]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._pool)
        try:
            calls()
        finally:
            graph.capture_end()
        return graph
