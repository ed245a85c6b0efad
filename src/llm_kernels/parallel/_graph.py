"""A whole step, collectives included, as one CUDA graph."""

import functools

import torch
import torch.distributed as dist
from torch import Tensor

from llm_kernels.parallel._inference import Step


class GraphedStep:
    """Replays `step` on what its inputs hold then. Each call overwrites the last one's outputs.

    Drop it before `destroy_process_group`, which otherwise waits for the graph for ever.
    """

    def __init__(self, step: Step) -> None:
        if dist.get_backend() != "nccl":
            raise ValueError(f"a CUDA graph needs the nccl backend, got {dist.get_backend()}")
        # The graph holds only addresses, and the step's closure is what keeps the inputs alive.
        self._step = step
        stream = _capture_stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            # NCCL connects, and cuBLAS allocates, on first use: neither may be captured.
            step()
        self._graph = torch.cuda.CUDAGraph()
        # NCCL's own threads go on calling CUDA meanwhile, which the default mode forbids.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = step()

    def __call__(self) -> list[Tensor]:
        self._graph.replay()
        return self._outputs


@functools.cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    # One for all graphs: cuBLAS keeps a workspace for every stream that it has met.
    return torch.cuda.Stream(device)
