"""Joins the ranks that torchrun started."""

import os
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    nodes: int
    backend: str
    device: torch.device
    shared_gpu: bool


def join(device_type: str | None) -> World:
    """NCCL if every rank has a GPU of its own, otherwise gloo. None takes GPUs if there are any."""
    if "LOCAL_RANK" not in os.environ:
        raise ValueError("start it with torchrun --nproc-per-node N -m llm_kernels.parallel ...")
    if device_type == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda needs a GPU, and torch finds none")
    device, place = torch.device("cpu"), "cpu"
    if device_type != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
        place = str(torch.cuda.get_device_properties().uuid)

    store, rank, size = next(rendezvous("env://"))
    # The store outlives a restart of the ranks.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
    store = dist.PrefixStore(f"llm_kernels/{attempt}", store)  # type: ignore[attr-defined]
    # All nodes must choose the same backend, whatever each of them has.
    store.set(f"place/{rank}", place)
    places = [store.get(f"place/{each}").decode() for each in range(size)]
    if 0 < places.count("cpu") < size:
        raise ValueError(f"rank {places.index('cpu')} has no GPU, but others do: use --device cpu")
    shared_gpu = place != "cpu" and len(set(places)) < size
    backend = "gloo" if place == "cpu" or shared_gpu else "nccl"
    dist.init_process_group(
        backend,
        store=store,
        rank=rank,
        world_size=size,
        device_id=device if backend == "nccl" else None,
    )
    nodes = int(os.environ.get("GROUP_WORLD_SIZE", 1))
    return World(rank, size, nodes, backend, device, shared_gpu)
